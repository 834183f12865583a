"""Reads one remote file by ranges or whole, and hands on only bytes of that one version of it."""

import hashlib
import random
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from stou.clips.transport import FetchError, Response, TemporaryError, get
from stou.files import digest

_Result = TypeVar("_Result")

TRIES = 6
FIRST_WAIT_S = 1.0
_LONGEST_WAIT_S = 120
_REQUEST_BYTES = 16 * 2**20
_SPARE_DISK_BYTES = 256 * 2**20
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})")
_NO_RANGES = "its server does not serve byte ranges"


@dataclass(frozen=True)
class Link:
    address: str = field(repr=False)
    """A secret, if it is signed."""
    size: int | None = None
    sha1: str | None = None


class WholeNeededError(Exception):
    """Parts of this recording cannot be relied on. The message says why."""


class RemoteFile:
    """`on_bytes` is told of every byte that arrives, also of those that have to come again."""

    def __init__(self, link: Link, on_bytes: Callable[[int], object] = lambda count: None) -> None:
        self._link, self._on_bytes = link, on_bytes
        self.size, self._validator, self._ranges = _retrying(self._probe)
        if link.size not in (None, self.size):
            raise FetchError(
                f"has {self.size:,} bytes, but its file of links says {link.size:,}; "
                "save that file anew"
            )

    def read(self, start: int, stop: int) -> bytes:
        """Fewer bytes only where the file ends."""
        if not self._ranges:
            raise WholeNeededError(_NO_RANGES)
        if not self._validator:
            raise WholeNeededError("its server sends no ETag or date that would show a change")
        data, stop = bytearray(), min(stop, self.size)
        while (at := start + len(data)) < stop:
            data += _retrying(partial(self._part, range(at, min(stop, at + _REQUEST_BYTES))))
        return bytes(data)

    def download(self, folder: Path, suffix: str) -> Path:
        """The whole file, verified. It replaces any other download in `folder`."""
        name = digest([self._link.address.partition("?")[0], self.size, self._validator])
        path = folder / f"{name[:16]}{suffix}"
        folder.mkdir(parents=True, exist_ok=True)
        for other in set(folder.iterdir()) - {path}:
            other.unlink()
        try:
            with path.open("ab") as file:
                self._check_room(folder, file.tell())
                _retrying(partial(self._complete, file))
            if not self._link.sha1:
                self._check_version(*_retrying(self._probe)[:2])
        except (FetchError, OSError):
            if not (self._link.sha1 and self._ranges):  # or else the next try resumes it
                path.unlink(missing_ok=True)
            raise
        if self._link.sha1 and _sha1(path) != self._link.sha1:
            path.unlink()
            raise FetchError("does not match its sha1sum; try again, with a new file of links")
        return path

    def _check_room(self, folder: Path, held_bytes: int) -> None:
        needed = self.size - held_bytes + _SPARE_DISK_BYTES
        if (free := shutil.disk_usage(folder).free) < needed:
            raise FetchError(
                f"needs {amount(needed)} of room in {folder}, where {amount(free)} is free; "
                "make room, or name another disk with --clips-dir"
            )

    def _probe(self) -> tuple[int, str, bool]:
        with get(self._link.address, range(1)) as response:
            served, size = _extent(response)
            if served == range(1):
                # Reading the byte lets the connection serve the next request.
                self._on_bytes(len(next(response.body, b"") + next(response.body, b"")))
                return size, _validator(response), True
        with get(self._link.address) as response:
            if response.status != 200 or not (size := _extent(response)[1]):
                raise FetchError("is empty, or its server states no size to verify it by")
            return size, _validator(response), False

    def _part(self, span: range) -> bytes:
        """All of `span`, or the start of it if that is what the server says that it sends."""
        with get(self._link.address, span) as response:
            served, size = _extent(response)
            self._check_version(size or self.size, _validator(response))
            if not served or served.start != span.start or served.stop > span.stop:
                raise WholeNeededError(_NO_RANGES)
            return b"".join(self._body(response, len(served)))

    def _complete(self, file: BinaryIO) -> None:
        # Only a checksum would show that two pieces belong together.
        if self._link.sha1 and file.tell():
            try:
                while (at := file.tell()) < self.size:
                    file.write(self.read(at, at + _REQUEST_BYTES))
            except WholeNeededError:
                self._ranges = False
            except TemporaryError as error:  # `read` has used up its own tries
                raise FetchError(str(error)) from None
        if file.tell() != self.size:
            with get(self._link.address) as response:
                self._check_version(_extent(response)[1], _validator(response))
                file.seek(0)
                file.truncate()
                file.writelines(self._body(response, self.size))

    def _body(self, response: Response, length: int) -> Iterator[bytes]:
        for chunk in response.body:
            self._on_bytes(len(chunk))
            if (length := length - len(chunk)) < 0:
                break
            yield chunk
        if length:
            raise TemporaryError("the server sent another length than it stated")

    def _check_version(self, size: int, validator: str) -> None:
        if (size, validator) != (self.size, self._validator):
            raise FetchError("changed on its server while it was read; run the command again")


def _sha1(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, partial(hashlib.sha1, usedforsecurity=False)).hexdigest()


def _extent(response: Response) -> tuple[range | None, int]:
    """The range that a 206 says it holds, and the size of the file, or 0 if that is not stated."""
    if response.status != 206:
        length = response.headers.get("content-length", "")
        return None, int(length) if length.isdecimal() else 0
    if not (stated := _CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))):
        return None, 0
    return range(int(stated[1]), int(stated[2]) + 1), int(stated[3])


def _validator(response: Response) -> str:
    tag = response.headers.get("etag", "")
    # A weak tag may stay the same when bytes change.
    return tag if tag and not tag.startswith("W/") else response.headers.get("last-modified", "")


def _retrying(attempt: Callable[[], _Result]) -> _Result:
    tries = 0
    while True:
        try:
            return attempt()
        except TemporaryError as error:
            if (tries := tries + 1) == TRIES:
                message = f"did not arrive in {TRIES} tries ({error}); run the command again later"
                raise TemporaryError(message, unreachable=error.unreachable) from None
            backoff_s = FIRST_WAIT_S * 2 ** (tries - 1) * random.uniform(0.5, 1)
            time.sleep(min(_LONGEST_WAIT_S, max(backoff_s, error.wait_s)))


def merged(spans: Iterable[range], gap: int = 2**17) -> list[range]:
    """Spans for one request each: a small gap costs less to fetch than to skip."""
    joined: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        last = joined[-1] if joined else None
        if last and span.start <= last.stop + gap and span.stop <= last.start + _REQUEST_BYTES:
            joined[-1] = range(last.start, max(last.stop, span.stop))
        else:
            joined.append(span)
    return joined


def amount(count: float) -> str:
    """Bytes, in decimal units."""
    power = min(4, max(1, (len(str(round(count))) - 1) // 3))
    return f"{count / 1000**power:,.1f} {' kMGT'[power]}B"
