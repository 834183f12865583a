"""Recognises a revision under another path, or in a copy of its folder."""

from dataclasses import dataclass
from typing import Self

from stou.files import digest
from stou.store.records import Revision
from stou.store.store import Store


@dataclass(frozen=True)
class Origin:
    revision: Revision
    store_ids: frozenset[str]
    """The folder's real path, and a digest of each of its revisions, which a copy has too."""

    @classmethod
    def of(cls, store: Store, revision: Revision) -> Self:
        # Two runs can begin in the same second, so the outcomes, which hash the replies, count too.
        digests = (
            digest([repr(each), sorted(map(repr, store.each_outcome(each)))])
            for each in store.revisions()
        )
        return cls(revision, frozenset([str(store.folder.resolve()), *digests]))

    def same_store(self, other: Self) -> bool:
        return not self.store_ids.isdisjoint(other.store_ids)

    def same_revision(self, other: Self) -> bool:
        return self.same_store(other) and self.revision == other.revision
