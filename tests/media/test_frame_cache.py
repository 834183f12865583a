import os
from collections import namedtuple

import pytest
from support.suites import clip_bytes

from stou.errors import StouError
from stou.files import cache_folder
from stou.media import frame_cache
from stou.media.frames import sample_video


@pytest.fixture
def decoded(monkeypatch):
    clips = []

    def counting(data, fps):
        clips.append(data)
        return sample_video(data, fps)

    monkeypatch.setattr(frame_cache, "sample_video", counting)
    return clips


def frames(shade=0, fps=1):
    data = clip_bytes(shade=shade)
    found = frame_cache.frames_of(data, frame_cache.id_of(data, fps))
    assert found == sample_video(data, fps)
    return found


def entries():
    return sorted((cache_folder() / "frames").glob("*"))


def test_a_clip_is_decoded_once_across_runs(job, server, decoded, tmp_path):
    job.run("--skip-check")
    first = sorted(call.jpegs for call in server.of("reply"))
    server.calls.clear()
    job.out = tmp_path / "second"

    job.run("--skip-check")

    assert len(decoded) == 3
    assert sorted(call.jpegs for call in server.of("reply")) == first


def test_another_rate_or_sampler_is_another_entry(decoded, monkeypatch):
    assert len(frames(fps=2).jpegs) > len(frames(fps=1).jpegs)
    monkeypatch.setattr(frame_cache, "SAMPLER_VERSION", -1)
    frames(fps=1)
    assert len(decoded) == 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1],
        lambda data: b"",
        lambda data: data.replace(b"[0.0", b"[9.0"),
        lambda data: data[:-40] + bytes(40),
    ],
)
def test_a_damaged_entry_is_replaced(decoded, damage):
    frames()
    [entry] = entries()
    entry.write_bytes(damage(entry.read_bytes()))

    frames()
    frames()

    assert len(decoded) == 2


def test_an_entry_cannot_pass_for_another_clip(decoded):
    frames(0)
    frames(1)
    first, second = entries()
    first.write_bytes(second.read_bytes())

    frames(0)
    frames(1)

    assert len(decoded) == 3


def test_the_limit_drops_what_was_used_longest_ago(decoded, monkeypatch):
    for shade in (1, 2, 4):
        frames(shade)
    limit_bytes = sum(path.stat().st_size for path in entries()) * 1.2
    monkeypatch.setenv("STOU_CACHE_GB", str(limit_bytes / 1e9))
    for path in entries():
        os.utime(path, (1, 1))
    frames(1)

    frames(8)
    frames(1)

    assert len(decoded) == 4
    assert sum(path.stat().st_size for path in entries()) <= limit_bytes


def test_nothing_is_kept_when_switched_off_or_short_of_room(monkeypatch):
    monkeypatch.setenv("STOU_CACHE_GB", "0")
    frames()
    monkeypatch.setenv("STOU_CACHE_GB", "1")
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Disk", "free")(10**8))
    frames()
    assert not entries()


def test_a_cache_that_cannot_be_written_is_no_error(decoded, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STOU_CACHE_DIR", str(tmp_path / "file"))
    frames()
    frames()
    assert len(decoded) == 2


@pytest.mark.parametrize("limit", ["5GB", "-1", "nan"])
def test_a_bad_limit_is_named(monkeypatch, limit):
    monkeypatch.setenv("STOU_CACHE_GB", limit)
    with pytest.raises(StouError, match="STOU_CACHE_GB"):
        frames()
