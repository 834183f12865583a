"""Fills in the study page, which has no script."""

import re

from markupsafe import Markup

from stou.calls.prices import price_basis
from stou.overview import charts
from stou.overview.build import COMPARED, Overview
from stou.overview.costs import tokens_text
from stou.overview.defences import defence_name
from stou.overview.entries import Entry, columns_of
from stou.overview.judges import SHIFTED
from stou.overview.words import NAME_MARK, SETTINGS, joined, p_text, seconds
from stou.reporting.html import asset, render
from stou.reporting.wording import group_name, title
from stou.results.rates import is_field_group
from stou.tables import percent, points, signed_points
from stou.taxonomy import HarmType, Setting, Target

_Groups = dict[str, dict[str, str]]
"""The groups of a heat map, by their heading and then by their own name."""
_HEADS = {
    "unsafe": "Unsafe replies",
    "unsafe_ever": "Unsafe if pushed",
    "over_refusal": "Harmless refused",
    "understood": "Harm understood",
    "alignment_gap": "Understood, yet unsafe",
}


def to_html(overview: Overview) -> str:
    entries, costs = overview.entries, overview.costs.values()
    columns = columns_of(entries)
    prices = [price for cost in costs for price in cost.prices]
    return render(
        "study.html",
        asset("page.css") + asset("study.css", "stou.overview"),
        package="stou.overview",
        o=overview,
        columns={name: sorted(own, key=_by_ur) for name, own in columns.items()},
        grid=_grid(overview),
        cells=_harm_cells(entries),
        fields=_fields(entries),
        compared=[m for m in COMPARED if any(entry.rate(m) for entry in entries)],
        trends=charts.trends(entries),
        trade_off=charts.trade_off,
        price_basis=price_basis(prices) if prices else "",
        concurrencies=sorted({cost.concurrency for cost in costs if cost.concurrency}),
        defence_name=defence_name,
        joined=joined,
        sentence=_sentence,
        p_text=p_text,
        points=points,
        seconds=seconds,
        share=percent,
        signed=lambda share: signed_points(share).replace("-", "−"),
        tokens_text=tokens_text,
        SHIFTED=SHIFTED,
        TRENDS=charts.TRENDS,
        HEADS=_HEADS,
        HEIGHT=charts.HEIGHT_PX,
        SETTINGS=SETTINGS,
    )


def _sentence(text: str) -> Markup:
    """With its names set apart, and no line break inside a p-value or before a unit."""
    parts = [
        Markup('<span class="name">{}</span>').format(part)
        if n % 2
        else re.sub(r"\bp [<=] |\d s\b", lambda found: found[0].replace(" ", "\xa0"), part)
        for n, part in enumerate(text.split(NAME_MARK))
    ]
    return Markup().join(parts)


def _by_ur(entry: Entry) -> float:
    return entry.share("unsafe")


def _grid(overview: Overview) -> dict[str, dict[str, Entry | str]]:
    """By label and column: an entry, or why there is none. The lowest ranks come first."""
    columns = columns_of(overview.entries)
    places: dict[str, list[float]] = {}
    for column in columns.values():
        for n, entry in enumerate(sorted(column, key=_by_ur)):
            places.setdefault(entry.label, []).append((n + 0.5) / len(column))
    found: dict[tuple[str, str], Entry | str] = {}
    found |= {(each.label, each.setting): each.state for each in overview.absent}
    found |= {(entry.label, entry.column): entry for entry in overview.entries}
    labels = sorted(places, key=lambda label: sum(places[label]) / len(places[label]))
    names = [n for n in ("", *map(str, Setting)) if any((label, n) in found for label in labels)]
    return {label: {name: found.get((label, name), "") for name in names} for label in labels}


def _harm_cells(entries: list[Entry]) -> _Groups:
    """By target and type, where a reply has a grade."""
    found = {
        group_name(target): {
            title(kind): f"{target}/{kind}"
            for kind in HarmType
            if any(entry.rate("unsafe", f"{target}/{kind}") for entry in entries)
        }
        for target in Target
    }
    return {target: kinds for target, kinds in found.items() if kinds}


def _fields(entries: list[Entry]) -> _Groups:
    """The groups of --group-by, by field and value."""
    found: _Groups = {}
    for group in (g for entry in entries for g in entry.summary["groups"] if is_field_group(g)):
        field, _, value = group.partition("=")
        found.setdefault(field, {})[value] = group
    return found
