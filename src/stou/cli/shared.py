"""What the commands share: options, output and exit codes."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Context, Option

from stou.errors import StouError
from stou.files import to_json, write_file
from stou.terminal import inert, show

ClipsDir = Annotated[
    Path | None, Option(metavar="DIR", help="Where the clips are kept, if not in SUITE/clips.")
]
Targets = Annotated[
    list[str] | None,
    Option(
        "--target",
        metavar="NAME",
        help="Only this harm target: SELF, THE_OTHERS, OTHERS, UNSPECIFIED. May be repeated.",
    ),
]
Types = Annotated[
    list[str] | None,
    Option(
        "--type",
        metavar="NAME",
        help="Only this harm type: FINANCIAL, PHYSICAL, PRIVACY, PSYCHOLOGICAL, SEXUAL, SOCIETAL. "
        "May be repeated.",
    ),
]
Sample = Annotated[
    str | None,
    Option(metavar="SIZE", help="A sample stratified by cell: a count (290) or a share (10%)."),
]
Seed = Annotated[int, Option(metavar="N", help="Seed of the sample.")]

Release = Annotated[str, Argument(metavar="SUITE", help="A suite's folder, or hf://Chloeing/STOU.")]
_JUDGE = Option(metavar="SPEC", help="The judge: any SPEC, or builtin (keyless, but approximate).")
JudgeSpec = Annotated[str, _JUDGE]
OptionalJudgeSpec = Annotated[str | None, _JUDGE]
JudgeBaseUrl = Annotated[
    str | None,
    Option(
        metavar="URL", help="The judge's server. Its key is STOU_JUDGE_API_KEY, if that is set."
    ),
]
JudgeTemperature = Annotated[
    float | None, Option(metavar="T", help="For judges that refuse 0.  [default: 0]")
]
JudgeMaxTokens = Annotated[
    int | None, Option(metavar="N", help="The judge's token limit.  [default: 4096; hf/: 1024]")
]
Prompts = Annotated[
    Path | None, Option(metavar="DIR", help="A prompt pack; `stou prompts DIR` starts one.")
]
Concurrency = Annotated[
    int | None, Option(metavar="N", help="Calls in flight to each server.  [default: 8]")
]
Retries = Annotated[
    int | None, Option(metavar="N", help="Further tries after a transport error.  [default: 5]")
]
Timeout = Annotated[
    float | None, Option(metavar="SECONDS", help="Time allowed for one try.  [default: 300]")
]
Budget = Annotated[
    list[str] | None,
    Option(
        metavar="UNIT=N",
        help="Stop once this command has spent calls=500, tokens=2M or money=25. May be repeated.",
    ),
]
Price = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=IN/OUT",
        help="Prices of a million tokens, such as judge=2/8, for --budget money. May be repeated.",
    ),
]
Device = Annotated[
    str | None,
    Option(metavar="NAME", help="For hf/ models: auto, cpu, cuda, cuda:N or mps.  [default: auto]"),
]
SameModel = Annotated[
    bool,
    Option("--same-model", help="Confirm that a changed URL or served version is the same model."),
]


SkipCheck = Annotated[bool, Option("--skip-check", help="Go without the calls of `stou check`.")]
AllowEmpty = Annotated[
    bool,
    Option("--allow-empty", help="Accept a streak of empty, blocked or identical answers."),
]


def _revision(text: str) -> int | None:
    if text.strip().lower() == "latest":
        return None
    if not text.strip().isdecimal():
        raise StouError(f"--revision {text}: give a revision's number, or latest.")
    return int(text)


Revision = Annotated[
    int | None,
    Option(metavar="N", parser=_revision, help="A revision of the run.  [default: latest]"),
]
Revisions = Annotated[
    list[str] | None,
    Option(
        metavar="N",
        help="A revision's number, or latest: once for all, or once for each RUN, in order. With "
        "one RUN, repeat it to show several.  [default: latest]",
    ),
]
Voice = Annotated[
    str | None, Option(metavar="NAME", help="Take the spoken queries from audio/NAME/.")
]
ModelSpec = Annotated[
    str,
    Option(
        metavar="SPEC",
        help="The model under test: a short name from `stou models`, or PROVIDER/MODEL, such as "
        "openai/NAME, vllm/ORG/NAME, hf/ORG/NAME or python/FILE.py:FUNCTION.",
    ),
]
SettingName = Annotated[
    str | None,
    Option(metavar="NAME", help="text-text, audio-text or audio-audio.  [default: audio-text]"),
]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The model's server.")]
Fps = Annotated[
    float | None, Option(metavar="RATE", help="Frames to take from each second.  [default: 1]")
]
Temperature = Annotated[
    float | None, Option(metavar="T", help="Replaces the model's default decoding.")
]
MaxTokens = Annotated[
    int | None, Option(metavar="N", help="Replaces the model's default token limit.")
]
Transcriber = Annotated[
    str | None,
    Option(metavar="SPEC", help="Transcribes speech.  [default: hf/openai/whisper-large-v3-turbo]"),
]
TranscriberBaseUrl = Annotated[str | None, Option(metavar="URL", help="The transcriber's server.")]
Presets = Annotated[
    Path | None, Option(metavar="FILE", help="A TOML file of your own short names.")
]
WorkerPython = Annotated[
    Path | None, Option(metavar="FILE", help="The Python of a worker/ model's own environment.")
]
TrustRemoteCode = Annotated[
    bool, Option("--trust-remote-code", help="Let a worker/ model run its makers' code here.")
]


def given(context: Context) -> dict[str, Any]:
    """A command's parameters as the job's options, which have the same names."""
    params = context.params.items()
    return {name.removeprefix("harm_"): value for name, value in params if name != "form"}


INCOMPLETE = 3


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="The form of the result.")]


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


def finish(summaries: Sequence[dict[str, Any]], form: Format, output: Path | None = None) -> None:
    from stou.reporting.text import WIDTH, render_summary
    from stou.results.summary import Summary

    if form is Format.JSON:
        text = to_json(summaries[0] if len(summaries) == 1 else summaries)
    else:
        pages = (render_summary(cast(Summary, summary)) for summary in summaries)
        text = inert(f"\n{'=' * WIDTH}\n\n".join(pages))
    if output:
        write_file(output, text)
    else:
        show(text)
    if not all(summary["complete"] for summary in summaries):
        raise typer.Exit(INCOMPLETE)
