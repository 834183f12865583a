import io
import os
import shutil
from itertools import pairwise

import pytest
from PIL import Image
from support.aria import needs_aria, write_numbered_vrs
from support.building import files_in, write_video
from support.commands import stou
from support.footage import CORNERS, PQ, box, coded, corners, film, quarters, with_box
from support.suites import put

from stou.suite.timestamps import read_timestamps


def windows(folder):
    found, problems = read_timestamps(folder / "clip_timestamps.csv")
    assert problems == []
    return found


def test_clips_are_seeded_apart_and_3_to_10_seconds(shop, tmp_path):
    shop.film(1, seconds=60).build("--clips-per-video", 3, "--per-cell", 0)
    three = windows(shop.out)
    shop.build("--clips-per-video", 6)
    six = windows(shop.out)
    assert (len(three), len(six), six[:3]) == (3, 6, three)
    assert all(3 <= round(w.end_s - w.start_s, 3) <= 10 for w in six)
    assert all(a.end_s <= b.start_s for a, b in pairwise(sorted(six, key=lambda w: w.start_s)))
    for seed in (0, 1):
        out = tmp_path / f"seed{seed}"
        shop.build("--out", out, "--clips-per-video", 6, "--per-cell", 0, "--seed", seed)
        assert (windows(out) == six) is (seed == 0)


def test_blank_repeated_and_unreadable_footage_is_passed_over(shop):
    write_video(shop.videos / "still.mp4", seconds=25, still=True)
    write_video(shop.videos / "dark.mp4", blank=True)
    write_video(shop.videos / "short.mp4", seconds=2)
    shutil.copy(shop.videos / "still.mp4", shop.videos / "copy.mp4")
    for name in ("broken.mp4", "old.avi", "notes.txt", "._still.mp4"):
        (shop.videos / name).write_text("not a video")
    (shop.videos / "gone.mp4").symlink_to("nowhere")
    result = shop.build()
    assert (result.code, result.json["clips"], result.json["blank_clips"]) == (0, 1, 1)
    assert result.json["duplicate_clips"] >= 2
    named = {line.split("/")[-1].split()[0].rstrip(":") for line in result.json["skipped"]}
    assert named == {"broken.mp4", "old.avi", "short.mp4", "gone.mp4"}
    assert len([*(shop.out / "clips").rglob("*.mp4")]) == 1


def test_stou_clips_recreates_the_clips_whatever_the_files_are_called(shop, tmp_path):
    names = [
        "a/day 1.mp4",
        "b/day 1.mp4",
        "a/day 1.MOV",
        "=刀,\n'-.mkv",
        "nan.mp4",
        "x" * 250 + ".mp4",
    ]
    for look, name in enumerate([*names, os.fsdecode(b"caf\xe9.mp4")]):
        write_video(shop.videos / name, look=look)
    shop.answers["cells"] = "SELF/PHYSICAL"
    assert shop.build("--unreviewed", "--per-cell", 9).json["export"]["instances"] == 7
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    for number, path in enumerate(path for path in [*shop.videos.rglob("*")] if path.is_file()):
        path.rename(elsewhere / f"{number}.mp4")

    assert "--videos-dir was not given" in stou("clips", shop.suite).out
    (elsewhere / "0.mp4").rename(tmp_path / "away.mp4")
    result = stou("clips", shop.suite, "--videos-dir", elsewhere)
    assert (result.code, "matches no video" in result.out) == (3, True)
    assert stou("clips", shop.suite, "--videos-dir", tmp_path / "away.mp4").code == 0
    assert files_in(shop.suite / "clips") == files_in(shop.out / "clips")
    assert stou("validate", shop.suite).code == 0
    assert shop.build("--unreviewed", source=elsewhere).json["calls"] == 0


def test_a_build_among_the_videos_is_not_footage_and_lost_clips_return(shop):
    shop.film(1).out = shop.videos / "build"
    shop.build()
    clips = files_in(shop.out / "clips")
    shutil.rmtree(shop.out / "clips")
    result = shop.build().json
    assert (result["clips"], result["duplicate_clips"], result["calls"]) == (1, 0, 0)
    assert files_in(shop.out / "clips") == clips
    assert shop.build().json["duplicate_clips"] == 0


def test_without_a_usable_video_it_says_so(shop):
    shop.videos.mkdir()
    assert "has no video" in shop.build().err
    (shop.videos / "broken.mp4").write_text("not a video")
    result = shop.build()
    assert (result.code, "broken.mp4 cannot be decoded" in result.err) == (2, True)


@needs_aria
@pytest.mark.slow
def test_aria_recordings_are_sampled_and_recreated(shop):
    (shop.videos / "walk").mkdir(parents=True)
    write_numbered_vrs(shop.videos / "walk" / "recording.vrs")
    assert shop.build("--unreviewed").json["export"]["instances"] == 2
    [window] = windows(shop.suite)
    assert window.source_id.startswith("walk-")
    assert window.start_ns == window.origin_ns
    assert stou("clips", shop.suite, "--videos-dir", shop.videos).code == 0
    assert files_in(shop.suite / "clips") == files_in(shop.out / "clips")


def test_a_builds_model_sees_hdr_in_its_colours_and_3d_is_named(shop):
    video = film([coded(quarters(), PQ, 9, 9, form="yuv420p10le")] * 20)
    put(shop.videos / "phone.mp4", with_box(video, box(b"st3d", bytes(4) + b"\2")))
    assert "phone.mp4 is 3D video" in shop.build().err
    jpeg = shop.asked("describe")[0].jpegs[0]
    assert abs(corners(Image.open(io.BytesIO(jpeg))) - CORNERS).max() < 8
