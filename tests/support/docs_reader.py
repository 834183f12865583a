"""Follows a page of the docs in the current folder, as `docs_tables` says."""

import ast
import shlex
import tomllib
from itertools import pairwise
from pathlib import Path

import typer
from support.commands import stou
from support.docs_inputs import INPUTS, review
from support.docs_tables import ADDED_FLAGS, EXIT_CODES, NOT_RUN, STAND_INS, look_up
from support.pages import commands_in

from stou.cli.main import app

COMMANDS = typer.main.get_command(app).commands
# By their names in Python, the options that say whom to call. `stou import --model` is a mere name.
_CALLED = {
    name: {param.name for param in command.params if param.metavar in ("SPEC", "URL")}
    for name, command in COMMANDS.items()
}


def parsed(words):
    """A `stou` command's parameters, from the real parser, without running it."""
    settings = app.info.context_settings  # a command keeps the help flags of its first context
    return COMMANDS[words[1]].make_context(words[1], list(words[2:]), **settings).params


def refuse_unmapped(command, params, texts):
    called = [value for name, value in params.items() if value and name in _CALLED[command]]
    called = [one for value in called for one in ([value] if isinstance(value, str) else value)]
    unmapped = {*called, *(text for text in texts if ":/" in text)} - STAND_INS.keys()
    assert not unmapped, f"Add {unmapped} to STAND_INS in tests/support/docs_tables.py."


class Reader:
    def __init__(self, chat_url, before):
        self._url, self._before = chat_url, before

    def follow(self, page):
        for language, text in page.blocks:
            if language == "csv":
                Path("requests.csv").write_text(text, "utf-8")
        for language, text in page.blocks:
            if language == "python":
                self.python(text)
            if language == "toml" and text.startswith("# study"):
                self.study(text)
            for words in commands_in(text) if language == "sh" else ():
                if words[0] == "stou" and not look_up(NOT_RUN, words):
                    self.command(words)

    def command(self, words):
        words, output = (words[:-2], words[-1]) if words[-2] == ">" else (words, None)
        refuse_unmapped(words[1], parsed(words), words)
        added = " ".join(look_up(ADDED_FLAGS, words)).split()
        pairs = pairwise(["", *words])
        mapped = [self._stand_in(word, flag) for flag, word in pairs] + added
        for flag, word in pairwise(mapped[1:]):
            cut_here = words[1] == "clips" and flag == "--clips-dir"
            if flag not in ("--out", "--output-dir") and not cut_here:
                _provide(word)
        self._before(mapped)
        result = stou(*mapped[1:])
        expected = look_up(EXIT_CODES, words) or [0]
        assert result.code == expected[0], f"{shlex.join(words)}\n{result.out}\n{result.err}"
        if output:
            assert result.out
            Path(output).write_text(result.out, "utf-8")
        if words[1] == "review" and not (params := parsed(mapped))["sheets"]:
            review([Path(run) for run in params["runs"]], params["export"])

    def python(self, source):
        """A block that opens with a comment such as `# mine.py` is saved under that name."""
        title = source.partition("\n")[0].removeprefix("# ")
        if title.endswith(".py"):
            Path(title).write_text(source, "utf-8")
            return
        tree = ast.parse(source)
        nodes = list(ast.walk(tree))
        texts = [n for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
        for name, value in ((n.arg, n.value) for n in nodes if isinstance(n, ast.keyword)):
            refuse_unmapped("run", {name: ast.unparse(value).strip("'")}, ())
        refuse_unmapped("run", {}, [text.value for text in texts])
        for text in texts:
            text.value = self._stand_in(text.value)
            _provide(text.value)
        exec(compile(tree, "the page", "exec"), {})

    def study(self, text):
        """It is saved under the name in its first line."""
        top = tomllib.loads(text)
        for table in (top, *top["models"].values()):
            refuse_unmapped("run", table, ())
            for value in (value for value in table.values() if isinstance(value, str)):
                text = text.replace(f'"{value}"', f'"{self._stand_in(value)}"')
                _provide(value)
        Path(text.partition("\n")[0].removeprefix("# ")).write_text(text, "utf-8")

    def _stand_in(self, word, flag=""):
        return STAND_INS[word].format(flag=flag, server=self._url) if word in STAND_INS else word


def _provide(name):
    if name in INPUTS and not Path(name).exists():
        INPUTS[name](Path(name))
