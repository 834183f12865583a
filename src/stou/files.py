"""Reading text as people save it, writing without half-finished files, and content hashes."""

import hashlib
import json
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stou.errors import StouError

MAX_TEXT_BYTES = 64 * 2**20

# Lower ranks are preferred. Latin-1 decodes any bytes, so it stands for every other code page.
_ENCODING_RANKS = {
    **dict.fromkeys(["utf_8", "utf_16", "utf_32"], 0),
    "cp1252": 1,
    "latin_1": 2,
    **dict.fromkeys(["utf_16_le", "utf_16_be"], 3),
}


class FileError(StouError):
    """A file cannot be read. `kind` groups it; `reason` is the message without the path."""

    def __init__(self, path: Path, kind: str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path = path
        self.kind = kind
        self.reason = reason


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise FileError(path, "unreadable", "is not a regular file")
        if size > max_bytes:
            raise FileError(
                path,
                "too_large",
                f"is {size / 2**20:,.0f} MiB, over the limit of {max_bytes / 2**20:,.0f} MiB; "
                "check that it is the right file",
            )
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise FileError(path, "missing", "is missing") from None
    except OSError as error:
        raise FileError(path, "unreadable", f"cannot be read ({error.strerror})") from None
    if not data:
        raise FileError(path, "unreadable", "is empty (0 bytes); fetch or make it again")
    if data.startswith(b"version https://git-lfs"):
        raise FileError(
            path, "lfs_pointer", "is a Git LFS pointer, not the file itself; run `git lfs pull`"
        )
    return data


def decode(data: bytes) -> tuple[str, str]:
    """The text, with Unix line ends, and the name of its encoding."""
    from charset_normalizer import from_bytes

    def rank(encoding: str) -> tuple[bool, int, str]:
        # UTF-16 without a byte-order mark starts with a NUL in any one-byte reading, and with a
        # high code point in the wrong byte order.
        start = data[:4].decode(encoding, "replace")[:2]
        return "\0" in start, _ENCODING_RANKS[encoding], start

    # The library's threshold and its `best()` favour what looks like prose, and so refuse or
    # misread valid UTF-8 that is full of symbols. It is only asked which encodings fit the bytes.
    matches = from_bytes(
        data,
        cp_isolation=list(_ENCODING_RANKS),
        threshold=math.inf,
        steps=1,
        chunk_size=8,
        preemptive_behaviour=False,
    )
    encoding = min((name for match in matches for name in match.could_be_from_charset), key=rank)
    text = data.decode(encoding).lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n"), encoding


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    text, encoding = decode(read_bytes(path, max_bytes))
    if encoding == "latin_1":
        reason = "is not UTF-8, UTF-16 or Windows-1252 text; save the file as UTF-8"
        raise FileError(path, "unreadable", reason)
    return text


def encodable(text: str) -> str:
    """Replaces lone surrogates, which JSON escapes can hold but files and databases reject."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that atomically replaces `path`, unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise StouError(
            f"Cannot write {path} ({error.strerror}). Check the path, its permissions and the "
            "free space."
        ) from None


def visible_files(folder: Path, *, follow_links: bool = False) -> Iterator[Path]:
    """At any depth, leaving out hidden files and folders."""
    for parent, folders, names in os.walk(folder, followlinks=follow_links):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def cache_folder() -> Path:
    """Where results that outlive a run are kept: `STOU_CACHE_DIR`, or the user's cache."""
    from platformdirs import user_cache_path

    chosen = os.environ.get("STOU_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else user_cache_path("stou", appauthor=False)


def to_json(value: object) -> str:
    # ASCII only, so that no terminal's or pipe's encoding can alter it.
    return json.dumps(value, indent=2) + "\n"


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def file_sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise FileError(path, "unreadable", f"cannot be read ({error.strerror})") from None


def digest(value: object) -> str:
    """The hash of JSON-like data. Stored calls are found by it, so its form must never change."""
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())
