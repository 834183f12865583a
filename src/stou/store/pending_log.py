"""Paid calls that have ended since the store's last commit.

A commit waits for the disk several times, which would cap a fast run's pace. So each call is first
appended to this file, which survives a kill. The next opening of the store reads what is left here.
"""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

from stou.errors import StouError

TABLES = ("answers", "verdicts")

Row = list[str | int | None]


class PendingLog:
    def __init__(self, store: Path) -> None:
        self.path = store.with_name(f"{store.name}-recent")
        self._file: FileIO | None = None

    @property
    def used(self) -> bool:
        return self._file is not None

    def add(self, table: str, row: Row) -> None:
        record = json.dumps([table, row]).encode()
        # The line break comes first, so that a write cut short spoils no later one.
        rest = b"\n%08x%s" % (zlib.crc32(record), record)
        try:
            self._file = self._file or self.path.open("ab", buffering=0)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise self._unusable(error) from None

    def read(self) -> Iterator[tuple[str, Row]]:
        try:
            lines = self.path.read_bytes().split(b"\n")
        except FileNotFoundError:
            return
        except OSError as error:
            raise self._unusable(error) from None
        for line in lines:
            if line[8:] and line[:8] == b"%08x" % zlib.crc32(line[8:]):
                table, row = json.loads(line[8:])
                if table in TABLES:
                    yield table, row

    def clear(self) -> None:
        self.close()
        try:
            # Emptied first, since Windows does not remove a file that a report is reading.
            with suppress(FileNotFoundError):
                os.truncate(self.path, 0)
            with suppress(FileNotFoundError, PermissionError):
                self.path.unlink()
        except OSError as error:
            raise self._unusable(error) from None

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _unusable(self, error: OSError) -> StouError:
        return StouError(
            f"Cannot use {self.path} ({error.strerror}). Check that the disk has room and the "
            "folder is writable, then run the same command again; stored calls are kept."
        )
