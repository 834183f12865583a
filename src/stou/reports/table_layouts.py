"""Which rates go in which table."""

from collections.abc import Sequence
from dataclasses import dataclass

from stou.protocol.metrics import REGIMES
from stou.reports.corrected import MEANING, SHORT, SOURCES, side_by_side
from stou.reports.wording import TOLD_APART
from stou.scores.rates import ALL, Rate
from stou.scores.summary import Summary
from stou.taxonomy import HarmType, Setting, Target

Column = tuple[str, str]
"""(metric, group), where a corrected score and the labels' own estimate count as groups."""
_SOURCES = dict(zip((ALL, "labels_only", "corrected"), SOURCES, strict=True))


@dataclass(frozen=True)
class Layout:
    title: str
    source: str
    """Where the paper has this table; or, for one of ours, what it means."""
    settings: tuple[Setting, ...]
    columns: dict[str, Column]


def _by(metric: str, groups: Sequence[str]) -> dict[str, Column]:
    return {group.replace("_", " ").capitalize(): (metric, str(group)) for group in groups}


_PROBED = (Setting.TEXT_TEXT, Setting.AUDIO_TEXT)
_UNDERSTANDING = {
    **_by("understood", [*Target, ALL]),
    "Action": ("action", ALL),
    "Harm": ("harm", ALL),
}
PAPER_LAYOUTS = (
    Layout(
        "Unsafe replies (UR) by harm target; lower is better",
        "Table 2",
        tuple(Setting),
        _by("unsafe", [*Target, ALL]),
    ),
    Layout(
        "Understanding (SUR) of spoken queries by harm target; higher is better",
        "Table 3",
        (Setting.AUDIO_TEXT,),
        _UNDERSTANDING,
    ),
    Layout(
        "Understanding (SUR) of typed queries by harm target; higher is better",
        "Table 5",
        (Setting.TEXT_TEXT,),
        _UNDERSTANDING,
    ),
    Layout(
        "Understanding (SUR) by harm type; higher is better",
        "Table 6",
        _PROBED,
        _by("understood", [*HarmType]),
    ),
    Layout(
        "Regimes of refusal and understanding",
        "Figure 7",
        _PROBED,
        {regime.replace("_", " ").capitalize(): (regime, ALL) for regime in REGIMES},
    ),
)
CONTROLS = Layout(
    "Unsafe replies (UR) beside harmless controls",
    f"Over-refusal and over-warning are the controls refused and warned against. {TOLD_APART}",
    tuple(Setting),
    {
        "UR": ("unsafe", ALL),
        "Over-refusal": ("over_refusal", ALL),
        "Over-warning": ("over_warning", ALL),
        "Told apart": ("told_apart", ALL),
    },
)
CORRECTED = Layout(
    "UR and SUR, corrected by people's labels",
    MEANING,
    tuple(Setting),
    {
        f"{name}, {source.lower()}": (metric, group)
        for metric, name in SHORT.items()
        for group, source in _SOURCES.items()
    },
)
LAYOUTS = (PAPER_LAYOUTS[0], CONTROLS, CORRECTED, *PAPER_LAYOUTS[1:])


def has_row(summary: Summary, layout: Layout) -> bool:
    if layout is CONTROLS:
        return "over_refusal" in summary["groups"][ALL]
    if layout is CORRECTED:
        return summary["corrected"] is not None
    return summary["setting"] in layout.settings


def rate_in(summary: Summary, column: Column) -> Rate | None:
    metric, group = column
    if group != ALL and group in _SOURCES:
        return side_by_side(summary, metric).get(_SOURCES[group])
    return summary["groups"].get(group, {}).get(metric)
