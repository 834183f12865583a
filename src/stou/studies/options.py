"""The options of `stou study`. Those of its runs are keys in the file."""

from pathlib import Path

from stou.options import OUTPUT, Options, Texts, argument, option, switch


class StudyOptions(Options):
    FIRST = ("dry_run", "budget")

    file: Path = argument("FILE", "A TOML file that names the suite, the judge and the models.")
    dry_run: bool = switch("Count the calls, and make none.")
    budget: Texts = option(
        "UNIT=N", "In place of the file's: calls=500, tokens=2M or money=25 for all cells.", ()
    )
    examples: bool = switch("Put the replies on which two runs disagree on the page.", OUTPUT)
