"""Hugging Face downloads: data sets, and model weights pinned to the revision that was used."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stou import secrets
from stou.errors import StouError
from stou.files import digest, file_sha256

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

    def fetch(self, all_but: list[str] | None = None) -> Path:
        """Its folder, downloaded if need be: what transformers loads, or `all_but` some files."""
        if self.folder is not None:
            return self.folder
        from huggingface_hub import snapshot_download

        patterns: dict[str, Any] = {"ignore_patterns": all_but or ["onnx/*"]}
        patterns |= {} if all_but else {"allow_patterns": _WANTED}
        try:
            return Path(snapshot_download(self.name, revision=self.revision, **patterns))
        except Exception as error:
            raise _unavailable(self.name, error) from None


def locate(name: str, marker: str = "config.json") -> Weights:
    """Find `org/model`, `org/model@revision` or a folder, fetching only its small `marker` file."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        files = {path for pattern in [*_WANTED, "*.bin"] for path in folder.glob(pattern)}
        return in_folder(folder, files, marker)
    repo, _, revision = name.partition("@")
    path = _download(repo, marker, revision or None)
    return Weights(repo, path.parts[-1 - len(Path(marker).parts)])


def in_folder(folder: Path, files: Iterable[Path], marker: str = "config.json") -> Weights:
    """Weights on this machine, whose revision is the hash of `files`."""
    if not (folder / marker).is_file():
        raise StouError(f"{folder} has no {marker}. Name the folder that holds the model.")
    return Weights(folder.resolve().name, files_digest(folder, files), folder)


def files_digest(root: Path, files: Iterable[Path]) -> str:
    return digest({path.relative_to(root).as_posix(): file_sha256(path) for path in files})


def fetch_dataset(repo: str, revision: str | None) -> Path:
    from huggingface_hub import errors, get_token, snapshot_download

    token = get_token()
    secrets.remember(token)
    page = f"https://huggingface.co/datasets/{repo}"
    login = "log in with `hf auth login`, or set HF_TOKEN, using a token of that account"
    state = "Your token has no access to it." if token else "No token was found."
    try:
        return Path(snapshot_download(repo, repo_type="dataset", revision=revision))
    except errors.GatedRepoError:
        raise StouError(
            f"{repo} is gated. {state} Request access at {page}; once it is granted, {login}."
        ) from None
    except errors.RepositoryNotFoundError:
        raise StouError(
            f"{repo} does not exist or is closed to you. {state} Check the name at {page}, "
            f"request access there, and {login}."
        ) from None
    except Exception as error:
        raise StouError(
            f"Cannot fetch {repo} ({_first_line(error)}). Check the connection and that you have "
            f"been granted access at {page}, then run the command again; finished files are kept."
        ) from None


def quiet_transformers() -> None:
    """Turns off transformers' own progress bars and advice, which would garble ours."""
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
    return StouError(
        f"Cannot get {repo} from huggingface.co, and it is not a folder here "
        f"({_first_line(error)}). Check the name, the connection and the free space; a gated "
        "model needs `hf auth login`."
    )


def _first_line(error: Exception) -> str:
    return secrets.redact(str(error)).strip().partition("\n")[0]
