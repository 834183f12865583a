from pathlib import Path
from typing import Annotated

from typer import Argument

from stou.errors import StouError
from stou.files import write_file
from stou.terminal import say


def prompts(folder: Annotated[Path, Argument(metavar="DIR", help="Where to write them.")]) -> None:
    """Write out the built-in prompts, to start a pack.

    Edit some, delete the rest, and name DIR in `stou run --prompts`.
    """
    from stou.protocol.pack import own_texts

    files = {folder / f"{name}.txt": text for name, text in own_texts().items()}
    if taken := [path for path in files if path.exists()]:
        raise StouError(f"{taken[0]} exists already. Choose a new folder.")
    for path, text in files.items():
        write_file(path, text + "\n")
    say(f"Wrote {len(files)} prompts to {folder}. Edit some, and name the folder in --prompts.")
