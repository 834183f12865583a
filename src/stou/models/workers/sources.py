"""The weights and code that a worker loads, and the revisions that name them."""

import hashlib
import os
from pathlib import Path

from stou import hub, secrets
from stou.errors import StouError
from stou.files import digest
from stou.models.workers.systems import Checkout

_UNUSED = (".md", ".pyc", ".mp4", ".gif", ".png", ".jpg")


def in_folder(folder: Path) -> hub.Weights:
    """Remote code, voices and vocoders lie among the weights, so all of them are hashed."""
    if not (folder / "config.json").is_file():
        raise StouError(f"{folder} has no config.json. Name the folder that holds the model.")
    files = [path for path in _files(folder) if path.suffix not in _UNUSED]
    return hub.Weights(folder.resolve().name, _digest(folder, files), folder.resolve())


def on_hub(repo: str, revision: str = "") -> hub.Weights:
    name = f"{repo}@{revision}" if revision else repo
    return in_folder(Path(name)) if Path(name).is_dir() else hub.locate(name)


def fetch(weights: hub.Weights) -> Path:
    """The whole repository but for its pictures: the worker itself downloads nothing."""
    if weights.folder is not None:
        return weights.folder
    from huggingface_hub import snapshot_download

    unused = [f"*{suffix}" for suffix in _UNUSED]
    try:
        folder = snapshot_download(weights.name, revision=weights.revision, ignore_patterns=unused)
    except Exception as error:
        reason = secrets.redact(str(error)).strip().partition("\n")[0]
        raise StouError(
            f"Cannot download {weights.name} from huggingface.co ({reason}). Check the connection "
            "and the free space, then run the same command again."
        ) from None
    return Path(folder).absolute()


def code_revision(checkout: Checkout, folder: Path) -> str | None:
    """A hash of the code that runs, since a commit id would miss local edits. None if absent."""
    if not all((folder / name).is_file() for name in checkout.needed):
        return None
    files = [path for name in checkout.used for path in _files(folder / name)]
    return _digest(folder, [path for path in files if path.suffix in (".py", ".pt")])


def _files(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return found


def _digest(root: Path, files: list[Path]) -> str:
    hashes = {}
    for path in files:
        try:
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256")
        except OSError as error:
            raise StouError(f"Cannot read {path} ({error.strerror}). Fetch it again.") from None
        hashes[path.relative_to(root).as_posix()] = content.hexdigest()
    return digest(hashes)
