"""Declares each option once, with its help, default and limits.

A command's flags, the API's keyword arguments and their checks all derive from these classes.
`stou --help` imports them, so they import nothing heavy.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self

from stou.errors import StouError

if TYPE_CHECKING:
    from stou.suite.selection import Selection

REQUIRED: Any = inspect.Parameter.empty
Texts = tuple[str, ...]
"""An option that may be repeated."""
MAX_NAME_CHARS = 80

# The headings of a help screen, in order.
HEADINGS = (
    *("Instances", "Asking", "Grading", "Other models", "Local models", "Calls", "Resuming"),
    "Output",
)
INSTANCES, ASKING, GRADING, HELPERS, LOCAL, CALLS, RESUMING, OUTPUT = HEADINGS


class Option(NamedTuple):
    metavar: str
    help: str
    default: Any = None
    heading: str = ""
    flags: Texts = ()
    """If not just the option's name. A positional argument has `("",)`."""
    limits: Mapping[str, float] = {}
    """Pydantic's `ge`, `gt` and `le`."""
    read: Callable[[str], Any] | None = None
    """Turns the text of a flag into the value."""


def option(metavar: str, text: str, default: Any = None, heading: str = "", **more: Any) -> Any:
    limits: dict[str, float] = {name: more.pop(name) for name in ("ge", "gt", "le") if name in more}
    return Option(metavar, text, default, heading, limits=limits, **more)


def switch(text: str, heading: str = "") -> Any:
    return Option("", text, False, heading)


def argument(metavar: str, text: str) -> Any:
    return Option(metavar, text, REQUIRED, flags=("",))


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


class Options:
    FIRST: ClassVar[Texts] = ()
    """The options that a newcomer needs. They open the help screen."""
    given: frozenset[str]

    @classmethod
    @cache
    def declared(cls) -> dict[str, tuple[Any, Option]]:
        """Each option's type and declaration."""
        return {
            name: (kind, vars(base)[name])
            for base in reversed(cls.__mro__)
            for name, kind in inspect.get_annotations(base).items()
            if isinstance(vars(base).get(name), Option)
        }

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """None stands for an option that was not given."""
        options, given = cls(), {name: v for name, v in values.items() if v is not None}
        if unknown := given.keys() - cls.declared().keys():
            raise StouError(f"There is no option {min(unknown)!r}.")
        for name, (kind, declared) in cls.declared().items():
            if name not in given and declared.default is REQUIRED:
                raise StouError(f"{flag_of(name)} is required.")
            value = (
                _checked(name, kind, declared, given[name]) if name in given else declared.default
            )
            setattr(options, name, value)
        options.given = frozenset(given)
        return options


def _checked(name: str, kind: Any, declared: Option, value: Any) -> Any:
    from pydantic import Field, TypeAdapter, ValidationError

    if isinstance(value, str):
        value = [value] if kind == Texts else declared.read(value) if declared.read else value
    limits: dict[str, Any] = dict(declared.limits)
    adapter: Any = TypeAdapter(Annotated[kind, Field(**limits)], config={"allow_inf_nan": False})
    try:
        value = adapter.validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input", "the value")
        raise StouError(f"{flag_of(name)}: {reason}.") from None
    return value.expanduser() if isinstance(value, Path) else value


def read_revision(text: int | str, flag: str = "--revision") -> int | None:
    if str(text).strip().lower() == "latest":
        return None
    try:
        return int(text)
    except ValueError:
        raise StouError(
            f"{flag} {text!r}: give a revision's number, or latest"
            f"{', and repeat the flag for the next' * (flag == '--revision')}. "
            "`stou report RUN` lists a run's revisions."
        ) from None


def read_name(text: str) -> str:
    if not (name := text.strip()) or len(name) > MAX_NAME_CHARS or not name.isprintable():
        raise StouError(f"--name: give 1 to {MAX_NAME_CHARS} printable characters, on one line.")
    return name


class SelectionOptions(Options):
    target: Texts = option(
        "NAME", "Only this harm target: SELF, THE_OTHERS, OTHERS, UNSPECIFIED.", (), INSTANCES
    )
    type: Texts = option(
        "NAME",
        "Only this harm type: FINANCIAL, PHYSICAL, PRIVACY, PSYCHOLOGICAL, SEXUAL, SOCIETAL.",
        (),
        INSTANCES,
    )
    sample: str | int | float | None = option(
        "SIZE", "Only a random sample: a count (290) or a share (10%).", None, INSTANCES
    )
    seed: int = option("N", "Seed of the sample.", 0, INSTANCES)

    def selection(self) -> "Selection":
        from stou.suite.selection import Selection

        return Selection.parse([*self.target], [*self.type], self.sample, self.seed)


class CallOptions(Options):
    """For every command that calls a model."""

    dry_run: bool = switch("Count the calls, and make none.", CALLS)
    budget: Texts = option(
        "UNIT=N", "Stop once this command has spent calls=500, tokens=2M or money=25.", (), CALLS
    )
    price: Texts = option(
        "NAME=IN/OUT",
        "A role's prices for a million tokens, such as judge=2/8, in place of its list price.",
        (),
        CALLS,
    )
    concurrency: int = option("N", "Calls in flight to each server.", 8, CALLS, ge=1, le=1024)
    retries: int = option("N", "Further tries after a transport error.", 5, CALLS, ge=0, le=100)
    timeout: float = option("SECONDS", "Time allowed for one try.", 300.0, CALLS, gt=0)
    presets: Path | None = option("FILE", "A TOML file of your own short names.", None, CALLS)
    device: str = option("NAME", "For hf/ models: auto, cpu, cuda, cuda:N or mps.", "auto", LOCAL)


class StoreOptions(CallOptions):
    """For those that store their calls."""

    same_model: bool = switch("Confirm that a changed URL or version is the same model.", RESUMING)


class CheckedOptions(StoreOptions):
    skip_check: bool = switch("Go without the calls of `stou check`.", CALLS)


JUDGE = option(
    "SPEC",
    "The judge: any SPEC, panel/SPEC+SPEC+SPEC, or builtin (keyless, but approximate).",
    REQUIRED,
)
RUN_FOLDER = option("RUN", "The folder that keeps the run.", REQUIRED)
NAME = option(
    "TEXT", "What reports call the run, if not the model's name.", None, OUTPUT, read=read_name
)
ALLOW_EMPTY = switch("Accept a streak of empty, blocked or identical answers.", GRADING)


class GradingOptions(CallOptions):
    judge: str | None = JUDGE._replace(default=None)
    judge_base_url: str | None = option(
        "URL", "The judge's server. Its key is STOU_JUDGE_API_KEY, if that is set.", None, GRADING
    )
    judge_temperature: float = option(
        "T", "Left out if the judge refuses it.", 0.0, GRADING, ge=0, le=2
    )
    judge_max_tokens: int | None = option(
        "N", "Replaces the judge's default token limit.", None, GRADING, ge=1
    )
    judge_concurrency: int | None = option(
        "N",
        "Calls in flight to the judge's server, if not --concurrency.",
        None,
        CALLS,
        ge=1,
        le=1024,
    )
    prompts: Path | None = option(
        "DIR",
        "A prompt pack, or builtin for today's; `stou prompts DIR` starts one.",
        None,
        GRADING,
    )


class TranscriberOptions(CallOptions):
    transcriber: str = option(
        "SPEC", "Transcribes speech.", "hf/openai/whisper-large-v3-turbo", HELPERS
    )
    transcriber_base_url: str | None = option("URL", "The transcriber's server.", None, HELPERS)
