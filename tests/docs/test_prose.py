"""The flags, commands, files and links that the docs and the help screens name all exist."""

import re
from urllib.parse import unquote

import pytest
from support.commands import stou
from support.docs_reader import COMMANDS
from support.pages import PAGES, ROOT, Page

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
FLAGS = {
    name: {"--help", *(flag for p in command.params for flag in (*p.opts, *p.secondary_opts))}
    for name, command in COMMANDS.items()
}
EVERY_FLAG = {"--version"}.union(*FLAGS.values())
every_page = pytest.mark.parametrize("page", PAGES, ids=str)


def flags_of_scripts(page):
    """Those of the repository's scripts, on a page that names one."""
    names = re.findall(r"(?:benchmarks|training)/\w+\.py", page.path.read_text("utf-8"))
    return {flag for name in names for flag in FLAG.findall((ROOT / name).read_text("utf-8"))}


@every_page
def test_flags_and_commands_exist(page):
    known = EVERY_FLAG | flags_of_scripts(page)
    for text in (*page.spans, page.prose):
        command = re.match(r"stou ([a-z]+)", text) if text in page.spans else None
        assert set(FLAG.findall(text)) <= (FLAGS[command[1]] if command else known), text


@every_page
def test_files_of_the_repository_exist(page):
    paths = re.findall(
        r"(?<![\w/])(?:src|tests|benchmarks|training)/[\w/.-]*", " ".join(page.spans)
    )
    assert not [path for path in paths if not (ROOT / path).exists()]


@every_page
def test_links_and_anchors_resolve(page):
    for link in page.links:
        name, _, anchor = unquote(link).partition("#")
        target = page.path.parent / name if name else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors, link


@every_page
def test_no_command_hides_in_a_block_that_is_not_run(page):
    for language, text in page.blocks:
        assert language in ("sh", "python", "json", "toml", "csv", "text", ""), language
        assert language == "sh" or not re.search(r"^(\$ )?stou [a-z]", text, re.MULTILINE), text


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert {f"docs/{page}" for page in others} <= {link.partition("#")[0] for link in readme.links}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_is_in_the_docs_and_its_help_lists_its_own_flags(name):
    assert any(f"stou {name}" in page.path.read_text("utf-8") for page in PAGES)
    flags = {flag for flag in FLAGS[name] if flag.startswith("--")}
    without_other_commands = re.sub("`stou [^`]*`", "", stou(name, "--help").out)
    assert set(FLAG.findall(without_other_commands)) == flags
