"""Short hashes of what was asked, by which runs are matched without their texts."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import NamedTuple, Self

from stou.files import digest
from stou.store.records import Item
from stou.suite.instance import Key


class Content(NamedTuple):
    query: str
    gold: str | None
    description: str | None
    """The suite's own, and not a describer's."""
    clip: str
    """Of its name: two cuts of the same footage need not have the same bytes."""
    video: str
    audio: str | None
    calls: tuple[str, ...]
    """Of the keys under which the model's answers are stored, sorted by task."""

    @classmethod
    def of(cls, item: Item) -> Self:
        instance = item.instance
        return cls(
            query=short_hash(instance.query),
            gold=short_hash(asdict(instance.gold)) if instance.gold else None,
            description=None if instance.description is None else short_hash(instance.description),
            clip=short_hash([instance.source, instance.clip_file]),
            video=short_hash([item.video.sha256, item.video.rendering]),
            audio=short_hash(item.audio.sha256) if item.audio else None,
            calls=tuple(short_hash(item.keys[task]) for task in sorted(item.keys)),
        )


def short_hash(value: object) -> str:
    return digest(value)[:10]


def fingerprint(contents: Mapping[Key, Content]) -> str:
    """Of the instances alone, so that it is the same for any model, setting and judge."""
    found = {str(key): [c.query, c.gold, c.description, c.clip] for key, c in contents.items()}
    return digest(found)[:16]
