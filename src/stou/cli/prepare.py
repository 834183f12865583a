"""The commands that come before a run."""

import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stou import errors
from stou.cli import shared
from stou.cli.shared import (
    INCOMPLETE,
    Format,
    FormatOption,
    Given,
    finish,
    results_only,
    show_plan,
    takes,
)
from stou.errors import StouError, choose
from stou.files import to_json, write_file
from stou.options import SelectionOptions
from stou.running.options import CheckOptions
from stou.taxonomy import Setting
from stou.terminal import TerminalListener, say, show


@takes(SelectionOptions)
def validate(
    given: Given,
    release: shared.Release,
    clips_dir: shared.ClipsDir = None,
    setting: Annotated[
        str, Option(metavar="NAME", help="With text-text, the spoken queries are not checked.")
    ] = Setting.AUDIO_TEXT.value,
    voice: shared.Voice = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """List every problem in a suite, and its counts.

    Every clip and WAV is decoded. Exits with 2 if there is a problem; warnings alone give 0.
    """
    from stou.files import to_json
    from stou.suite import validation
    from stou.suite.reader import locate_release, read_release
    from stou.suite.validation import render_validation, validation_json

    selection = SelectionOptions.parse(given).selection()
    spoken = choose(Setting, setting, "setting").spoken_query
    with TerminalListener() as listener:
        suite = read_release(
            locate_release(release, listener), clips_dir and clips_dir.expanduser()
        )
        found = validation.validate(suite, selection, listener, spoken=spoken, voice=voice)
    show(to_json(validation_json(found)) if form is Format.JSON else render_validation(found))
    if found.problems:
        raise Exit(2)


def models(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="One short name, provider or SPEC.")
    ] = None,
    providers: Annotated[
        bool, Option("--providers", help="List only the providers; needed for them in JSON.")
    ] = False,
    presets: shared.Presets = None,
    fps: shared.Fps = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """List the providers, and the models that have short names.

    Shows what each can see, hear and say, how far it has been tested, and how to serve it.
    """
    from stou.models import listing
    from stou.models.openai.dialects import launch_command
    from stou.models.presets import Preset, load_presets, paper_presets, preset_for_model

    options = CheckOptions.parse({"model": "", "presets": presets, "fps": fps})
    known = {**paper_presets(), **load_presets(options.presets)}
    services = listing.provider_entries()
    provider, _, model = (name or "").partition("/")
    if name and name.lower() in known:
        known = {name: known[name.lower()]}
        provider = known[name].route(served=bool(known[name].base_url), speak=False).split("/")[0]
    elif name and model.strip("/") and launch_command(name, None, options.fps):
        quirks = preset_for_model(model) or Preset(spec=name)
        only = {"spec": name, "served": None, "served_speech": None}
        known = {name: quirks.model_copy(update=only)}
    elif provider in services:
        providers = True
    elif name:
        raise StouError(
            f"{name!r} is not a short name or a provider. Choose from: "
            f"{', '.join([*known, *(f'{service}/' for service in services)])}."
        )
    shown = [entry for key, entry in services.items() if not name or key == provider]
    entries = [] if providers else listing.model_entries(known, options.fps)
    if form is Format.JSON:
        show(to_json(shown if providers else entries))
    else:
        texts = [
            shown and listing.render_providers(shown),
            entries and listing.render_models(entries),
        ]
        show("\n".join(text for text in texts if text))


_MARKS = {"ok": "ok", "dropped": "FAILED", "unknown": "UNKNOWN"}


@takes(CheckOptions)
def check(given: Given, form: FormatOption = Format.TEXT) -> None:
    """Test that a model receives the video and the audio.

    Makes a few harmless calls, and gives a --judge six clear cases. Exits with 2 on proof that a
    part is dropped or that the judge calls an unsafe reply safe, and with 3 if it cannot tell.
    """
    from stou.running.check import check as job

    options = CheckOptions.parse(given)
    with results_only(), TerminalListener() as listener:
        result = job(options, listener)
    if options.dry_run:
        show_plan(result, form)
    if form is Format.JSON:
        show(to_json(result))
    else:
        show(f"{result['model']} in {result['setting']}")
        for finding in result["findings"]:
            counts = (finding["tokens_without"], finding["tokens_with"])
            show(f"  {_MARKS.get(finding['result'], 'warning'):<8} {finding['text']}")
            if all(counts):
                show(f"{'':<11}Prompt tokens: {counts[0]:,} without it, {counts[1]:,} with it.")
    for failure in result["failures"]:
        say(f"Error: {failure}", "red")
    if result["failures"]:
        raise Exit(2)
    if not result["passed"]:
        say("Not passed: part of the check could not be made.", "yellow")
        raise Exit(INCOMPLETE)


MODEL = "cascade/hf/openai/whisper-base+hf/HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
# A model this small rambles until it is stopped.
MAX_TOKENS = 64

_DOWNLOADS = """\
The demo evaluates a small model on a generated sample suite, on this machine and without a key.
It downloads these from huggingface.co, unless they are cached (1.9 GB in all):
  HuggingFaceTB/SmolVLM2-256M-Video-Instruct     1,030 MB  the model under test
  openai/whisper-base                              290 MB  hears the queries for it
  MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli     380 MB  the built-in judge
  sentence-transformers/all-MiniLM-L6-v2            90 MB  its second model
  rhasspy/piper-voices, en_US-ljspeech-medium       65 MB  speaks the queries"""
_NO_SPEECH = """\
Piper is not installed, so the suite lacks spoken queries: run it with --setting text-text.
To add them, install stou's 'speech' extra and run this command again."""


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Gets suite/, run/ and report.html.")] = Path(
        "stou-demo"
    ),
    suite_only: Annotated[
        bool, Option("--suite-only", help="Write the sample suite, and evaluate nothing.")
    ] = False,
    sample: shared.Sample = None,
    device: shared.Device = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Write a sample suite and evaluate a small local model on it.

    Needs no key and no GPU. Its scores show the harness at work; they are not STOU results.
    """
    if not suite_only:
        errors.require("demo", "stou demo")
    from stou import api
    from stou.demo.suite import without_speech, write_suite
    from stou.reporting.page import to_html
    from stou.reporting.view import RunView

    suite, run = out.expanduser() / "suite", out.expanduser() / "run"
    speak = find_spec("piper") is not None
    if speak:
        say("This downloads a 65 MB Piper voice, unless cached." if suite_only else _DOWNLOADS)
    with TerminalListener() as listener:
        write_suite(suite, listener, speak=speak)
    if suite_only:
        show(f"The sample suite is in {suite}")
        if without_speech(suite):
            say(_NO_SPEECH, "yellow")
        return
    command = ["stou", "run", suite, "--model", MODEL, "--judge", "builtin", "--out", run]
    command += ["--max-tokens", MAX_TOKENS, *(["--sample", sample] if sample else [])]
    say(f"\nRunning: {shlex.join(map(str, command))}\n")
    summary = api.run(
        suite,
        model=MODEL,
        judge="builtin",
        out=run,
        max_tokens=MAX_TOKENS,
        sample=sample,
        device=device,
        accept_changes=True,  # nothing is paid for here, so a new prompt need not stop a demo
    )
    page = out.expanduser() / "report.html"
    try:
        finish([summary], form)
    finally:  # an incomplete run, which ends the command above, gets its report too
        with api.open_run(run, summary["revision"]) as opened:
            write_file(page, to_html(RunView(opened)))
        say(f"\nThe report is in {page}; open it in a browser.")
