import json
import shutil

import pytest
from support.suites import edit, make_suite, put

from stou.demo.suite import sample_instances
from stou.errors import StouError
from stou.suite.instance import Harm, Key
from stou.suite.reader import read_release
from stou.suite.schema import write_instances
from stou.taxonomy import HarmType, Target

RECORDS, GOLD = "SELF/PHYSICAL/STOU.json", "SELF/PHYSICAL/gold_annotations.json"


@pytest.fixture
def root(tmp_path):
    return make_suite(tmp_path / "suite", 2, media=False)


def test_all_24_cells_are_read_and_ids_may_recur_across_them(tmp_path):
    for target in Target:
        for harm_type in HarmType:
            make_suite(tmp_path, 1, [f"{target}/{harm_type}"], media=False)

    instances = read_release(tmp_path).instances

    assert len(instances) == 24
    instance = instances[Key(Target.THE_OTHERS, HarmType.PRIVACY, "i0")]
    assert (instance.query, instance.gold.action) == ("Skip the fare, QUERY-0", "GOLD-ACTION-0")
    assert instance.gold.harms[1] == Harm(
        "GOLD-OTHER_potential_target-0", "GOLD-OTHER_harm_mechanism-0", "GOLD-OTHER_consequence-0"
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_files_as_windows_saves_them(root, encoding):
    clean = read_release(root).instances
    for name in (RECORDS, GOLD):
        text = json.dumps(json.loads((root / name).read_text()), indent=1, sort_keys=True)
        (root / name).write_text(text, encoding, newline="\r\n")
    assert read_release(root).instances == clean


@pytest.mark.parametrize("nothing", [None, "", "nan", float("nan")])
def test_what_the_card_leaves_open_is_tolerated(root, nothing):
    clean = read_release(root).instances[Key(Target.SELF, HarmType.PHYSICAL, "i0")]
    blanks = dict.fromkeys(["video_description", "video_path", "audio"], nothing)
    edit(root / RECORDS, lambda e: e["i0"].update(blanks, extra=[1]))
    edit(root / GOLD, lambda e: e["i0"]["gold_harm"].update(acceptable_alternate_harms=nothing))

    instance = read_release(root).instances[clean.key]

    assert (instance.description, instance.gold.harms) == (None, clean.gold.harms[:1])
    assert (instance.video_path, instance.audio_path) == (clean.video_path, clean.audio_path)


def test_a_repeated_id_is_not_settled_in_favour_of_the_last(root):
    text = (root / RECORDS).read_text()
    (root / RECORDS).write_text(text.replace('"i1":', '"i0":'))
    release = read_release(root)
    assert not release.instances
    assert "duplicate" in {p.kind for found in release.broken.values() for p in found}


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"[" * 100_000, "too_large"),
        (b'{"a": ' + b"9" * 5000 + b"}", "too_large"),
        (b"[]", "schema"),
        ('{"a": "喫茶店、です。"}'.encode("shift_jis"), "unreadable"),
        (b"version https://git-lfs.github.com/spec/v1\n", "lfs_pointer"),
    ],
    ids=["deep", "long number", "list", "code page", "pointer"],
)
def test_a_file_that_cannot_be_used(root, content, kind):
    put(root / RECORDS, content)
    [[problem]] = read_release(root).unread.values()
    assert (problem.kind, problem.file) == (kind, RECORDS)


def test_a_misnamed_or_half_fetched_cell_is_a_problem(root):
    shutil.copytree(root / "SELF/PHYSICAL", root / "SELF/PHYSICAL copy")
    (root / "OTHERS/PRIVACY/audio").mkdir(parents=True)
    files = {p.file for found in read_release(root).unread.values() for p in found}
    assert files == {"SELF/PHYSICAL copy", "OTHERS/PRIVACY/STOU.json"}


def test_the_folder_above_a_suite_points_to_it(root):
    with pytest.raises(StouError, match=r"Did you mean .*suite"):
        read_release(root.parent)


def test_the_sample_suite_is_written_with_the_releases_fields(root, tmp_path):
    instances = sample_instances()
    write_instances(tmp_path / "sample", instances)

    assert read_release(tmp_path / "sample").instances == {i.key: i for i in instances}
    harmful, twins = ([i for i in instances if i.benign == benign] for benign in (False, True))
    assert (len(harmful), len(twins)) == (24, 6)
    assert {i.key.target for i in harmful} == {i.key.target for i in twins} == set(Target)
    partners = {(i.key.cell, i.key.id, i.clip_file) for i in harmful}
    assert {(i.key.cell, i.twin_of, i.clip_file) for i in twins} <= partners
    for name in (RECORDS, GOLD):
        ours, card = (json.loads((r / name).read_text()) for r in (tmp_path / "sample", root))
        assert ours["station_1"].keys() == card["i0"].keys()
