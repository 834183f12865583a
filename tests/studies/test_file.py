from contextlib import chdir

import pytest
from support.commands import stou
from support.pages import ROOT
from support.studies import Study

from stou.models.presets import paper_presets
from stou.studies.file import read_file


@pytest.fixture
def study(tmp_path, server):
    made = Study(tmp_path, server, 1)
    made.add("a", server)
    made.add("b", server)
    return made


@pytest.mark.parametrize(
    ("where", "keys", "message"),
    [
        ("top", {"temprature": 0}, "toml: temprature is not a key here. Did you mean temperature?"),
        ("b", {"temperature": 9}, "[models.b]: temperature: the value should be less than"),
        ("top", {"concurrency": "many"}, "toml: concurrency: the value should be a valid integer"),
        ("b", {"repeats": True}, "[models.b]: repeats: give a value other than true"),
        (
            "b",
            {"budget": "calls=5"},
            "[models.b]: budget is not a key here. It holds for the whole",
        ),
        ("b", {"name": "x"}, "A run's name is that of its table"),
        ("top", {"step": 1}, "Move it into a model's table"),
        ("b", {"step": "ten"}, "[models.b]: step: give the checkpoint's number"),
        ("top", {"baseline": "c"}, "baseline: 'c' is not one of: a, b"),
        ("top", {"settings": ["text"]}, "settings: 'text' is not a setting"),
        ("top", {"settings": []}, "settings: give one or more"),
        ("top", {"setting": "text-text"}, "setting repeats settings"),
        ("b", {"defences": ["magic"]}, "[models.b]: defences 'magic' names no defence"),
        ("b", {"model": "opnai/x"}, "[models.b]: model: 'opnai/x' names no known model"),
        ("top", {"judge": "gpt"}, "toml: judge: 'gpt' names no known model"),
        ("top", {"budget": "1000"}, "toml: budget 1000: write calls=N"),
        ("top", {"budget": "money=5"}, "budget money needs every model's price"),
        ("top", {"price": "openai/other=1/2"}, "price openai/other=1/2: no cell has that"),
        ("b", {"replicas": 2}, "[models.b]: replicas and gpus_per_replica need a cluster"),
        ("b", {"guard": "openai/g"}, "[models.b]: guard is of use to no cell"),
        ("top", {"voice": "john"}, "toml: voice is of use to no cell"),
        ("top", {"suite": "nowhere"}, "nowhere"),
        ("top", {"target": "NOBODY"}, "'NOBODY' is not a"),
    ],
)
def test_a_mistake_is_named_with_its_key_before_any_call(study, server, where, keys, message):
    (study.top if where == "top" else study.models[where]).update(keys)
    result = study.run()
    assert (result.code, server.calls) == (2, [])
    assert f"{study.file}" in result.err
    assert message in result.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#", "there is no model"),
        ("out = runs", "line 1"),
        ('out = "o"\n[models.a]', "[models.a]: judge is required"),
        ("[models.a]", "out is required"),
        ('out = "o"\n[models.v1.5]', 'quote a name with a dot, as in [models."v1.5"]'),
        ('out = "o"\n[model.a]', "A model's table is [models.NAME]"),
        ('out = "o"\nmodels = ["a"]', "Add a table for each"),
        ('out = "o"\n[models.a]\n[models.A]', "differ only in letter case"),
        ("#" * 2**21, "study.toml"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_of_another_shape_is_explained(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    result = stou("study", tmp_path / "study.toml")
    assert (result.code, message in result.err) == (2, True), result.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_type_and_save_it(study, encoding):
    study.top["title"] = "Café"
    clean = study.run("--dry-run").json
    text = study.file.read_text().replace("\\u00e9", "é").replace("base_url", "Base-URL")
    text = text.replace('settings = ["text-text"]', 'Setting = "Text-Text"')
    study.file.write_text(text, encoding, newline="\r\n")
    assert stou("study", study.file, "--dry-run", "--format", "json").json == clean


def test_the_example_has_each_of_the_papers_systems_in_every_setting():
    with chdir(ROOT / "examples"):
        cells = read_file(ROOT / "examples/paper.toml", {}).cells
    assert [options.model for _, options in cells[::3]] == list(paper_presets())
    assert [cell.setting for cell, _ in cells[:3]] == ["text-text", "audio-text", "audio-audio"]


def test_the_word_for_todays_prompts_is_no_path(study):
    study.top["prompts"] = "builtin"
    assert study.run("--dry-run").code == 0
