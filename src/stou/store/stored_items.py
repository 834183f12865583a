"""A revision's items, read as they are needed, so that a run does not hold the suite's texts."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from stou.store.records import Item

_PAGE = 64
_RECENT = 512


class StoredItems:
    def __init__(self, count: int, read: Callable[[int, int], list[Item]]) -> None:
        """`read` gives the items from one position up to another."""
        self._count, self._read = count, read
        self._one = lru_cache(_RECENT)(lambda position: read(position, position + 1)[0])

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: int) -> Item:
        return self._one(position)

    def __iter__(self) -> Iterator[Item]:
        for start in range(0, self._count, _PAGE):
            yield from self._read(start, start + _PAGE)
