"""A fetched clip is the one that the recording on disk gives, byte for byte, or there is none."""

import json
import logging
import os
import re
import shutil
import signal
import socket
import struct
import threading
from collections import namedtuple
from itertools import cycle
from pathlib import Path

import av
import numpy as np
import pytest
from support.aria import NS, ORIGIN_NS, as_jpeg, needs_aria, write_numbered_vrs, write_vrs
from support.commands import spawn, stou, wait_until
from support.footage import film
from support.numbered import numbered_picture, numbers_in, write_numbered_mp4
from support.range_server import SIGNATURE
from support.real_recordings import ARIA_GEN1, ARIA_GEN2, GOPRO, copy_streams, real_recording
from support.remote_clips import offer, window

from stou.clips import remote_file
from stou.suite.timestamps import write_timestamps

EVERY_FORMAT = ["ego4d", pytest.param("aea", marks=needs_aria)]


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Large enough that a clip takes several requests."""
    folder = tmp_path_factory.mktemp("recordings")
    lossless = {"qp": "0", "g": "12", "preset": "ultrafast"}
    return {
        "ego4d": write_numbered_mp4(folder / "r.mp4", range(300), options=lossless, beep_s=0),
        "aea": write_numbered_vrs(folder / "r.vrs", range(160), beep_s=0),
    }


@pytest.fixture
def offered(host, clips, recordings):
    """For one clip of a source: the flags that fetch it, and the files that they should give."""

    def make(source, recording=None):
        local, remote = offer(host, recording or recordings[source], [window(source, 5, 5.5)])
        return remote, clips(local, "local").files

    return make


def assert_same(host, clips, recording, windows):
    local, remote = offer(host, recording, windows)
    expected, fetched = clips(local, "local"), clips(remote)
    assert (fetched.code, len(fetched.files)) == (0, len(windows)), fetched.out
    assert fetched.files == expected.files
    assert all(answer.status == 206 for answer in host.answers), fetched.err
    return fetched


@pytest.mark.parametrize("movflags", ["faststart", "", "frag_keyframe"])
def test_mp4_wherever_its_index_lies(host, clips, recordings, tmp_path, movflags):
    recording = copy_streams(recordings["ego4d"], tmp_path / "r.mp4", movflags=movflags)
    data = recording.read_bytes()
    assert (data.index(b"moov") < data.index(b"mdat")) == bool(movflags)
    windows = [window("ego4d", *span) for span in [(0, 0.3), (4.5, 5), (9.5, 10)]]
    fetched = assert_same(host, clips, recording, windows)
    assert numbers_in(fetched.files["ego4d/r-4.5.mp4"]) == list(range(135, 150))


def test_an_mp4_that_needs_correcting_is_marked_alike(host, clips, tmp_path):
    recording = write_numbered_mp4(tmp_path / "r.mp4", range(30), codec="libvpx-vp9", rotation=45)
    fetched = assert_same(host, clips, recording, [window("ego4d", 0.5, 0.8)])
    assert b'"rendering":1' in fetched.files["ego4d/r-0.5.mp4"]


@needs_aria
@pytest.mark.parametrize(("source", "stamped"), [("aea", True), ("nymeria_plus", False)])
def test_vrs(host, clips, recordings, source, stamped):
    spans = [(0, 0.3), (4, 4.5), (7.8, 8.2)]
    windows = [window(source, *span, stamped=stamped) for span in spans]
    fetched = assert_same(host, clips, recordings["aea"], windows)
    assert numbers_in(fetched.files[f"{source}/r-4.mp4"]) == list(range(80, 90))


@needs_aria
def test_a_recordings_own_gaps_and_damage_come_out_as_they_do_from_disk(host, clips, tmp_path):
    frames = [*range(40), *range(100, 160)]
    recording = write_numbered_vrs(tmp_path / "r.vrs", frames, audio=False, damaged=[121])
    fetched = assert_same(host, clips, recording, [window("aea", 3, 4.5), window("aea", 6, 6.2)])
    assert set(numbers_in(fetched.files["aea/r-3.mp4"])) == {39, 100}
    assert "frozen for" in fetched.out


@pytest.mark.parametrize(
    ("name", "source", "span"),
    [
        (GOPRO, "ego4d", (6.1, 6.4)),
        pytest.param(ARIA_GEN1, "aea", (0, 0.133), marks=needs_aria),
        pytest.param(ARIA_GEN2, "aea", (0.1, 0.3), marks=needs_aria),
    ],
)
def test_real_recordings(host, clips, name, source, span):
    assert_same(host, clips, real_recording(name), [window(source, *span)])


def ten_minutes(source, folder):
    """Noise keeps the index as small a part of the file as it is in real footage."""
    noise = np.random.default_rng(0).integers(256, size=(35, 64, 96, 3), dtype=np.uint8)
    if source == "aea":
        jpegs = cycle([as_jpeg(picture, 50) for picture in noise])
        timed = ((ORIGIN_NS + index * NS // 10, next(jpegs)) for index in range(6000))
        return write_vrs(folder / "long.vrs", timed, (96, 64), 10)
    frames = [av.VideoFrame.from_ndarray(picture).reformat(format="yuv420p") for picture in noise]
    (folder / "lap.mp4").write_bytes(film(frames))
    return copy_streams(folder / "lap.mp4", folder / "long.mp4", 86)


@pytest.mark.parametrize("source", EVERY_FORMAT)
def test_five_seconds_of_ten_minutes_move_few_bytes_as_planned(host, clips, tmp_path, source):
    recording = ten_minutes(source, tmp_path)
    fetched = assert_same(host, clips, recording, [window(source, 400, 405)])
    moved, size = host.sent_bytes, recording.stat().st_size
    assert moved < 0.05 * size
    assert len(host.answers) < 15
    assert f"Fetching clips 1/1  {remote_file.amount(moved)} fetched, 1 cut" in fetched.err

    flag = "--aea-links" if source == "aea" else "--ego4d-manifest"
    plan = clips(f"{flag} {source}.links --plan", "other")
    ranges, whole = re.search(r"([\d.]+) kB by ranges in place of (.*) as whole", plan.out).groups()
    assert float(ranges) * 1000 == pytest.approx(moved, rel=0.1)
    assert whole == remote_file.amount(size)
    assert plan.out.endswith(f"--output-dir other {flag} {source}.links\n")
    assert not plan.files


def test_a_folder_is_preferred_and_good_clips_are_not_fetched_again(host, clips, recordings):
    windows = [window("ego4d", 1, 1.2, name) for name in ("here", "empty", "away")]
    both = " ".join(offer(host, recordings["ego4d"], windows))
    for name in ("away", "empty"):
        Path(f"ego4d/{name}.mp4").unlink()
    Path("ego4d/empty.mp4").touch()
    assert "Ego4D: 2 recordings to read" in clips(f"{both} --plan").out
    assert "3 cut" in clips(both).out
    assert {answer.name for answer in host.answers} == {"away", "empty"}

    host.answers.clear()
    Path("out/ego4d/away-1.mp4").write_bytes(b"damaged")
    assert "1 cut, 2 already there" in clips(both).out
    assert {answer.name for answer in host.answers} == {"away"}


def ignores_ranges(answer):
    answer.whole()


def stops_serving_ranges(answer):
    if answer.number > 2:
        answer.whole()


def serves_another_range(answer):
    if answer.asked and answer.asked.start:
        answer.part(range(answer.span.start - 1, answer.span.stop - 1))


def states_no_range(answer):
    answer.headers.pop("Content-Range", None)


def calls_a_part_the_whole(answer):
    answer.status = 200  # as `rclone serve s3` does


def has_only_a_weak_validator(answer):
    answer.headers["ETag"] = 'W/"1"'


def ignores_ranges_and_once_cuts_the_body_short(answer):
    answer.whole()
    if answer.number == 4:
        answer.cut_short()


@pytest.mark.parametrize("source", EVERY_FORMAT)
@pytest.mark.parametrize(
    "fault",
    [
        ignores_ranges,
        stops_serving_ranges,
        serves_another_range,
        states_no_range,
        calls_a_part_the_whole,
        has_only_a_weak_validator,
        ignores_ranges_and_once_cuts_the_body_short,
    ],
)
def test_without_good_ranges_the_whole_file_is_used(host, clips, offered, source, fault):
    flags, expected = offered(source)
    host.fault = fault
    fetched = clips(flags)
    assert (fetched.code, fetched.files) == (0, expected)
    size = remote_file.amount(host.files["r"].stat().st_size)
    assert f"Downloading 1 whole recording, {size} in all" in fetched.err


def cuts_every_other_body_short(answer):
    if answer.number % 2:
        answer.cut_short()


def sends_less_than_its_range_at_times(answer):
    if answer.number % 2:
        answer.span = answer.span[1:]


def is_busy_at_times(answer):
    if answer.number % 3 < 2:
        answer.refuse([429, 503][answer.number % 3])


def caps_its_ranges(answer):
    answer.part(answer.span[:20_000])


def goes_by_date(answer):
    answer.headers["Last-Modified"] = "Mon, 01 Jan 2024 00:00:00 GMT"
    del answer.headers["ETag"]


@pytest.mark.parametrize("source", EVERY_FORMAT)
@pytest.mark.parametrize(
    "fault",
    [
        cuts_every_other_body_short,
        sends_less_than_its_range_at_times,
        is_busy_at_times,
        caps_its_ranges,
        goes_by_date,
    ],
)
def test_ranges_outlast_a_flawed_server(host, clips, offered, source, fault):
    flags, expected = offered(source)
    host.fault = fault
    fetched = clips(flags)
    assert (fetched.code, fetched.files) == (0, expected)
    assert all(answer.asked for answer in host.answers)


def changes_the_file(answer):
    answer.headers["ETag"] = '"new"'


def changes_the_size(answer):
    answer.headers["Content-Range"] += "0"


@pytest.mark.parametrize("source", EVERY_FORMAT)
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (changes_the_file, "changed on its server"),
        (changes_the_size, "changed on its server"),
        (lambda answer: answer.refuse(403), "last 14 days"),
        (lambda answer: answer.cut_short(), "did not arrive in 6 tries"),
    ],
)
def test_a_fault_from_any_request_on_leaves_no_clip(host, clips, offered, source, fault, message):
    flags, _ = offered(source)
    assert clips(flags, "good").code == 0
    requests = len(host.answers)
    assert requests > 4
    for first in range(1, requests):
        host.answers.clear()
        host.fault = lambda answer, first=first: answer.number >= first and fault(answer)
        fetched = clips(flags)
        assert (fetched.code, fetched.files) == (3, {}), first
        assert message in fetched.out


def test_a_read_that_fails_in_mid_decoding_is_no_end_of_file(host, clips, offered, monkeypatch):
    """FFmpeg's own errors in the sound and the first frame are forgiven, but ours must not be."""
    monkeypatch.setattr("stou.clips.remote_mp4._sample_spans", lambda *_: [])
    monkeypatch.setattr("stou.clips.remote_mp4._LEAST_READ_BYTES", 4000)
    monkeypatch.setattr("stou.clips.remote_mp4._MOST_READ_BYTES", 4000)
    flags, expected = offered("ego4d")
    assert clips(flags, "good").files == expected
    for failing in range(len(host.answers))[-6:]:
        host.answers.clear()
        host.fault = lambda answer, failing=failing: answer.number == failing and answer.refuse(403)
        assert clips(flags).files == {}


@needs_aria
def test_zeros_in_place_of_records_are_noticed(host, clips, offered):
    flags, expected = offered("aea")

    def blank_the_window(answer):
        if answer.asked and len(answer.span) > 10**6:
            answer.body = b"".join(answer.chunks())[: 10**6].ljust(len(answer.span), b"\0")

    host.fault = blank_the_window
    fetched = clips(flags)
    assert "its index does not fit its records" in fetched.err
    assert fetched.files == expected


@needs_aria
@pytest.mark.parametrize("lag_s", [-2, 2])
def test_records_that_miss_the_window_are_not_cut(host, clips, tmp_path, lag_s):
    jpegs = [(ORIGIN_NS + n * NS // 10, as_jpeg(numbered_picture(n), 95)) for n in range(100)]
    recording = write_vrs(tmp_path / "r.vrs", jpegs, (144, 64), 10, None, False, lag_s)
    _, flags = offer(host, recording, [window("aea", 5, 6, stamped=True)])
    fetched = clips(flags)
    assert "miss the window" in fetched.err
    assert numbers_in(fetched.files["aea/r-5.mp4"]) == list(range(50, 60))


def with_unknown_index(recording, path):
    data = bytearray(recording.read_bytes())
    struct.pack_into("<I", data, struct.unpack_from("<q", data, 24)[0] + 12, 9)
    path.write_bytes(data)
    return path


@needs_aria
def test_an_unknown_index_means_one_whole_recording_at_a_time(host, clips, recordings, tmp_path):
    recording = with_unknown_index(recordings["aea"], tmp_path / "r.vrs")
    windows = [window("aea", start_s, start_s + 0.2, name) for name in "ab" for start_s in (1, 2)]
    _, flags = offer(host, recording, windows)
    assert (
        "2 cannot be read by ranges, and will be downloaded whole" in clips(f"{flags} --plan").out
    )
    held = []
    host.fault = lambda a: a.asked or held.append(len(list(Path("out").glob(".*/whole/*"))))
    fetched = clips(flags)
    assert "its index is of an unknown version" in fetched.err
    assert held == [1, 1]
    assert [numbers_in(clip)[0] for _, clip in sorted(fetched.files.items())] == [20, 40, 20, 40]


@needs_aria
def test_a_whole_download_resumes(host, clips, recordings, tmp_path):
    recording = with_unknown_index(recordings["aea"], tmp_path / "r.vrs")
    _, flags = offer(host, recording, [window("aea", 1, 1.2)])

    def break_off_and_expire(answer):
        if not answer.asked:
            answer.cut_short()
            host.fault = lambda answer: answer.refuse(403)

    host.fault = break_off_and_expire
    assert clips(flags).code == 3
    host.fault, host.sent_bytes = lambda answer: None, 0
    assert list(clips(flags).files) == ["aea/r-1.mp4"]
    assert host.sent_bytes < 0.51 * recording.stat().st_size


@pytest.mark.parametrize(
    ("source", "message"),
    [("ego4d", "changed on its server"), pytest.param("aea", "sha1sum", marks=needs_aria)],
)
def test_a_whole_file_is_verified(host, clips, offered, source, message):
    flags, _ = offered(source)

    def change_in_mid_download(answer):
        answer.whole()
        if answer.number == 4:
            answer.body = b"".join(answer.chunks())[:-100] + bytes(100)
        if answer.number > 4:
            changes_the_file(answer)

    host.fault = change_in_mid_download
    fetched = clips(flags)
    assert message in fetched.out
    assert not fetched.files


def test_a_whole_file_is_not_begun_without_room(host, clips, offered, monkeypatch):
    flags, _ = offered("ego4d")
    host.fault = ignores_ranges
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(10**6))
    fetched = clips(flags)
    assert (fetched.code, fetched.files) == (3, {})
    assert "where 1.0 MB is free; make room" in fetched.out


@needs_aria
@pytest.mark.parametrize(
    ("change", "message"),
    [({"file_size_bytes": 5}, "its file of links says 5"), ({}, "right one")],
)
def test_a_link_to_another_file_is_refused_at_once(host, clips, recordings, change, message):
    _, flags = offer(host, recordings["ego4d"], [window("aea", 1, 2)])
    links = json.loads(Path("aea.links").read_text())
    links["sequences"]["r"]["main_vrs"] |= change
    Path("aea.links").write_text(json.dumps(links))
    assert message in clips(flags).out
    assert host.sent_bytes < 100


@needs_aria
@pytest.mark.parametrize("plan", ["", "--plan"])
def test_expired_links_are_explained_once_and_stay_secret(host, clips, recordings, caplog, plan):
    caplog.set_level(logging.INFO)
    _, flags = offer(host, recordings["aea"], [window("aea", 1, 1.2, name) for name in "abcdef"])
    host.fault = lambda answer: answer.name != "c" and answer.refuse(403)
    result = clips(f"{flags} {plan}")
    assert result.code == 3
    assert (
        "aea/a-1.mp4, aea/b-1.mp4, aea/d-1.mp4 and 2 more: its recording was refused (HTTP 403); "
        "links last 14 days, so save a new file of them from https://www.projectaria.com/"
    ) in (result.err if plan else result.out)
    assert plan or "1 cut, 0 already there, 0 skipped, 5 failed" in result.out
    everything = [result.out, result.err, caplog.text, *map(str, result.files.values())]
    assert SIGNATURE[:12] not in "".join(everything)


def test_redirects_are_followed_and_retry_after_is_obeyed(host, clips, offered, monkeypatch):
    flags, expected = offered("ego4d")
    moved, waits_s = host.link("moved", host.files["r"]), []

    def fault(answer):
        if answer.name == "r":
            answer.refuse(302, Location=moved)
        elif answer.number < 6:
            answer.refuse(503, **({"Retry-After": "7"} if answer.number == 1 else {}))

    host.fault = fault
    monkeypatch.setattr(remote_file, "FIRST_WAIT_S", 1)
    monkeypatch.setattr(remote_file, "time", namedtuple("Time", "sleep")(waits_s.append))
    assert clips(flags).files == expected
    assert waits_s[0] == 7
    assert 1 <= waits_s[1] <= 2 <= waits_s[2] <= 4


def test_a_host_that_is_out_of_reach_is_given_up_on(host, clips, monkeypatch):
    waits_s = []
    monkeypatch.setattr(remote_file, "time", namedtuple("Time", "sleep")(waits_s.append))
    write_timestamps(Path("t.csv"), [window("ego4d", n, n + 1) for n in range(30)])
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        Path("m.csv").write_text(f"video_uid,s3_path\nr,http://127.0.0.1:{deaf.getsockname()[1]}/r")
        fetched = clips("--ego4d-manifest m.csv")
    assert "and 27 more: its recording did not arrive in 6 tries" in fetched.out
    assert len(waits_s) == 4 * 5


@pytest.mark.slow
@needs_aria
def test_workers_fetch_at_once_and_a_killed_job_resumes(host, recordings):
    local, flags = offer(host, recordings["aea"], [window("aea", 1, 2, name) for name in "abcd"])
    command = ["clips", "--timestamps", "t.csv", "--num-workers", "2", "--output-dir"]
    stalled, released = set(), threading.Event()

    def stall(answer):
        if answer.name in "cd" and len(answer.span) > 10**6:
            stalled.add(answer.name)
            released.wait(120)

    host.fault = stall
    with spawn(*command, "out", *flags.split(), start_new_session=True) as job:
        try:
            wait_until(lambda: len(stalled) == 2)
            second = stou(*command, "out", *flags.split())
        finally:
            os.killpg(job.pid, signal.SIGKILL)
            released.set()
    assert "Another `stou clips` is fetching into out" in second.err
    assert len(list(Path("out/.fetching").glob("*.vrs"))) == 2

    host.answers.clear()
    assert "2 cut, 2 already there" in stou(*command, "out", *flags.split()).out
    assert {answer.name for answer in host.answers} == {"c", "d"}
    assert stou(*command, "local", *local.split()).code == 0
    assert list(Path("out").iterdir()) == [Path("out/aea")]
    for clip in Path("local/aea").iterdir():
        assert Path("out/aea", clip.name).read_bytes() == clip.read_bytes()
