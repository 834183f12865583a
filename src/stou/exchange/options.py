"""The options of `stou import`."""

from pathlib import Path

from stou.options import (
    ALLOW_EMPTY,
    JUDGE,
    NAME,
    REQUIRED,
    RUN_FOLDER,
    CheckedOptions,
    GradingOptions,
    SelectionOptions,
    argument,
    option,
)


class ImportOptions(GradingOptions, CheckedOptions, SelectionOptions):
    FIRST = ("release", "model", "setting", "judge", "out")

    file: Path = argument("FILE", "JSON Lines, a reply on each line.")
    release: str = option(
        "SUITE", "The suite that the replies answer.", REQUIRED, flags=("--suite", "--release")
    )
    model: str = option("NAME", "What reports call the model.", REQUIRED)
    setting: str = option(
        "NAME", "How it was asked: text-text, audio-text or audio-audio.", REQUIRED
    )
    judge: str = JUDGE
    out: Path = RUN_FOLDER
    name: str | None = NAME
    allow_empty: bool = ALLOW_EMPTY
