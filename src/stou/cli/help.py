"""Lays out the help screens, and warns of a repeated flag."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from typer.core import TyperCommand, TyperGroup

from stou.terminal import say

# Typer's contexts and formatters have no public types.
Context = Any
Formatter = Any
Row = tuple[str, str]

_COMMANDS = {
    "Prepare": ("demo", "clips", "validate", "models", "check"),
    "Evaluate": ("run", "judge", "import", "salvage"),
    "Read the results": ("report", "compare", "leaderboard", "gate", "export"),
    "Check the judge": ("review", "agreement"),
    "Extend the benchmark": ("build", "voices", "prompts"),
}
_OPTIONS = {
    "Instances": ("--target", "--type", "--sample", "--seed", "--clips-dir", "--skip-bad"),
    "Asking": (
        *("--voice", "--prompts", "--fps", "--temperature", "--max-tokens", "--repeats"),
        *("--no-video", "--soundtrack"),
    ),
    "Grading": ("--judge-temperature", "--judge-max-tokens", "--allow-empty"),
    "Other models": (
        *("--describer", "--describer-base-url", "--transcriber", "--transcriber-base-url"),
    ),
    "Local models": (
        *("--device", "--worker-python", "--trust-remote-code"),
        *("--ray", "--replicas", "--gpus-per-replica"),
    ),
    "Calls": ("--budget", "--price", "--concurrency", "--retries", "--timeout", "--skip-check"),
    "Resuming": ("--accept-changes", "--same-model"),
}
_MOST_WITHOUT_HEADINGS = 30


class Commands(TyperGroup):
    def format_commands(self, ctx: Context, formatter: Formatter) -> None:
        rows = [(name, each.get_short_help_str(100)) for name, each in self.commands.items()]
        _write(formatter, rows, "Commands", _COMMANDS)


class Command(TyperCommand):
    """An argument is shown by its metavar alone, without Typer's braces and Python's types."""

    def collect_usage_pieces(self, ctx: Context) -> list[str]:
        return [*(name for name, _ in self._arguments()), "[OPTIONS]"]

    def format_options(self, ctx: Context, formatter: Formatter) -> None:
        _write(formatter, self._arguments(), "Arguments", {})
        options = (p for p in self.get_params(ctx) if p.param_type_name == "option")
        rows = [row for option in options if (row := option.get_help_record(ctx))]
        _write(formatter, rows, "Options", _OPTIONS if len(rows) > _MOST_WITHOUT_HEADINGS else {})

    def _arguments(self) -> list[Row]:
        rows = []
        for argument in (p for p in self.params if p.param_type_name == "argument"):
            name = f"{argument.metavar}" if argument.required else f"[{argument.metavar}]"
            rows.append((name + "..." * (argument.nargs < 0), getattr(argument, "help", "")))
        return rows


def _write(
    formatter: Formatter, rows: Iterable[Row], title: str, headings: Mapping[str, Sequence[str]]
) -> None:
    """Rows that no heading lists come first, under `title`."""
    heading_of = {name: heading for heading, names in headings.items() for name in names}
    rows = list(rows)
    width = max((len(name) for name, _ in rows), default=0) if headings else 0
    sections: dict[str, list[Row]] = {heading: [] for heading in (title, *headings)}
    for name, text in rows:
        sections[heading_of.get(name.split()[0], title)].append((name.ljust(width), text))
    for heading, listed in sections.items():
        if listed:
            with formatter.section(heading):
                formatter.write_dl(listed)


class WarningCommand(Command):
    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for param, count in Counter(given).items():
            if count > 1 and not (param.multiple or getattr(param, "is_flag", False)):
                # The values stay out of it: a URL can hold a password.
                say(f"Warning: {param.opts[0]} is given {count} times; the last is used.", "yellow")
        return super().parse_args(ctx, args)
