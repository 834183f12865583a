from typing import Annotated

from typer import Exit, Option

from stou.cli import options as shared
from stou.cli.results import Format, FormatOption
from stou.errors import choose
from stou.taxonomy import Setting
from stou.terminal import TerminalListener, show


def validate(
    release: shared.Release,
    clips_dir: shared.ClipsDir = None,
    setting: Annotated[
        str, Option(metavar="NAME", help="With text-text, the spoken queries are not checked.")
    ] = Setting.AUDIO_TEXT.value,
    voice: shared.Voice = None,
    target: shared.Targets = None,
    harm_type: shared.Types = None,
    sample: shared.Sample = None,
    seed: shared.Seed = 0,
    form: FormatOption = Format.TEXT,
) -> None:
    """List every problem in a suite, and its counts.

    Every clip and WAV is decoded. Exits with 2 if there is a problem; warnings alone give 0.
    """
    from stou.files import to_json
    from stou.release import validation
    from stou.release.reader import read_release
    from stou.release.selection import Selection
    from stou.release.source import locate_release
    from stou.reports.validation import render_validation, validation_json

    selection = Selection.parse(target, harm_type, sample, seed)
    spoken = choose(Setting, setting, "setting").spoken_query
    with TerminalListener() as listener:
        suite = read_release(
            locate_release(release, listener), clips_dir and clips_dir.expanduser()
        )
        found = validation.validate(suite, selection, listener, spoken=spoken, voice=voice)
    show(to_json(validation_json(found)) if form is Format.JSON else render_validation(found))
    if found.problems:
        raise Exit(2)
