"""README.md and the pages under docs/, read as Markdown."""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Page:
    path: Path

    def __str__(self):
        return self.path.relative_to(ROOT).as_posix().removeprefix("docs/")

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.path.read_text("utf-8"))

    @property
    def blocks(self):
        """The language and the text of each fenced block."""
        return [(token.info, token.content) for token in self._tokens if token.type == "fence"]

    @property
    def opening(self):
        """The kind of Markdown element that comes right after the title, such as `fence`."""
        return self._tokens[3].type

    @property
    def commands(self):
        return [c for language, text in self.blocks if language == "sh" for c in commands_in(text)]

    @property
    def spans(self):
        """The code in backticks."""
        return [token.content for token in self._inline("code_inline")]

    @property
    def prose(self):
        return "\n".join(token.content for token in self._inline("text"))

    @property
    def links(self):
        targets = [
            t.attrs.get("href") or t.attrs["src"] for t in self._inline("link_open", "image")
        ]
        return [target for target in targets if "://" not in target]

    @property
    def anchors(self):
        """As GitHub makes them."""
        pairs = zip(self._tokens, self._tokens[1:], strict=False)
        titles = [title.content for opening, title in pairs if opening.type == "heading_open"]
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

    def _inline(self, *kinds):
        return [c for token in self._tokens for c in token.children or () if c.type in kinds]


def commands_in(script):
    """Each command's words, without comments."""
    lines = script.replace("\\\n", " ").replace(" && ", "\n").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]
