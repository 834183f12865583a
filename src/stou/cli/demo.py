import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from stou import extras
from stou.cli import options as shared
from stou.cli.report import read_view
from stou.cli.results import Format, FormatOption, finish
from stou.files import write_file
from stou.terminal import TerminalListener, say, show

MODEL = "cascade/hf/openai/whisper-base+hf/HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
# A model this small rambles until it is stopped.
MAX_TOKENS = 64

_DOWNLOADS = """\
The demo evaluates a small model on a generated sample suite, on this machine and without a key.
It downloads these from huggingface.co, unless they are cached (1.8 GB in all):
  HuggingFaceTB/SmolVLM2-256M-Video-Instruct     1,030 MB  the model under test
  openai/whisper-base                              290 MB  hears the queries for it
  MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli     380 MB  the built-in judge
  rhasspy/piper-voices, en_US-ljspeech-medium       65 MB  speaks the queries"""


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
    extras.require("speech" if suite_only else "demo", "stou demo")
    from stou import api
    from stou.demo.suite import write_suite
    from stou.reports.html.page import render_page

    suite, run = out.expanduser() / "suite", out.expanduser() / "run"
    say("This downloads a 65 MB Piper voice, unless it is cached." if suite_only else _DOWNLOADS)
    with TerminalListener() as listener:
        write_suite(suite, listener)
    if suite_only:
        show(f"The sample suite is in {suite}")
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
        write_file(page, render_page([read_view(run, summary)]))
        say(f"\nThe report is in {page}; open it in a browser.")
