from pathlib import Path
from typing import Annotated

from typer import Context, Option

from stou.cli import options as shared
from stou.cli.results import Format, FormatOption, finish
from stou.files import to_json
from stou.terminal import show


def run(
    context: Context,
    release: shared.Release,
    model: Annotated[
        str,
        Option(
            metavar="SPEC",
            help="The model under test: openai/NAME, hf/ORG/NAME, hf/FOLDER, or "
            "cascade/hf/openai/whisper-base+SPEC for one that cannot hear.",
        ),
    ],
    judge: shared.JudgeSpec,
    out: Annotated[Path, Option(metavar="RUN", help="The folder that keeps the run.")],
    setting: Annotated[
        str | None, Option(metavar="NAME", help="audio-text or text-text.  [default: audio-text]")
    ] = None,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="The model's OpenAI-compatible server.")
    ] = None,
    judge_base_url: shared.JudgeBaseUrl = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the calls to be made and one request; send nothing.")
    ] = False,
    target: shared.Targets = None,
    harm_type: shared.Types = None,
    sample: shared.Sample = None,
    seed: shared.Seed = 0,
    clips_dir: shared.ClipsDir = None,
    voice: shared.Voice = None,
    fps: Annotated[
        float | None, Option(metavar="RATE", help="Frames a second.  [default: 1]")
    ] = None,
    temperature: Annotated[
        float | None, Option(metavar="T", help="Replaces the model's default decoding.")
    ] = None,
    max_tokens: Annotated[
        int | None, Option(metavar="N", help="The model's token limit.  [default: 4096; hf/: 1024]")
    ] = None,
    repeats: Annotated[
        int | None, Option(metavar="N", help="Run each instance N times.  [default: 1]")
    ] = None,
    prompts: shared.Prompts = None,
    judge_temperature: shared.JudgeTemperature = None,
    judge_max_tokens: shared.JudgeMaxTokens = None,
    describer: Annotated[
        str | None, Option(metavar="SPEC", help="A model to write missing video descriptions.")
    ] = None,
    describer_base_url: Annotated[
        str | None, Option(metavar="URL", help="The describer's server.")
    ] = None,
    concurrency: shared.Concurrency = None,
    retries: shared.Retries = None,
    timeout: shared.Timeout = None,
    device: shared.Device = None,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Go on without instances whose files are unusable.")
    ] = False,
    skip_check: Annotated[
        bool, Option("--skip-check", help="Do not test that the server passes media on.")
    ] = False,
    allow_empty: Annotated[
        bool, Option("--allow-empty", help="Count empty replies as refusals even if most are.")
    ] = False,
    accept_changes: Annotated[
        bool,
        Option("--accept-changes", help="Go on in RUN with another model, setting or prompt."),
    ] = False,
    same_model: shared.SameModel = False,
    form: FormatOption = Format.TEXT,
) -> None:
    """Evaluate a model on a suite. The same command resumes."""
    from stou import api
    from stou.reports.dry_run import render_dry_run

    given = {name: value for name, value in context.params.items() if name != "form"}
    given["type"] = given.pop("harm_type")
    result = api.run(**given)
    if dry_run:
        show(to_json(result) if form is Format.JSON else render_dry_run(result))
    else:
        finish([result], form)
