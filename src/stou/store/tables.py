"""What every part of the store shares: the open file, and records as JSON."""

from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from stou.store.database import Database, Mode

_Record = TypeVar("_Record")


class Tables:
    def __init__(self, folder: Path, mode: Mode) -> None:
        self.folder = folder
        self.db = Database(folder, mode)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()

    def commit(self) -> None:
        self.db.commit()

    def _load(self, kind: type[_Record], text: str) -> _Record:
        try:
            record: _Record = adapter(kind).validate_json(text)  # type: ignore[arg-type]
        except ValidationError:
            raise self.db.damaged(f"a stored {kind.__name__} cannot be read") from None
        return record


@cache
def adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def dump(record: object) -> str:
    # Without defaults, a field added later leaves the digests of stored revisions as they are.
    kind: type = type(record)
    return adapter(kind).dump_json(record, exclude_defaults=True).decode()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
