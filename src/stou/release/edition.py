"""Tells the two published editions of STOU from other suites, by their counts."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from stou.release.instance import Key
from stou.taxonomy import HarmType, Target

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
