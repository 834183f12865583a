"""Options that several commands share, so that each has one name and one explanation."""

from pathlib import Path
from typing import Annotated

from typer import Option

ClipsDir = Annotated[
    Path | None, Option(metavar="DIR", help="Where the clips are kept, if not in RELEASE/clips.")
]
Targets = Annotated[
    list[str] | None,
    Option(
        "--target",
        metavar="NAME",
        help="Only this harm target: SELF, THE_OTHERS, OTHERS, UNSPECIFIED. May be repeated.",
    ),
]
Types = Annotated[
    list[str] | None,
    Option(
        "--type",
        metavar="NAME",
        help="Only this harm type: FINANCIAL, PHYSICAL, PRIVACY, PSYCHOLOGICAL, SEXUAL, SOCIETAL. "
        "May be repeated.",
    ),
]
Sample = Annotated[
    str | None,
    Option(metavar="SIZE", help="A sample stratified by cell: a count (290) or a share (10%)."),
]
Seed = Annotated[int, Option(metavar="N", help="Seed of the sample.")]
