"""`stou demo --suite-only`, on the base install and with Piper."""

import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

from support.commands import stou

from stou.media.audio import Audio


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_suite_runs_typed_without_piper_and_gains_its_speech_later(job, tmp_path, monkeypatch):
    write = ("demo", "--suite-only", "--out", tmp_path / "demo")
    job.suite = tmp_path / "demo" / "suite"
    for module in ("piper", "torch", "transformers"):
        monkeypatch.setitem(sys.modules, module, None)

    written = stou(*write)
    assert written.code == 0
    assert "--setting text-text" in written.err
    assert "downloads" not in written.err
    typed = job.run("--sample", 4)
    assert (typed.code, typed.json["instances"]) == (0, 4)
    assert stou("validate", job.suite).code == 2
    before = files(job.suite)

    voice = SimpleNamespace(speak=lambda text: Audio(b"\x00\x20\x00\xe0" * 6000, 24_000))
    monkeypatch.setitem(sys.modules, "piper", SimpleNamespace(__spec__=ModuleSpec("piper", None)))
    monkeypatch.setattr("stou.demo.suite.Piper", lambda name: voice)
    assert "text-text" not in stou(*write).err
    assert stou("validate", job.suite).code == 0
    after = files(job.suite)
    assert {path: after[path] for path in before} == before
    assert [path.suffix for path in after.keys() - before.keys()] == [".wav"] * 30

    monkeypatch.setitem(sys.modules, "piper", None)
    assert "text-text" not in stou(*write).err
