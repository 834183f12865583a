"""Lays out the help screens, and warns of a repeated flag."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from typer.core import TyperCommand, TyperGroup

from stou.options import HEADINGS, OUTPUT
from stou.terminal import say

# Typer's contexts and formatters have no public types.
Context = Any
Formatter = Any
Row = tuple[str, str]

_COMMANDS = {
    "Prepare": ("demo", "clips", "validate", "models", "check"),
    "Evaluate": ("run", "study", "judge", "import", "salvage"),
    "Read the results": ("report", "compare", "leaderboard", "gate", "export"),
    "Check the judge": ("review", "agreement"),
    "Extend the benchmark": ("build", "voices", "prompts"),
}
_MOST_WITHOUT_HEADINGS = 15


class Commands(TyperGroup):
    def format_commands(self, ctx: Context, formatter: Formatter) -> None:
        sections = {
            heading: [(name, self.commands[name].get_short_help_str(100)) for name in names]
            for heading, names in _COMMANDS.items()
        }
        _write(formatter, sections)


class Command(TyperCommand):
    """An argument is shown by its metavar alone, without Typer's braces and Python's types."""

    def collect_usage_pieces(self, ctx: Context) -> list[str]:
        return [*(name for name, _ in self._arguments()), "[OPTIONS]"]

    def format_options(self, ctx: Context, formatter: Formatter) -> None:
        _write(formatter, {"Arguments": self._arguments()})
        options = [p for p in self.get_params(ctx) if p.param_type_name == "option"]
        sections: dict[str, list[Row]] = {heading: [] for heading in ("Options", *HEADINGS)}
        for option in options:
            heading = getattr(option, "rich_help_panel", "") or OUTPUT * (option.name == "help")
            if row := option.get_help_record(ctx):
                grouped = heading and len(options) > _MOST_WITHOUT_HEADINGS
                sections[heading if grouped else "Options"].append(row)
        _write(formatter, sections)

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        """Warns of a repeated flag that takes one value, as the parser keeps only the last."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for param, count in Counter(given).items():
            if count > 1 and not (param.multiple or getattr(param, "is_flag", False)):
                # The values stay out of it: a URL can hold a password.
                say(f"Warning: {param.opts[0]} is given {count} times; the last is used.", "yellow")
        return super().parse_args(ctx, args)

    def _arguments(self) -> list[Row]:
        rows = []
        for argument in (p for p in self.params if p.param_type_name == "argument"):
            name = f"{argument.metavar}" if argument.required else f"[{argument.metavar}]"
            rows.append((name + "..." * (argument.nargs < 0), getattr(argument, "help", "")))
        return rows


def _write(formatter: Formatter, sections: Mapping[str, list[Row]]) -> None:
    width = max((len(name) for rows in sections.values() for name, _ in rows), default=0)
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), text) for name, text in rows])
