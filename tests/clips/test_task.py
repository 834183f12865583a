from dataclasses import replace

import pytest
from support.aria import NS, ORIGIN_NS, needs_aria, write_numbered_vrs
from support.numbered import numbers_in, write_numbered_mp4

from stou.clips.task import State, Task, make_clip
from stou.suite.timestamps import Window

WINDOW = Window("ego4d", "uid", "a.mp4", 1, 4)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_numbered_mp4(tmp_path_factory.mktemp("task") / "uid.mp4", audio_start_s=None)


@pytest.fixture
def task(recording, tmp_path):
    return Task(tmp_path / "clips" / "a.mp4", WINDOW, recording)


def test_a_good_clip_is_kept_even_once_its_recording_is_gone(task, tmp_path):
    assert make_clip(task).state is State.CUT
    written = task.path.stat().st_mtime_ns
    assert make_clip(replace(task, recording=tmp_path / "gone.mp4")).state is State.KEPT
    assert task.path.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    "damage",
    [lambda d: b"", lambda d: d[: len(d) // 2], lambda d: d[:1500] + b"oops" + d[1504:]],
    ids=["empty", "half", "changed"],
)
def test_a_damaged_clip_is_cut_again(task, damage):
    make_clip(task)
    good = task.path.read_bytes()
    task.path.write_bytes(damage(good))
    assert make_clip(replace(task, recording=None)).state is State.SKIPPED
    assert make_clip(task).state is State.CUT
    assert task.path.read_bytes() == good


def test_a_moved_window_of_the_same_length_is_cut_again(task):
    make_clip(task)
    assert make_clip(replace(task, window=replace(WINDOW, start_s=2, end_s=5))).state is State.CUT
    assert numbers_in(task.path.read_bytes()) == list(range(60, 150))


@pytest.mark.parametrize(("frames", "state"), [(89, State.KEPT), (60, State.CUT)])
def test_another_tools_clip_is_kept_if_its_length_is_right(task, frames, state):
    write_numbered_mp4(task.path, range(frames), audio_start_s=None)
    assert make_clip(task).state is state


def test_a_failed_cut_leaves_the_old_file(task):
    make_clip(task)
    before = task.path.read_bytes()
    outcome = make_clip(replace(task, window=replace(WINDOW, start_s=60, end_s=63)))
    assert outcome.state is State.FAILED
    assert outcome.remark.startswith(f"{task.recording} ends at")
    assert task.path.read_bytes() == before


def test_a_killed_jobs_scratch_file_is_removed(task):
    task.path.parent.mkdir()
    task.path.with_name(".a.mp4.0123abcd.part").write_bytes(b"half")
    make_clip(task)
    assert list(task.path.parent.iterdir()) == [task.path]


@pytest.mark.parametrize(
    ("kind", "remark"),
    [
        ({"blank": range(150)}, "blank throughout (3 of 3"),
        ({"blank": range(50, 70)}, "blank in part (1 of 3"),
        ({"indices": [*range(45), *range(90, 150)]}, "frozen for 1.5 s"),
        ({"indices": range(105)}, "0.5 s short"),
    ],
)
def test_odd_clips_are_flagged_on_every_run(task, tmp_path, kind, remark):
    task = replace(task, recording=write_numbered_mp4(tmp_path / "r.mp4", **kind))
    for state in (State.CUT, State.KEPT):
        outcome = make_clip(task)
        assert outcome.state is state
        assert outcome.remark.startswith(remark)


@needs_aria
@pytest.mark.parametrize(
    ("audio", "stamps_s", "first", "remark"),
    [
        (True, (0, 1, 2), 10, ""),
        (True, (), 10, ""),
        (True, (0.5, 1.5, 2.5), 20, "its recording starts -0.50 s from time_origin_ns"),
        (False, (0, 1, 2), 10, ""),  # not 20, which counting from the first frame would give
    ],
)
def test_aria_clips_follow_the_device_stamps(tmp_path, audio, stamps_s, first, remark):
    recording = write_numbered_vrs(tmp_path / "a.vrs", range(60), first_frame_s=0.5, audio=audio)
    window = Window("aea", "s", "a.mp4", 1, 2, *(ORIGIN_NS + round(s * NS) for s in stamps_s))
    outcome = make_clip(Task(tmp_path / "a.mp4", window, recording))
    assert outcome.remark.partition(",")[0] == remark
    assert numbers_in(outcome.task.path.read_bytes()) == list(range(first, first + 20))
