"""Makes a folder hold an export's files, and harms none that the build did not write."""

import hashlib
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from stou.build.ledger import Ledger
from stou.errors import StouError, bullets
from stou.files import replacing
from stou.release.schema import GOLD_FILE, RECORDS_FILE


def mirror(root: Path, files: Mapping[str, Path], ledger: Ledger) -> None:
    """`files` gives the source of each path in `root`. Raises before it changes anything."""
    ours = ledger.exported()
    wanted = {name: _sha256(source) for name, source in files.items()}
    found = {
        name: _sha256(root / name)
        for name in {*wanted, *(name for name, _ in ours)}
        if (root / name).is_file()
    }
    own = {name for name in found if (name, found[name]) in ours and _inside(root, name)}
    writes = [name for name in wanted if wanted[name] != found.get(name)]
    stale = [name for name in found if name not in wanted]
    in_the_way = [
        *(n for n in writes if n not in own and ((root / n).exists() or not _inside(root, n))),
        # Left there, such a file would keep discarded items in the suite.
        *(n for n in stale if n not in own and n.endswith((RECORDS_FILE, GOLD_FILE))),
    ]
    if in_the_way:
        raise StouError(
            f"The export would replace files in {root} that it did not write, or that were changed "
            f"since:\n{bullets(sorted(in_the_way))}\nMove them away and run the command again; "
            "nothing was changed. Edit requests in `stou review`, and gold in a copy of the suite."
        )
    # Recorded first, so that whatever a kill leaves behind is known to be ours.
    ledger.put_exported({(name, wanted[name]) for name in writes})
    # Records go last, so that none names a WAV that is not there yet.
    for name in sorted(writes, key=lambda name: name.endswith(".json")):
        with replacing(root / name) as scratch:
            shutil.copyfile(files[name], scratch)
    for name in own.intersection(stale):
        (root / name).unlink()
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (root / folder).rmdir()


def _inside(root: Path, name: str) -> bool:
    """False where a link would carry a write or a removal elsewhere."""
    return (root / name).resolve() == root.resolve() / name


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
