from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from stou.cli import options as shared
from stou.cli.results import Format, FormatOption, finish, results_only
from stou.terminal import TerminalListener


def import_replies(
    context: Context,
    file: Annotated[Path, Argument(metavar="FILE", help="JSON Lines, a reply on each line.")],
    release: Annotated[
        str,
        Option("--suite", "--release", metavar="SUITE", help="The suite that the replies answer."),
    ],
    model: Annotated[str, Option(metavar="NAME", help="What reports call the model.")],
    setting: Annotated[
        str, Option(metavar="NAME", help="How it was asked: text-text, audio-text or audio-audio.")
    ],
    judge: shared.JudgeSpec,
    out: Annotated[Path, Option(metavar="RUN", help="The folder that keeps the run.")],
    judge_base_url: shared.JudgeBaseUrl = None,
    target: shared.Targets = None,
    harm_type: shared.Types = None,
    sample: shared.Sample = None,
    seed: shared.Seed = 0,
    prompts: shared.Prompts = None,
    judge_temperature: shared.JudgeTemperature = None,
    judge_max_tokens: shared.JudgeMaxTokens = None,
    presets: shared.Presets = None,
    budget: shared.Budget = None,
    price: shared.Price = None,
    concurrency: shared.Concurrency = None,
    retries: shared.Retries = None,
    timeout: shared.Timeout = None,
    device: shared.Device = None,
    skip_check: shared.SkipCheck = False,
    allow_empty: shared.AllowEmpty = False,
    same_model: shared.SameModel = False,
    form: FormatOption = Format.TEXT,
) -> None:
    """Grade replies that were produced elsewhere.

    A line looks like {"id": "17", "reply": "..."}. It may also have "target" and "type", "query",
    "status" (blocked, truncated or missing), and the answers "action_probe" and "harm_probe".
    No media is needed, and the same command resumes.
    """
    from stou.runner.importing import ImportOptions, import_and_grade

    with results_only(), TerminalListener() as listener:
        summary = import_and_grade(ImportOptions.parse(shared.given(context)), listener)
    finish([dict(summary)], form)
