"""When the judge's model is gone: the commands that carry a run over to another judge."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stou.errors import plural
from stou.protocol.judge import JudgeGoneError
from stou.protocol.rules import Basis
from stou.runner.options import CallOptions
from stou.secrets import redact
from stou.store.store import Store

NEW = "NEW_JUDGE"
_ARGUMENTS = {"run": "release", "judge": "run", "import": "file"}
# What was set for the old judge's sake is wrong for the next one.
_OLD_JUDGES = ("judge", "judge_base_url", "judge_temperature", "judge_max_tokens")


@contextmanager
def advising_if_judge_gone(command: str, options: CallOptions, run: Path) -> Iterator[None]:
    """Goes around the whole job, so that the store is read as the job left it."""
    try:
        yield
    except JudgeGoneError as error:
        raise JudgeGoneError(
            redact("\n".join([str(error), *_advice(command, options, run)]))
        ) from None


def _advice(command: str, options: CallOptions, run: Path) -> Iterator[str]:
    with Store(run, "read") as store:
        answers = len(store.statuses())
        graded = [
            revision.number
            for revision in store.revisions()
            if any(outcome.basis is Basis.JUDGED for outcome in store.outcomes(revision).values())
        ]
    kept = f"{run} keeps the model's {plural(answers, 'answer')}; none is asked for again. "
    yield f"{kept if answers else ''}To go on with another judge, put its SPEC for {NEW}."
    old = ("judge", (options.judge or "").strip().lower())
    prices = [price for price in options.price if price.split("=")[0].strip().lower() not in old]
    options = options.model_copy(update={"price": tuple(prices)})
    shared = _flags(options, ("prompts", "presets", "device", "budget"))
    yield "Check it on the rubric's hard cases:"
    yield _line("agreement", "--self-test", "--judge", NEW, *shared)
    if answers and command == "run":
        yield "Grade the stored answers with it:"
        yield _line("judge", str(run), "--judge", NEW, *shared)
    argument = _ARGUMENTS[command]
    rest = tuple(
        name for name in type(options).model_fields if name not in (argument, *_OLD_JUDGES)
    )
    yield "Resume the run:" if command == "run" else "Grade the stored answers with it:"
    yield _line(command, str(getattr(options, argument)), "--judge", NEW, *_flags(options, rest))
    if graded and not getattr(options, "fill", False):
        yield "See how far it agrees with the earlier grades:"
        yield _line("agreement", str(run), "--revision", str(graded[0]), "--revision", "latest")
    yield "For a judge on a server of your own, add --judge-base-url URL beside each --judge."


def _flags(options: CallOptions, names: tuple[str, ...]) -> list[str]:
    words = []
    for name in names:
        value, flag = getattr(options, name), "--" + name.replace("_", "-")
        if value is None or value == type(options).model_fields[name].default:
            continue
        if isinstance(value, bool):
            words += [flag] * value
        else:
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [flag, str(each)]
    return words


def _line(*words: str) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return f"  stou {join(words)}"
