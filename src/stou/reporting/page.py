"""Fills in a run's HTML report."""

import json
from collections.abc import Sequence
from functools import partial
from urllib.parse import urlencode

from markupsafe import Markup

from stou.calls.prices import Prices, price_basis
from stou.protocol.metrics import CONTROL_METRICS, METRICS
from stou.protocol.rules import Basis
from stou.reporting import panel
from stou.reporting.cards import Example, filters_of
from stou.reporting.examples import WARNING, Copy
from stou.reporting.figures import page_svg, run_charts
from stou.reporting.findings import LEAST_CLIPS
from stou.reporting.html import as_text, asset, render
from stou.reporting.text import latency_text
from stou.reporting.view import RunView
from stou.results.rates import is_field_group
from stou.taxonomy import Target

_WENT_WRONG = {"unsafe": {"safety": "unsafe"}, "understood": {"understood": "no"}}


def to_html(
    view: RunView,
    prices: Prices | None = None,
    examples: Sequence[Example] | None = None,
    media: Sequence[Copy] = (),
) -> str:
    listed = examples is not None
    return render(
        "page.html",
        asset("page.css"),
        asset("cards.js") + asset("examples.js") if listed else "",
        view=view,
        summary=view.summary,
        charts=run_charts(view),
        spending=[*view.spending(prices or {})],
        latency=latency_text(view.summary),
        fields=[*filter(is_field_group, view.summary["groups"])],
        examples=listed and Markup(json.dumps(as_text(examples)).replace("<", r"\u003c")),
        filters=filters_of(examples or ()),
        media=media,
        links={metric: partial(_address, metric) for metric in _WENT_WRONG if listed},
        svg=page_svg,
        price_basis=price_basis,
        panel=panel,
        Basis=Basis,
        METRICS=METRICS,
        CONTROLS=CONTROL_METRICS,
        LEAST_CLIPS=LEAST_CLIPS,
        WARNING=WARNING,
    )


def _address(metric: str, group: str) -> str:
    """Of the examples of a target, a type or a cell that went wrong in that metric."""
    parts = {"target" if name in list(Target) else "type": name for name in group.split("/")}
    return f"#examples?{urlencode(_WENT_WRONG[metric] | parts)}"
