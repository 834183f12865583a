from pathlib import Path
from typing import Annotated

from typer import Context, Option

from stou.cli import options as shared
from stou.cli.results import Format, FormatOption, finish, results_only
from stou.files import to_json
from stou.terminal import show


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
    from stou.reports.dry_run import render_dry_run

    with results_only():
        result = api.run(**shared.given(context))
    if dry_run:
        show(to_json(result) if form is Format.JSON else render_dry_run(result))
    else:
        finish([result], form)
