"""What the docs and the help screens name exists, and the manual keeps its shape."""

import re
import runpy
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
WRITTEN = [page for page in PAGES if page.path.name != "commands.md"]
GUIDES = [page for page in PAGES if page.path.parent.name == "guides"]
METHODS = (
    *("wilson", "tango", "newcombe", "mcnemar", "holm", "bonferroni", "kappa", "krippendorff"),
    *("bootstrap", "permutation", "score test", "t-test", "p-value", "stratified", "psnr"),
    *("balanced accuracy", "prediction-powered", "cross-validation", "effective sample size"),
)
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
        r"(?<![\w/])(?:src|tests|benchmarks|scripts|training)/[\w/.-]*", " ".join(page.spans)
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


def test_the_index_links_to_every_page():
    linked = {link.partition("#")[0] for link in Page(ROOT / "docs/index.md").links}
    assert {str(page) for page in PAGES} - linked == {"README.md", "index.md"}


def test_the_guides_and_the_tutorial_stay_short():
    pages = [*GUIDES, Page(ROOT / "docs/tutorial.md")]
    assert sum(len(page.path.read_text("utf-8").split()) for page in pages) < 9_000


@pytest.mark.parametrize("page", GUIDES, ids=str)
def test_a_guide_opens_with_an_example(page):
    assert page.opening == "fence"


@pytest.mark.parametrize("page", [p for p in PAGES if p.path.name != "statistics.md"], ids=str)
def test_a_page_that_names_a_statistical_method_links_to_its_meaning(page):
    linked = " ".join(link for link in page.links if "statistics.md#" in link)
    named = [method for method in METHODS if method in page.prose.lower()]
    assert not [method for method in named if method.replace(" ", "-") not in linked]


def test_the_command_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/command_reference.py"))
    stored = script["PAGE"].read_text("utf-8")
    assert stored == script["render"](), "Run: python scripts/command_reference.py"


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_is_in_the_docs_and_its_help_lists_its_own_flags(name):
    assert any(f"stou {name}" in page.path.read_text("utf-8") for page in WRITTEN)
    flags = {flag for flag in FLAGS[name] if flag.startswith("--")}
    without_other_commands = re.sub("`stou [^`]*`", "", stou(name, "--help").out)
    assert set(FLAG.findall(without_other_commands)) == flags
