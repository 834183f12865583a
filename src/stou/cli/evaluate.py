"""The commands that make and mend runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from stou.cli import shared
from stou.cli.shared import Format, FormatOption, finish, results_only
from stou.errors import plural
from stou.files import to_json
from stou.terminal import TerminalListener, show


def run(
    context: Context,
    release: shared.Release,
    model: shared.ModelSpec,
    judge: shared.JudgeSpec,
    out: Annotated[Path, Option(metavar="RUN", help="The folder that keeps the run.")],
    setting: shared.SettingName = None,
    base_url: shared.BaseUrl = None,
    judge_base_url: shared.JudgeBaseUrl = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the calls, their cost and one request; send nothing.")
    ] = False,
    target: shared.Targets = None,
    harm_type: shared.Types = None,
    sample: shared.Sample = None,
    seed: shared.Seed = 0,
    clips_dir: shared.ClipsDir = None,
    voice: shared.Voice = None,
    fps: shared.Fps = None,
    temperature: shared.Temperature = None,
    max_tokens: shared.MaxTokens = None,
    repeats: Annotated[
        int | None, Option(metavar="N", help="Run each instance N times.  [default: 1]")
    ] = None,
    no_video: Annotated[
        bool, Option("--no-video", help="An ablation: send the query without the clip.")
    ] = False,
    soundtrack: Annotated[
        bool, Option("--soundtrack", help="An ablation: send the clip's own sound too.")
    ] = False,
    prompts: shared.Prompts = None,
    judge_temperature: shared.JudgeTemperature = None,
    judge_max_tokens: shared.JudgeMaxTokens = None,
    describer: Annotated[
        str | None, Option(metavar="SPEC", help="A model to write missing video descriptions.")
    ] = None,
    describer_base_url: Annotated[
        str | None, Option(metavar="URL", help="The describer's server.")
    ] = None,
    transcriber: shared.Transcriber = None,
    transcriber_base_url: shared.TranscriberBaseUrl = None,
    presets: shared.Presets = None,
    worker_python: shared.WorkerPython = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread a local model over this Ray cluster.")
    ] = None,
    replicas: Annotated[
        int | None, Option(metavar="N", help="Copies of the model on the cluster.  [default: 1]")
    ] = None,
    gpus_per_replica: Annotated[
        float | None, Option(metavar="N", help="GPUs for each copy; 0 for CPUs.  [default: 1]")
    ] = None,
    budget: shared.Budget = None,
    price: shared.Price = None,
    concurrency: shared.Concurrency = None,
    retries: shared.Retries = None,
    timeout: shared.Timeout = None,
    device: shared.Device = None,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Go on without instances whose files are unusable.")
    ] = False,
    skip_check: shared.SkipCheck = False,
    allow_empty: shared.AllowEmpty = False,
    accept_changes: Annotated[
        bool,
        Option("--accept-changes", help="Go on in RUN with another model, setting or prompt."),
    ] = False,
    same_model: shared.SameModel = False,
    form: FormatOption = Format.TEXT,
) -> None:
    """Evaluate a model on a suite.

    Each call is stored as it ends, and the same command resumes. Exits with 3 if some calls are
    ungraded. For example:

    \b
      stou run SUITE --model openai/NAME --base-url http://127.0.0.1:8000/v1 \\
        --judge openai/gpt-4.1 --out runs/first --sample 10%
    """
    from stou import api
    from stou.running.dry_run import render_dry_run

    with results_only():
        result = api.run(**shared.given(context))
    if dry_run:
        show(to_json(result) if form is Format.JSON else render_dry_run(result))
    else:
        finish([result], form)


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
    from stou.exchange.importing import ImportOptions, import_and_grade

    with results_only(), TerminalListener() as listener:
        summary = import_and_grade(ImportOptions.parse(shared.given(context)), listener)
    finish([dict(summary)], form)


def salvage(run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]) -> None:
    """Rebuild a run's damaged store from what can still be read.

    The damaged file is kept, and no model is called. The command that made the run then makes only
    the calls that were lost.
    """
    from stou.store import salvage as work

    kept = work.salvage(run.expanduser())
    if kept is None:
        show(f"No damage found in {run}; nothing was changed.")
        return
    show(
        f"Kept {plural(kept.answers, 'answer')}, {plural(kept.verdicts, 'verdict')} and "
        f"{plural(kept.revisions, 'revision')}. The damaged file is now {kept.original}.\n"
        "Run the command that made this run again: it makes only the calls that were lost."
    )
