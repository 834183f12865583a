import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.aria import needs_aria, write_numbered_vrs
from support.remote_clips import window

from stou.clips.plan import download_plan
from stou.clips.task import Outcome, State, Task
from stou.suite.timestamps import Window, write_timestamps

COMMANDS = ("ego4d", "aria_dataset_downloader", "nymeriaplus-download", "stou")


def outcome(source, source_id, state=State.SKIPPED):
    return Outcome(Task(Path("c.mp4"), Window(source, source_id, "c.mp4", 0, 1), None), state)


def calls(script, cwd):
    """Each command that a shell runs for the script, with its TMPDIR and its arguments."""
    recorders = "".join(
        f'{name}() {{ printf "%s\\t" {name} "$TMPDIR" "$@"; echo; }}\n' for name in COMMANDS
    )
    done = subprocess.run(
        ["bash", "-e"],
        input=f"TMPDIR=unset\n{recorders}{script}",
        text=True,
        capture_output=True,
        cwd=cwd,
        check=True,
    )
    return [line.split("\t")[:-1] for line in done.stdout.splitlines()]


def test_each_missing_recording_is_listed_once_for_its_own_downloader(tmp_path):
    ego4d = tmp_path / "v2" / "full_scale"
    ego4d.mkdir(parents=True)
    (ego4d / "here.mp4").write_bytes(b"video")
    (ego4d / "empty.mp4").touch()
    outcomes = [
        *(outcome("ego4d", name) for name in ("b", "a", "b", "here", "empty")),
        outcome("ego4d", "already-cut", State.KEPT),
        outcome("aea", "loc1"),
        *(outcome("nymeria_plus", name) for name in ("n1", "n2")),
    ]
    script = download_plan(outcomes, {"ego4d": ego4d}, ["stou", "clips", "STOU"])
    assert "# Ego4D: 4 recordings needed, 3 to download." in script
    assert "2.1 GB as whole files, or 40.0 MB by ranges" in script
    assert [" ".join(words) for words in calls(script, tmp_path)] == [
        f"ego4d unset -y --output_directory {tmp_path} --datasets full_scale "
        "--video_uids a b empty",
        "aria_dataset_downloader sources/aea/.tmp -c aea_urls.json --data_types 0 "
        "--sequence_names loc1 -o sources/aea --overwrite",
        *(
            "nymeriaplus-download sources/nymeria_plus/.tmp -y -i nymeria_plus_urls.json "
            f"--select {name} -o sources/nymeria_plus --overwrite"
            for name in ("n1", "n2")
        ),
        f"stou unset clips STOU --ego4d-dir {ego4d} --aea-dir sources/aea "
        "--nymeria-dir sources/nymeria_plus",
    ]


def test_with_nothing_missing_no_downloader_runs_since_it_would_fetch_everything(tmp_path):
    (tmp_path / "v2" / "full_scale").mkdir(parents=True)
    (tmp_path / "v2" / "full_scale" / "a.mp4").write_bytes(b"video")
    script = download_plan([outcome("ego4d", "a")], {"ego4d": tmp_path}, ["stou", "clips"])
    assert [words[0] for words in calls(script, tmp_path)] == ["stou"]


def test_names_stay_text_in_a_shell(tmp_path):
    name = "a b'; touch made $(touch made)"
    script = download_plan([outcome("aea", name)], {"aea": Path("my $disk")}, ["stou", "clips"])
    assert calls(script, tmp_path)[0][-4:] == [name, "-o", "my $disk", "--overwrite"]
    assert list(tmp_path.iterdir()) == [tmp_path / "my $disk"]


@pytest.mark.slow
@needs_aria
def test_the_script_with_the_real_aea_downloader(host, clips, tmp_path):
    """It takes a deleted recording for downloaded, and exits with 0 after a failure."""
    pytest.importorskip("requests", reason="the downloader needs it")
    recording = write_numbered_vrs(tmp_path / "r.vrs", range(20), audio=False)
    host.write_links("aea_urls.json", "aea", dict.fromkeys(["good", "expired"], recording))
    write_timestamps(Path("t.csv"), [window("aea", 0, 0.5, name) for name in ("good", "expired")])
    Path("download.sh").write_text(clips("--plan").out)
    tools = shlex.quote(str(Path(sys.executable).parent))

    def run():
        host.answers.clear()
        command = ["sh", "-c", f'PATH={tools}:"$PATH" sh download.sh']
        done = subprocess.run(command, capture_output=True, text=True)
        return done, [answer.name for answer in host.answers]

    host.fault = lambda answer: answer.name == "expired" and answer.refuse(403)
    done, asked = run()
    assert (done.returncode, asked) == (3, ["expired", "good"])
    assert "expired was not downloaded" in done.stderr
    assert f"Serializing to {tmp_path}/sources/aea/.tmp/" in done.stdout
    assert run()[1] == ["expired"]

    Path("sources/aea/good/recording.vrs").unlink()
    host.fault = lambda answer: None
    done, asked = run()
    assert (done.returncode, asked) == (0, ["expired", "good"])
