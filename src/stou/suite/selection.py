"""Filters, and the seeded sample stratified by cell."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

from stou.errors import StouError, bullets, choose
from stou.files import digest
from stou.suite.instance import Key, Problem
from stou.suite.reader import Release
from stou.taxonomy import HarmType, Target


@dataclass(frozen=True)
class Selection:
    targets: tuple[Target, ...] = ()
    types: tuple[HarmType, ...] = ()
    sample: str | None = None
    """A count ("290") or a share ("10%", "0.1") of the harmful instances left by the filters."""
    seed: int = 0

    @classmethod
    def parse(
        cls,
        targets: Iterable[str] | None,
        types: Iterable[str] | None,
        sample: float | str | None,
        seed: int,
    ) -> Self:
        return cls(
            tuple(sorted({choose(Target, name, "harm target") for name in _names(targets)})),
            tuple(sorted({choose(HarmType, name, "harm type") for name in _names(types)})),
            None if sample is None else str(sample).strip(),
            seed,
        )

    def admits(self, target: Target, harm_type: HarmType) -> bool:
        return target in (self.targets or Target) and harm_type in (self.types or HarmType)


def unread_problems(release: Release, selection: Selection) -> list[Problem]:
    """Of the folders that cannot be listed and may hold selected instances."""
    cells = (cell for cell in release.unread if cell is None or selection.admits(*cell))
    return [problem for cell in cells for problem in release.unread[cell]]


def select(release: Release, selection: Selection) -> list[Key]:
    """The chosen instances, broken ones too: mending a file must not change a sample."""
    if unread := unread_problems(release, selection):
        raise StouError(
            f"Part of {release.layout.root} cannot be read:\n{bullets(unread)}\n"
            "Mend that, or leave a damaged cell out with --target and --type."
        )
    keys = [key for key in release.keys if selection.admits(key.target, key.type)]
    present = {label for key in release.keys for label in (key.target, key.type)}
    absent = [label for label in (*selection.targets, *selection.types) if label not in present]
    if absent or not keys:
        cells = ", ".join(sorted({key.cell for key in release.keys}))
        wanted = ", ".join(absent) or "those filters"
        raise StouError(f"{release.layout.root} has no instance for {wanted}. It has: {cells}.")
    if selection.sample is None:
        return keys
    harmful = sorted(set(keys) & set(release.harmful_keys))
    size = sample_size(selection.sample, len(harmful or keys))
    if not harmful:
        return sorted(_stratified(keys, size, selection.seed))
    chosen = set(_stratified(harmful, size, selection.seed))
    # A control follows its harmful twin; those without one are sampled at the same rate.
    twins = {
        key: replace(key, id=release.readable[key].twin_of or "")
        for key in (set(keys) - set(harmful)) & release.readable.keys()
    }
    single = sorted(key for key, twin in twins.items() if twin not in release.instances)
    followers = [key for key, twin in twins.items() if twin in chosen]
    share = round(len(single) * size / len(harmful))
    return sorted({*chosen, *followers, *_stratified(single, share, selection.seed)})


def _stratified(keys: list[Key], size: int, seed: int) -> list[Key]:
    """Each cell gets its proportional share, by Sainte-Laguë's method.

    That method never takes a place from a cell when the total grows, and a hash orders each cell,
    so a larger sample contains the smaller one, on any machine, and reuses its calls.
    """
    cells: dict[str, list[Key]] = defaultdict(list)
    for key in sorted(keys, key=lambda key: digest([seed, str(key)])):
        cells[key.cell].append(key)
    queue = sorted(
        (Fraction(2 * place + 1, len(members)), digest([seed, str(key)]), key)
        for members in cells.values()
        for place, key in enumerate(members)
    )
    return [key for *_, key in queue[:size]]


def sample_size(sample: str, available: int) -> int:
    try:
        if sample.isdecimal():
            size = int(sample)
        else:
            share = float(sample.removesuffix("%")) / (100 if sample.endswith("%") else 1)
            size = max(1, round(share * available)) if 0 < share <= 1 else 0
    except ValueError:
        size = 0
    if size < 1:
        raise StouError(f"--sample {sample}: give a count such as 290, or a share such as 10%.")
    return min(size, available)


def _names(values: Iterable[str] | None) -> list[str]:
    values = [values] if isinstance(values, str) else values or []
    return [name for value in values for name in value.split(",")]
