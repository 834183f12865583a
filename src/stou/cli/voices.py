from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from stou.cli import options as shared
from stou.cli.results import INCOMPLETE, Format, FormatOption
from stou.files import to_json
from stou.terminal import TerminalListener, show


def voices(
    context: Context,
    release: Annotated[str, Argument(metavar="SUITE", help="A suite's folder.")],
    voice: Annotated[str, Option(metavar="NAME", help="The voice's folder: audio/NAME/.")],
    engine: Annotated[
        str | None,
        Option(
            metavar="SPEC", help="piper/VOICE, such as piper/en_US-john-medium, or openai/MODEL."
        ),
    ] = None,
    base_url: Annotated[
        str | None,
        Option("--engine-base-url", "--base-url", metavar="URL", help="The engine's server."),
    ] = None,
    speaker: Annotated[
        str | None,
        Option(metavar="NAME", help="The server's name for the voice.  [default: --voice]"),
    ] = None,
    import_dir: Annotated[
        Path | None,
        Option("--from", metavar="DIR", help="Import DIR/TARGET/TYPE/ID.wav, or DIR/ID.wav."),
    ] = None,
    child: Annotated[
        bool, Option("--child", help="Declare a child's voice: never used for SEXUAL instances.")
    ] = False,
    target: shared.Targets = None,
    harm_type: shared.Types = None,
    sample: shared.Sample = None,
    seed: shared.Seed = 0,
    transcriber: shared.Transcriber = None,
    transcriber_base_url: shared.TranscriberBaseUrl = None,
    skip_check: Annotated[bool, Option("--skip-check", help="Do not transcribe the WAVs.")] = False,
    concurrency: shared.Concurrency = None,
    retries: shared.Retries = None,
    timeout: shared.Timeout = None,
    device: shared.Device = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Speak a suite's queries in another voice.

    Whisper then checks that they can be understood; without --engine or --from, that is all that
    happens. The same command resumes. Exits with 3 if some queries failed.
    """
    from stou.reports.voices import render_voice
    from stou.runner.options import VoiceOptions
    from stou.runner.voice_job import make_voice

    with TerminalListener() as listener:
        result = make_voice(VoiceOptions.parse(shared.given(context)), listener)
    show(to_json(result) if form is Format.JSON else render_voice(result))
    if result["failures"]:
        raise Exit(INCOMPLETE)
