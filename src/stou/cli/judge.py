from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from stou.cli import options as shared
from stou.cli.results import Format, FormatOption, finish, results_only


def judge(
    context: Context,
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")],
    judge: shared.JudgeSpec,
    judge_base_url: shared.JudgeBaseUrl = None,
    fill: Annotated[
        bool, Option("--fill", help="Grade only what the run's own judge left ungraded.")
    ] = False,
    revision: shared.Revision = None,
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
    same_model: shared.SameModel = False,
    form: FormatOption = Format.TEXT,
) -> None:
    """Grade a run's stored replies with another judge.

    The model under test is not called, and the earlier grades are kept.
    """
    from stou import api

    with results_only():
        summary = api.judge(**shared.given(context))
    finish([summary], form)
