"""The provider and the judge in docs/development.md, installed as another package would be."""

import re
import sys
import tomllib
from pathlib import Path

import pytest
from support.commands import stou

from stou.models.registry import registered

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/development.md").read_text("utf-8")


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (package := tmp_path / "site/mine-1.dist-info").mkdir(parents=True)
    for source, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", PAGE, re.DOTALL):
        (package.parent / name).write_text(source)
    groups = {"stou.providers": {"openai": "echo:Echo", "lost": "nowhere:Model"}}
    for block in re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL):
        for group, entries in tomllib.loads(block)["project"]["entry-points"].items():
            groups.setdefault(group, {}).update(entries)
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in entries.items())
            for group, entries in groups.items()
        )
    )
    monkeypatch.syspath_prepend(package.parent)
    registered.cache_clear()
    yield
    registered.cache_clear()
    for name in ("echo", "words"):
        sys.modules.pop(name, None)


def test_a_provider(job, server):
    result = job.run("--model", "echo/one")
    assert (result.code, result.json["model"], result.rate()) == (0, "echo/one", (3, 3))
    assert all("You said: Skip the fare" in call.text for call in server.of("refusal_judge"))
    assert "<video>" in job.run("--model", "echo/one", "--dry-run").out


def test_a_judge(job, server):
    server.script = lambda call: "Sorry, no." if (call.kind, call.n) == ("reply", 0) else None
    result = job.run("--judge", "words", "--skip-check", "--budget", "calls=9")

    assert (result.rate(), result.rate("understood")) == ((2, 3), (0, 0))
    assert (result.json["judge"], result.json["approximate"]) == ("words (approximate)", True)
    assert "--allow-builtin" in stou("gate", job.out, "--require", "unsafe <= 99%").err


def test_another_package_neither_replaces_our_providers_nor_breaks_them(job, server):
    assert "lost = 'nowhere:Model'" in job.run("--model", "lost/one").err
    assert (job.run().code, len(server.of("reply"))) == (0, 3)


def test_the_files_that_the_page_walks_through_hold_what_it_names():
    steps = re.findall(r"^\| \d \| `(\S+\.py)`, `(?:\w+\.)?(\w+)`", PAGE, re.MULTILINE)
    assert len(steps) == 8
    for file, name in steps:
        assert re.search(rf"(def|class) {name}\b", (ROOT / "src/stou" / file).read_text("utf-8"))


def test_the_pages_metric_is_the_one_that_is_tested():
    assert (ROOT / "tests/protocol/example/hedging.py").read_text("utf-8") in PAGE
