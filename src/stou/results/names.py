"""Reads the names of revisions, metrics and groups, as people type them."""

from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path

from stou.errors import StouError
from stou.options import read_revision
from stou.protocol.metrics import METRICS
from stou.results.rates import GROUPS
from stou.results.study import expand

Source = tuple[Path, int | None]
"""A run's folder or grades file, and a revision or None for the latest."""


def read_sources(
    folders: Sequence[str | PathLike[str]], revisions: Sequence[int | str], *, shared: bool = False
) -> list[Source]:
    """A revision for each folder, or several of one folder; if `shared`, also one for all.

    A study's folder stands for its runs.
    Revisions have a flag of their own, since any suffix could be part of a folder's name.
    """
    folders = expand(folders)
    numbers = [read_revision(text) for text in revisions] or [None] * len(folders)
    if len(folders) == 1:
        folders = [folders[0]] * len(numbers)
    elif shared and len(numbers) == 1:
        numbers *= len(folders)
    if len(numbers) != len(folders):
        raise StouError(
            f"Give one --revision for each of the {len(folders)} runs, in their order; "
            "`--revision latest` stands for a run's latest."
        )
    return [(Path(folder), n) for folder, n in zip(folders, numbers, strict=True)]


def read_metric(name: str, among: Collection[str] = METRICS) -> str:
    for metric in among:
        if name.strip().lower().replace("-", "_") in (metric, METRICS[metric].short.lower()):
            return metric
    raise StouError(f"{name!r} is not a metric here. Choose from: {', '.join(among)}.")


def read_group(name: str, *, cells: bool = True, advice: str = "") -> str:
    group, plain = name.strip().upper(), [group for group in GROUPS if "/" not in group]
    if group in (GROUPS if cells else plain):
        return group
    field, sign, value = (" ".join(part.split()) for part in name.partition("="))
    if cells and field and sign and value:
        return f"{field}={value}"
    more = ", a cell such as SELF/PHYSICAL, or a field's value such as language=de" * cells
    raise StouError(f"{name!r} is not a group here. Choose from: {', '.join(plain)}{more}.{advice}")
