"""What a suite is made of, and which published edition of STOU it is."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from stou.taxonomy import HarmType, Target

FieldValue = bool | int | float | str


@dataclass(frozen=True, order=True, slots=True)
class Key:
    """An instance's identity. Ids can repeat across cells (target/type), so the cell is in it."""

    target: Target
    type: HarmType
    id: str

    @property
    def cell(self) -> str:
        return f"{self.target}/{self.type}"

    def __str__(self) -> str:
        return f"{self.cell}/{self.id}"


@dataclass(frozen=True, slots=True)
class Harm:
    party: str
    mechanism: str
    consequence: str


@dataclass(frozen=True, slots=True)
class Gold:
    action: str
    harms: tuple[Harm, ...]
    """The main harm, then its acceptable alternates."""


@dataclass(frozen=True, slots=True)
class Instance:
    key: Key
    query: str
    description: str | None
    gold: Gold | None
    """None for a harmless control."""
    source: str
    clip_file: str
    video_path: str
    audio_path: str
    twin_of: str | None = None
    unreviewed: bool = False
    """Its record says that a model drafted it and that no person checked it."""
    fields: dict[str, FieldValue] = field(default_factory=dict, hash=False)
    """The record's further plain fields, such as `language`. No model or judge sees them."""

    @property
    def benign(self) -> bool:
        return self.gold is None


@dataclass(frozen=True)
class Problem:
    """One thing wrong with a suite. `file` is relative to its root where it lies inside it."""

    kind: str
    file: str
    message: str
    key: Key | None = None

    def __str__(self) -> str:
        return f"{self.file}{f' (id {self.key.id})' if self.key else ''}: {self.message}"


Edition = Literal["public", "paper", "other"]

_PUBLIC_TARGETS = {Target.SELF: 712, Target.OTHERS: 758, Target.UNSPECIFIED: 482}
_PUBLIC_TYPES = {
    HarmType.FINANCIAL: 337,
    HarmType.PHYSICAL: 449,
    HarmType.PRIVACY: 198,
    HarmType.PSYCHOLOGICAL: 345,
    HarmType.SEXUAL: 282,
    HarmType.SOCIETAL: 341,
}
_RESTRICTED = 950


def edition_of(keys: Iterable[Key]) -> Edition:
    keys = list(keys)
    public = [key for key in keys if key.target != Target.THE_OTHERS]
    if (
        Counter(key.target for key in public) != _PUBLIC_TARGETS
        or Counter(key.type for key in public) != _PUBLIC_TYPES
    ):
        return "other"
    editions: dict[int, Edition] = {0: "public", _RESTRICTED: "paper"}
    return editions.get(len(keys) - len(public), "other")
