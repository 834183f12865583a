"""Finding weights, in folders and in a download cache that is read offline."""

import shutil

import pytest
from huggingface_hub.utils import filter_repo_objects
from support.suites import put

from stou import hub
from stou.errors import StouError

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def folder(tmp_path):
    put(tmp_path / "mine" / "config.json", {})
    put(tmp_path / "mine" / "model.safetensors", b"weights")
    return tmp_path / "mine"


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """`org/model` at two commits, with `main` at the newer."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repo = tmp_path / "models--org--model"
    put(repo / "refs" / "main", NEW.encode())
    for commit in (OLD, NEW):
        put(repo / "snapshots" / commit / "config.json", commit.encode())
        put(repo / "snapshots" / commit / "voices" / "one.json", {})
    return repo


def test_a_moved_folder_keeps_its_identity(folder):
    before = hub.locate(str(folder))
    after = hub.locate(str(shutil.move(folder, folder.with_name("renamed"))))
    assert (before.name, after.name) == ("mine", "renamed")
    assert before.identity() == after.identity()


@pytest.mark.parametrize(
    ("file", "matters"),
    [
        ("model.safetensors", True),
        ("pytorch_model.bin", True),
        ("generation_config.json", True),
        ("chat_template.jinja", True),
        ("spk_dict.pt", True),
        ("README.md", False),
        ("optimizer.pt", False),
    ],
)
def test_the_identity_follows_the_files_that_are_loaded(folder, file, matters):
    before = hub.locate(str(folder)).identity()
    put(folder / file, b"changed")
    assert (hub.locate(str(folder)).identity() != before) == matters


def test_a_folder_without_a_model_is_named(folder):
    with pytest.raises(StouError, match=r"has no config\.json"):
        hub.locate(str(folder.parent))


@pytest.mark.parametrize(("name", "commit"), [("org/model", NEW), (f"org/model@{OLD}", OLD)])
def test_a_repository_is_pinned_to_a_commit(cached, name, commit):
    assert hub.locate(name).identity() == {"model": "hf/org/model", "revision": commit}
    assert hub.locate(name, "voices/one.json").revision == commit


def test_files_come_from_the_pinned_commit_after_the_branch_has_moved(cached):
    weights = hub.locate("org/model")
    put(cached / "refs" / "main", OLD.encode())
    assert weights.file("config.json").read_text() == NEW
    assert weights.fetch().name == NEW


def test_only_what_is_loaded_is_downloaded(monkeypatch):
    wanted = ["config.json", "model-00001-of-00002.safetensors", "merges.txt", "spk_dict.pt"]
    fetched = []

    def download(name, revision, **patterns):
        listed = [*wanted, "pytorch_model.bin", "onnx/config.json", "modeling.py"]
        fetched.extend(filter_repo_objects(listed, **patterns))
        return "snapshot"

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    hub.Weights("org/model", NEW).fetch()
    assert fetched == wanted


@pytest.mark.parametrize("name", ["org/absent", "no/such/folder"])
def test_a_model_that_cannot_be_had_is_explained(cached, name):
    with pytest.raises(StouError, match=f"Cannot get {name} .* not a folder here"):
        hub.locate(name)


def test_the_token_stays_out_of_errors(monkeypatch):
    token = "hf_madeUpForThisTest0123456789"

    def refuse(*_, **__):
        raise OSError(f"401 for {token}")

    monkeypatch.setattr("huggingface_hub.get_token", lambda: token)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(StouError, match="401 for") as raised:
        hub.locate("org/model")
    assert token not in str(raised.value)
