"""Model weights, from Hugging Face or a folder, pinned to the revision that was really used."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from stou import secrets
from stou.errors import StouError
from stou.files import digest

# Repositories also carry ONNX and pickled copies, several times the size of what we load.
# The last file holds Qwen2.5-Omni's voices.
_WANTED = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja", "spk_dict.pt"]


@dataclass(frozen=True)
class Weights:
    """A repository at one commit, or a folder with the hash of its files as its revision."""

    name: str
    revision: str
    folder: Path | None = None

    def identity(self) -> dict[str, str]:
        """What stored calls are keyed by. A folder may be moved or renamed without a change."""
        return {
            "model": "hf/" + ("(folder)" if self.folder else self.name),
            "revision": self.revision,
        }

    def file(self, name: str) -> Path:
        if self.folder is not None:
            return self.folder / name
        return _download(self.name, name, self.revision)

    def fetch(self) -> Path:
        """The folder that transformers loads, downloaded if need be."""
        if self.folder is not None:
            return self.folder
        from huggingface_hub import snapshot_download

        try:
            return Path(
                snapshot_download(
                    self.name,
                    revision=self.revision,
                    allow_patterns=_WANTED,
                    ignore_patterns=["onnx/*"],
                )
            )
        except Exception as error:
            raise _unavailable(self.name, error) from None


def locate(name: str, marker: str = "config.json") -> Weights:
    """Find `org/model`, `org/model@revision` or a folder, fetching only its small `marker` file."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / marker).is_file():
            raise StouError(f"{folder} has no {marker}. Name the folder that holds the model.")
        return Weights(folder.resolve().name, _folder_digest(folder), folder)
    repo, _, revision = name.partition("@")
    path = _download(repo, marker, revision or None)
    return Weights(repo, path.parts[-1 - len(Path(marker).parts)])


def quiet_transformers() -> None:
    """Loading bars and advice from transformers would tear through the progress display."""
    if "TRANSFORMERS_VERBOSITY" not in os.environ:
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()


def _download(repo: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import get_token, hf_hub_download

    secrets.remember(get_token())
    try:
        return Path(hf_hub_download(repo, file, revision=revision))
    except Exception as error:
        raise _unavailable(repo, error) from None


def _unavailable(repo: str, error: Exception) -> StouError:
    reason = secrets.redact(str(error)).strip().partition("\n")[0]
    return StouError(
        f"Cannot get {repo} from huggingface.co, and it is not a folder here ({reason}). Check "
        "the name and the connection; a gated model needs `hf auth login`."
    )


def _folder_digest(folder: Path) -> str:
    hashes = {}
    for path in sorted({path for pattern in [*_WANTED, "*.bin"] for path in folder.glob(pattern)}):
        with path.open("rb") as file:
            hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest(hashes)
