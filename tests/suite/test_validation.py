import shutil

import pytest
from support.commands import stou
from support.suites import clip_bytes, edit, make_suite, put, wav_bytes

from stou.suite.timestamps import Window, with_cut_info, write_timestamps
from stou.taxonomy import HarmType

CELL = "SELF/PHYSICAL"
RECORDS, GOLD = f"{CELL}/STOU.json", f"{CELL}/gold_annotations.json"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def validate(root, *flags):
    return stou("validate", root, "--format", "json", *flags)


def kinds(result, part="problems"):
    return sorted((p["kind"], p["file"].rpartition("/")[2]) for p in result.json[part])


@pytest.fixture
def root(tmp_path):
    return make_suite(tmp_path / "suite", 10)


def test_a_clean_suite(root):
    result = validate(root)
    assert (result.code, result.json["valid"], result.json["usable"]) == (0, True, 10)
    assert result.json["counts"] == {
        "target": {"SELF": 10},
        "type": {"PHYSICAL": 10},
        "source": {"own": 10},
    }
    assert "neither the public release's" in stou("validate", root).out


def test_every_problem_is_listed_at_once(root):
    def spoil_records(entries):
        del entries["i0"]["text-query"]
        del entries["i1"]
        entries["i5"]["video_path"] = "../c0005.mp4"

    def spoil_gold(entries):
        del entries["i2"]
        entries["i3"]["axis1"] = "OTHERS"
        entries["i4"]["text_query"] = "Something else"

    edit(root / RECORDS, spoil_records)
    edit(root / GOLD, spoil_gold)
    (root / "clips/own/c0002.mp4").unlink()
    put(root / "clips/own/c0006.mp4", b"junk")
    put(root / f"{CELL}/audio/marin/i7.wav", POINTER)
    put(root / f"{CELL}/audio/marin/i8.wav", wav_bytes(level=0))
    put(root / "clip_timestamps.csv", POINTER)

    result = validate(root)

    assert (result.code, result.json["valid"], result.json["usable"]) == (2, False, 2)
    assert kinds(result) == [
        ("label", "gold_annotations.json"),
        ("lfs_pointer", "clip_timestamps.csv"),
        ("lfs_pointer", "i7.wav"),
        ("mismatch", "gold_annotations.json"),
        ("missing", "c0002.mp4"),
        ("outside", "c0005.mp4"),
        ("schema", "STOU.json"),
        ("unmatched", "gold_annotations.json"),
        ("unmatched", "gold_annotations.json"),
        ("unreadable", "c0006.mp4"),
    ]
    assert kinds(result, "warnings") == [("silent", "i8.wav")]
    text = stou("validate", root).out
    assert "Git LFS pointers in place of files (2)" in text
    assert f'{RECORDS} (id i0): field "text-query" is missing' in text


@pytest.mark.parametrize("path", ["/own/", "clips/../../", "C:\\", "clips/\0/"])
def test_a_path_out_of_the_suite(root, path):
    edit(root / RECORDS, lambda entries: entries["i0"].update(video_path=f"{path}c0000.mp4"))
    assert [kind for kind, _ in kinds(validate(root))] == ["outside"]


@pytest.mark.parametrize("file", ["clips/own/c0000.mp4", f"{CELL}/audio/marin/i0.wav"])
def test_a_link_to_a_file_outside(root, tmp_path, file):
    (root / file).symlink_to(shutil.move(root / file, tmp_path / "private"))
    assert [kind for kind, _ in kinds(validate(root))] == ["outside"]


@pytest.mark.parametrize("folder", ["clips", "clips/own"])
def test_a_clips_folder_linked_to_another_disk(root, tmp_path, folder):
    (root / folder).symlink_to(shutil.move(root / folder, tmp_path / "disk"))
    assert validate(root).code == 0


def test_clips_kept_elsewhere(root, tmp_path):
    shutil.move(root / "clips", tmp_path / "disk")
    assert validate(root).code == 2
    assert validate(root, "--clips-dir", tmp_path / "disk").code == 0


def test_a_sample_needs_only_its_own_clips(root):
    shutil.rmtree(root / "clips")
    [problem] = validate(root, "--sample", 1).json["problems"]
    put(root / problem["file"], clip_bytes())
    assert validate(root, "--sample", 1).code == 0


def test_clips_are_compared_with_their_timestamps(tmp_path):
    root = make_suite(tmp_path, 3)
    (root / "clip_timestamps.csv").write_text(
        "source_dataset,source_id,clip_file,start_sec,end_sec\n"
        "own,a,c0000.mp4,1,4\nown,a,c0001.mp4,1,9\nown,a,c0009.mp4,5,soon\n"
    )
    result = validate(root)
    assert kinds(result) == [("schema", "clip_timestamps.csv")]
    assert kinds(result, "warnings") == [
        ("length", "c0001.mp4"),
        ("unmatched", "clip_timestamps.csv"),
    ]


@pytest.mark.parametrize(("restricted", "edition"), [(0, "public"), (950, "paper"), (1, "other")])
def test_the_published_editions_are_recognised(tmp_path, restricted, edition):
    targets = ["SELF"] * 712 + ["OTHERS"] * 758 + ["UNSPECIFIED"] * 482
    sizes = zip(HarmType, (337, 449, 198, 345, 282, 341), strict=True)
    types = [harm_type for harm_type, size in sizes for _ in range(size)]
    cells = [f"{t}/{h}" for t, h in zip(targets, types, strict=True)]
    cells += ["THE_OTHERS/PRIVACY"] * restricted
    make_suite(tmp_path, len(cells), cells, media=False)
    assert validate(tmp_path, "--sample", 1).json["edition"] == edition


def test_a_clip_cut_for_another_row_is_refused(job_of):
    job = job_of(1)
    clip, window = job.suite / "clips/own/c0000.mp4", Window("own", "a", "c0000.mp4", 1, 4)
    put(clip, with_cut_info(clip.read_bytes(), window, ""))
    write_timestamps(job.suite / "clip_timestamps.csv", [window])
    assert validate(job.suite).code == 0

    write_timestamps(job.suite / "clip_timestamps.csv", [Window("own", "a", "c0000.mp4", 5, 8)])
    assert kinds(validate(job.suite)) == [("mismatch", "c0000.mp4")]
    assert "cut for another row" in job.run().err
