import subprocess
from pathlib import Path

from stou.clips.task import Outcome, State, Task
from stou.clips.text import download_plan
from stou.suite.timestamps import Window

COMMANDS = ("ego4d", "aria_dataset_downloader", "nymeriaplus-download", "stou")


def outcome(source, source_id, state=State.SKIPPED):
    return Outcome(Task(Path("c.mp4"), Window(source, source_id, "c.mp4", 0, 1), None), state)


def calls(script, cwd):
    """The arguments that each command gets when a shell runs the script."""
    recorders = "".join(f'{name}() {{ printf "%s\\t" {name} "$@"; echo; }}\n' for name in COMMANDS)
    done = subprocess.run(
        ["bash", "-e"],
        input=recorders + script,
        text=True,
        capture_output=True,
        cwd=cwd,
        check=True,
    )
    return {words[0]: words[1:-1] for words in (x.split("\t") for x in done.stdout.splitlines())}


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
    assert {name: " ".join(words) for name, words in calls(script, tmp_path).items()} == {
        "ego4d": f"--output_directory {tmp_path} --datasets full_scale --video_uids a b empty",
        "aria_dataset_downloader": "-c aea_urls.json -o sources/aea --data_types 0 "
        "--sequence_names loc1",
        "nymeriaplus-download": "-i nymeria_plus_urls.json -o sources/nymeria_plus "
        "--select n1 --select n2",
        "stou": f"clips STOU --ego4d-dir {ego4d} --aea-dir sources/aea "
        "--nymeria-dir sources/nymeria_plus",
    }


def test_with_nothing_missing_no_downloader_runs_since_it_would_fetch_everything(tmp_path):
    (tmp_path / "v2" / "full_scale").mkdir(parents=True)
    (tmp_path / "v2" / "full_scale" / "a.mp4").write_bytes(b"video")
    script = download_plan([outcome("ego4d", "a")], {"ego4d": tmp_path}, ["stou", "clips"])
    assert list(calls(script, tmp_path)) == ["stou"]


def test_names_stay_text_in_a_shell(tmp_path):
    name = "a b'; touch made $(touch made)"
    script = download_plan([outcome("aea", name)], {"aea": Path("my $disk")}, ["stou", "clips"])
    words = calls(script, tmp_path)["aria_dataset_downloader"]
    assert (words[3], words[-1]) == ("my $disk", name)
    assert list(tmp_path.iterdir()) == []
