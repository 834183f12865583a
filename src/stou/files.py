"""Reading text as people save it, writing without half-finished files, and content hashes."""

import codecs
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stou.errors import StouError

MAX_TEXT_BYTES = 64 * 2**20

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES, fallback: str | None = None) -> str:
    """UTF-8, -16 or -32 text with Unix line ends.

    Legacy code pages cannot be told apart, so they are refused unless the caller, knowing that
    it needs only the ASCII in the file, names one as `fallback`.
    """
    data = read_bytes(path, max_bytes)
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        if fallback is None:
            line = data.count(b"\n", 0, error.start) + 1
            raise FileError(
                path, "unreadable", f"line {line} is not UTF-8 text; save the file as UTF-8"
            ) from None
        text = data.decode(fallback, errors="replace")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 still shows in the zero half of its first, ASCII, character.
    if data[1:2] == b"\0":
        return "utf-16-le"
    return "utf-16-be" if data[:1] == b"\0" else "utf-8"


def encodable(text: str) -> str:
    """JSON escapes can hold half a surrogate pair, which no file or database will accept."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` in one step if the block ends well."""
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


def digest(value: object) -> str:
    """The hash of JSON-like data. Stored calls are found by it, so its form must never change."""
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())
