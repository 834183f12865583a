"""Every command in the docs is run, page by page; tests/support/docs_tables.py says how."""

import re
import shlex
import socket
import tomllib
from itertools import dropwhile

import pytest
from support.docs_reader import parsed
from support.docs_tables import ADDED_FLAGS, EXIT_CODES, NOT_RUN, STAND_INS, look_up
from support.pages import PAGES, ROOT, Page

RUNNABLE = [page for page in PAGES if {"sh", "python"} & dict(page.blocks).keys()]
COMMANDS = {shlex.join(words): words for page in PAGES for words in page.commands}


def without_variables(words):
    return list(dropwhile(re.compile(r"[A-Z_]+=").match, words))


@pytest.mark.parametrize("page", RUNNABLE, ids=str)
def test_a_page_can_be_followed(page, reader, refused):
    reader.follow(page)
    assert not refused


@pytest.mark.parametrize(
    "line",
    [line for line, words in COMMANDS.items() if words[0] != "stou" or look_up(NOT_RUN, words)],
)
def test_a_command_that_is_not_run_has_a_reason_and_names_real_things(line):
    words = without_variables(COMMANDS[line])
    assert look_up(NOT_RUN, words), "Give a reason in NOT_RUN, in tests/support/docs_tables.py."
    if words[0] == "stou":
        assert parsed(words)
    elif words[0] == "make":
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text("utf-8")
    elif "install" in words:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        checkout, *extras = re.findall(r"[^\[\],]+", words[-1])
        assert checkout == "."
        assert set(extras) <= project["optional-dependencies"].keys()
    elif words[0] in ("python", "pytest"):
        sources = [(ROOT / word).read_text("utf-8") for word in words if word.endswith(".py")]
        assert sources or any((ROOT / word).is_dir() for word in words)
        if words[0] == "python":
            assert not [w for w in words if w.startswith("--") and f'"{w}"' not in sources[0]]


def test_the_tables_hold_nothing_that_the_docs_have_dropped():
    commands = [without_variables(words) for words in COMMANDS.values()]
    keys = [*ADDED_FLAGS, *EXIT_CODES, *NOT_RUN]
    assert not [k for k in keys if not any(look_up({k: True}, words) for words in commands)]
    code = "".join(text for page in PAGES for _, text in page.blocks)
    assert not [word for word in STAND_INS if word not in code]


def page_of(folder, language, text):
    (folder / "page.md").write_text(f"```{language}\n{text}\n```\n")
    return Page(folder / "page.md")


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "stou check --model openai/unlisted"),
        ("sh", "stou check --model=openai/unlisted"),
        ("sh", "stou check --model SPEC --base-url {url}"),
        ("sh", "stou validate {url}"),
        ("python", "import stou; stou.run('suite', model='openai/unlisted')"),
        ("python", "address = '{url}'"),
    ],
)
def test_an_unmapped_spec_or_url_fails_before_it_runs(
    language, text, reader, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(AssertionError, match="STAND_INS"):
        reader.follow(page_of(tmp_path, language, text.format(url=server.url)))
    assert not server.calls


def test_a_command_that_fails_fails_its_page(reader, tmp_path):
    with pytest.raises(AssertionError, match="stou validate nowhere"):
        reader.follow(page_of(tmp_path, "sh", "stou validate nowhere"))


def test_a_port_that_the_test_does_not_listen_on_is_out_of_reach(refused):
    with socket.socket() as bound, socket.socket() as client:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(PermissionError):
            client.connect(bound.getsockname())
        assert refused == [bound.getsockname()]
