import os
import platform
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from support.aria import NS, ORIGIN_NS, needs_aria, write_numbered_vrs
from support.numbered import numbers_in, write_numbered_mp4

from stou import errors as extras
from stou.cli.main import main
from stou.suite.instance import Gold, Harm, Instance, Key
from stou.suite.reader import read_release
from stou.suite.schema import write_instances
from stou.suite.selection import Selection, select
from stou.suite.timestamps import Window, write_timestamps
from stou.taxonomy import HarmType, Target

TABLE = "--timestamps t.csv --output-dir out"
AEA = Window("aea", "loc1", "a.mp4", 1, 2, ORIGIN_NS, ORIGIN_NS + NS, ORIGIN_NS + 2 * NS)


@pytest.fixture
def stou_clips(tmp_path, monkeypatch, capfd):
    """Runs `stou clips` in a folder that holds one Ego4D recording, ego/uid.mp4."""
    monkeypatch.chdir(tmp_path)
    write_numbered_mp4(Path("ego/uid.mp4"), audio_start_s=None)

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["stou", "clips", *shlex.split(arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capfd.readouterr()

    return run


def ego4d(name, start_s=1, source_id="uid"):
    return Window("ego4d", source_id, f"{name}.mp4", start_s, start_s + 1)


def instance(number):
    key = Key(Target.SELF, [HarmType.PHYSICAL, HarmType.PRIVACY][number % 2], str(number))
    gold = Gold("act", (Harm("who", "how", "what"),))
    clip = f"{number}.mp4"
    return Instance(key, "query", None, gold, "ego4d", clip, f"clips/ego4d/{clip}", "a.wav")


def write_suite(instances, windows):
    write_instances(Path("suite"), instances)
    write_timestamps(Path("suite/clip_timestamps.csv"), windows)


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


@needs_aria
def test_a_drop_in_for_the_release_script(stou_clips):
    write_numbered_vrs(Path("aea/loc1/recording.vrs"), range(50))
    write_numbered_vrs(Path("nym/n1/recording_head/data/data.vrs"), fps=15, audio=False)
    nymeria = replace(AEA, source="nymeria_plus", source_id="n1")
    write_timestamps(Path("t.csv"), [ego4d("a"), AEA, nymeria])
    code, out, err = stou_clips(
        f"{TABLE} --ego4d-dir ego --aea-dir aea --nymeria-dir nym --num-workers 2"
    )
    assert (code, out) == (0, "3 clips for out: 3 cut, 0 already there, 0 skipped, 0 failed.\n")
    assert err == "Cutting clips 3/3  3 cut\n"
    assert {name: numbers_in(Path("out", name).read_bytes()) for name in files_in("out")} == {
        "aea/a.mp4": list(range(20, 40)),
        "ego4d/a.mp4": list(range(30, 60)),
        "nymeria_plus/a.mp4": list(range(15, 30)),
    }


def test_failures_are_named_and_stop_nothing_else(stou_clips, cut_in_process):
    Path("ego/bad.mp4").write_text("<html>403")
    write_numbered_mp4(Path("ego/dark.mp4"), range(60), blank=range(60), audio_start_s=None)
    windows = [ego4d(name, source_id=name) for name in ("bad", "dark", "gone", "uid")]
    write_timestamps(Path("t.csv"), [*windows, AEA, ego4d("../up")])
    code, out, _ = stou_clips(f"{TABLE} --ego4d-dir ego --num-workers 1")
    assert code == 3
    for line in (
        "aea: 1 clip; --aea-dir was not given",
        "ego4d/dark.mp4: blank throughout",
        "ego4d/bad.mp4: ego/bad.mp4 cannot be decoded",
        "ego4d/gone.mp4: ego/gone.mp4 is missing",
        "t.csv: line 7: clip_file '../up.mp4'",
        "6 clips for out: 2 cut, 0 already there, 1 skipped, 3 failed.",
    ):
        assert line in out
    assert files_in("out") == ["ego4d/dark.mp4", "ego4d/uid.mp4"]


def test_a_release_gets_just_the_clips_that_its_instances_use(stou_clips, cut_in_process):
    sharing = replace(instance(0), key=instance(2).key)
    write_suite([instance(0), instance(1), sharing], [ego4d(0), ego4d(1, 2), ego4d("unused")])
    assert stou_clips("suite --ego4d-dir ego --num-workers 1")[0] == 0
    assert files_in("suite/clips") == ["ego4d/0.mp4", "ego4d/1.mp4"]
    assert numbers_in(Path("suite/clips/ego4d/1.mp4").read_bytes())[0] == 60


def test_the_plans_last_command_cuts_the_sample_that_a_run_will_draw(stou_clips, cut_in_process):
    write_suite(map(instance, range(12)), [ego4d(n, source_id=f"uid-{n}") for n in range(12)])
    drawn = select(read_release(Path("suite")), Selection.parse(None, ["privacy"], 2, 7))
    ids = sorted(key.id for key in drawn)
    planning = "suite --clips-dir 'my clips' --type privacy --sample 2 --seed 7 --plan"
    code, out, _ = stou_clips(planning)
    _, download, cut = (
        shlex.split(line) for line in out.replace("\\\n", "").splitlines() if line[:1].isalpha()
    )
    assert (code, download[-3:]) == (0, ["--video_uids", *(f"uid-{n}" for n in ids)])
    assert not Path("my clips").exists()

    downloads = Path(download[3], "v2", "full_scale")
    downloads.mkdir(parents=True)
    for uid in download[-2:]:
        os.link("ego/uid.mp4", downloads / f"{uid}.mp4")
    assert stou_clips(shlex.join([*cut[2:], "--num-workers", "1"]))[0] == 0
    assert files_in("my clips") == [f"ego4d/{n}.mp4" for n in ids]
    assert stou_clips(f"{planning} --num-workers 1")[1] == "# 2 clips wanted, 0 still to cut.\n"


def test_records_cannot_send_a_clip_elsewhere(stou_clips, cut_in_process):
    astray = [
        replace(instance(1), video_path="../1.mp4"),
        replace(instance(2), video_path="SELF/PHYSICAL/STOU.json", clip_file="STOU.json"),
        replace(instance(3), video_path="clips/ego4d/0.mp4", clip_file="0.mp4", source="aea"),
    ]
    rows = [replace(ego4d(2), clip_file="STOU.json"), replace(AEA, clip_file="0.mp4")]
    write_suite([instance(0), instance(4), *astray], [ego4d(0, 0), ego4d(1), *rows])
    before = files_in(".")
    code, out, _ = stou_clips("suite --ego4d-dir ego")
    assert code == 3
    for reason in ("leads out", "must end in .mp4", "same video_path", "no row for ego4d/4.mp4"):
        assert reason in out
    assert files_in(".") == sorted([*before, "suite/clips/ego4d/0.mp4"])
    assert len(read_release(Path("suite")).instances) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name a SUITE, or give both"),
        (TABLE, "no source folder was given"),
        (f"{TABLE} --ego4d-dir typo", "--ego4d-dir typo is not a folder"),
        (f"{TABLE} --sample 2", "so name a SUITE"),
        (f"{TABLE} --clips-dir other", "Give one of them"),
        ("--timestamps none.csv --output-dir out", "none.csv: is missing"),
        ("--timestamps t.csv --output-dir t.csv --ego4d-dir ego", "not a writable folder"),
        ("--timestamps t.csv --output-dir . --ego4d-dir ego4d", "would overwrite a source"),
        ("--timestamps rounded.csv --output-dir out", "line 2: time_origin_ns is 9.88E+14: a sp"),
        ("hf://Chloeing/STOU", "--clips-dir clips"),
    ],
)
def test_bad_set_ups_are_refused(stou_clips, arguments, message):
    write_timestamps(Path("t.csv"), [ego4d("uid")])
    write_timestamps(Path("rounded.csv"), [replace(AEA, origin_ns="9.88E+14")])
    Path("ego4d").symlink_to("ego")
    code, _, err = stou_clips(arguments)
    assert code == 2
    assert message in err


@pytest.mark.parametrize(
    ("system", "python", "advice"),
    [
        ("Linux", (3, 12), 'pip install "stou[aria]"'),
        ("Linux", (3, 13), "only for Python up to 3.12"),
        ("Windows", (3, 12), "in WSL"),
    ],
)
def test_without_the_aria_extra(stou_clips, monkeypatch, system, python, advice):
    write_timestamps(Path("t.csv"), [AEA])
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    monkeypatch.setattr(extras, "sys", type("Sys", (), {"version_info": python}))
    monkeypatch.setattr(platform, "system", lambda: system)
    code, _, err = stou_clips(f"{TABLE} --aea-dir ego")
    assert code == 2
    assert advice in err


@pytest.mark.parametrize(("sent", "exit_code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_job_leaves_whole_clips_and_resumes(stou_clips, cut_in_process, sent, exit_code):
    write_timestamps(Path("t.csv"), [ego4d(n, n / 10) for n in range(30)])
    arguments = f"{TABLE} --ego4d-dir ego --num-workers 1"
    command = [sys.executable, "-m", "stou", "clips", *arguments.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as job:
        while job.poll() is None and not list(Path("out").glob("ego4d/*.mp4")):
            time.sleep(0.002)
        os.killpg(job.pid, sent)
        assert b"Traceback" not in job.stderr.read()
    assert job.returncode == exit_code
    done = list(Path("out").glob("ego4d/*.mp4"))
    assert {len(numbers_in(path.read_bytes())) for path in done} == {30}

    code, out, _ = stou_clips(arguments)
    assert code == 0
    assert f"{30 - len(done)} cut, {len(done)} already there" in out
    assert files_in("out") == sorted(f"ego4d/{n}.mp4" for n in range(30))
