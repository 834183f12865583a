"""What the commands share: options, output and exit codes."""

import sys
from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar, cast, get_args

import typer
from typer import Argument, Option

from stou.errors import StouError
from stou.files import to_json, write_file
from stou.options import OUTPUT, REQUIRED, Options, Texts, flag_of, read_revision
from stou.running.options import RunOptions
from stou.terminal import inert, show

_Command = TypeVar("_Command", bound=Callable[..., None])
Given = dict[str, Any]
"""The options that were typed, by name."""


def parameter(options: type[Options], name: str) -> Any:
    """A declared option, as Typer takes it."""
    kind, declared = options.declared()[name]
    text, default = declared.help + " May be repeated." * (kind == Texts), declared.default
    if declared.flags == ("",):
        return Argument(metavar=declared.metavar, help=text)
    if default not in (None, REQUIRED, ()) and default is not False:
        text += f"  [default: {default:{'g' if isinstance(default, float) else ''}}]"
    heading = "" if name in options.FIRST else declared.heading
    flags = declared.flags or [flag_of(name)]
    # Typer keeps this on each parameter, and `help.py` groups by it.
    return Option(*flags, metavar=declared.metavar or None, help=text, rich_help_panel=heading)


def takes(options: type[Options], optional: Container[str] = ()) -> Callable[[_Command], _Command]:
    """Gives a command a flag for each option, and passes the typed ones as its first argument."""
    declared = options.declared()
    generated = []
    for name in dict.fromkeys([*options.FIRST, *declared]):
        kind, option = declared[name]
        first = next(iter(get_args(kind)), kind)
        typed = list[str] if kind == Texts else str if option.read else first
        default = REQUIRED if option.default is REQUIRED and name not in optional else None
        annotation = Annotated[typed | None, parameter(options, name)]  # type: ignore[valid-type]
        generated.append(
            Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def invoke(**values: Any) -> None:
            typed = {name: values.pop(name) for name in declared}
            command({name: v for name, v in typed.items() if v not in (None, [])}, **values)

        _, *own = (p.replace(kind=p.KEYWORD_ONLY) for p in signature(command).parameters.values())
        invoke.__signature__ = Signature([*generated, *own])  # type: ignore[attr-defined]
        invoke.__annotations__ = {p.name: p.annotation for p in (*generated, *own)}
        return cast(_Command, invoke)

    return decorate


# For the commands that call no model, and take only a few of a run's options.
Release = Annotated[str, parameter(RunOptions, "release")]
ClipsDir = Annotated[Path | None, parameter(RunOptions, "clips_dir")]
Sample = Annotated[str | None, parameter(RunOptions, "sample")]
Voice = Annotated[str | None, parameter(RunOptions, "voice")]
Device = Annotated[str | None, parameter(RunOptions, "device")]
Fps = Annotated[float | None, parameter(RunOptions, "fps")]
Presets = Annotated[Path | None, parameter(RunOptions, "presets")]
Revision = Annotated[
    int | None,
    Option(metavar="N", parser=read_revision, help="A revision of the run.  [default: latest]"),
]
Revisions = Annotated[
    list[str] | None,
    Option(
        metavar="N",
        help="A revision's number, or latest: once for all, or once for each RUN, in order. With "
        "one RUN, repeat it to show several.  [default: latest]",
    ),
]
Runs = Annotated[
    list[Path], Argument(metavar="RUN", help="Runs' folders or grades files, or a study's folder.")
]
GroupBy = Annotated[
    list[str] | None,
    Option(
        metavar="FIELD",
        help="Add a group for each value of this field of the suite's records, such as language. "
        "May be repeated.",
    ),
]
Output = Annotated[
    Path | None, Option(metavar="FILE", help="Write here instead of to standard output.")
]
Tau = Annotated[int, Option(metavar="N", help="The harm score that counts as understood.")]
Interval = Annotated[
    str,
    Option(metavar="NAME", help="clustered (by clip), or bootstrap (the paper's, by instance)."),
]
Seed = Annotated[int, Option(metavar="N", help="Seed of the resampling.")]


INCOMPLETE, MISSED = 3, 4


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[
    Format, Option("--format", help="The form of the result.", rich_help_panel=OUTPUT)
]


def checked_output(output: Path) -> Path:
    from stou.store.database import belongs_to_a_run

    output = output.expanduser()
    if belongs_to_a_run(output):
        raise StouError(f"--output {output} is one of a run's own files. Choose another name.")
    if output.exists() and not output.is_file():
        raise StouError(f"--output {output} is a folder or a device. Name a file.")
    return output.resolve() if output.is_symlink() else output


def results_only() -> AbstractContextManager[object]:
    """What a user's function or a library prints must not end up in a script's JSON."""
    return redirect_stdout(sys.stderr)


def finish(
    summaries: Sequence[dict[str, Any]], form: Format, output: Path | None = None, price: Texts = ()
) -> None:
    from stou.reporting.text import WIDTH, render_summary
    from stou.results.summary import Summary

    if form is Format.JSON:
        text = to_json(summaries[0] if len(summaries) == 1 else summaries)
    else:
        pages = (render_summary(cast(Summary, summary), price) for summary in summaries)
        text = inert(f"\n{'=' * WIDTH}\n\n".join(pages))
    put(text, output)
    if not all(summary["complete"] for summary in summaries):
        raise typer.Exit(INCOMPLETE)


def show_plan(plan: dict[str, Any], form: Format) -> NoReturn:
    """Ends a dry run."""
    from stou.running.dry_run import render_dry_run

    show(to_json(plan) if form is Format.JSON else render_dry_run(plan))
    raise typer.Exit


def put(text: str, output: Path | None) -> None:
    if output:
        write_file(output, text)
    else:
        show(text)


def needs(flag: str, present: bool, **dependants: object) -> None:
    for name, value in dependants.items():
        if value and not present:
            raise StouError(f"--{name.replace('_', '-')} has no effect without {flag}. Add that.")
