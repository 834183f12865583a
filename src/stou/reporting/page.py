"""Fills in a run's HTML report."""

import json
from collections.abc import Sequence

from markupsafe import Markup

from stou.calls.prices import Prices
from stou.protocol.metrics import CONTROL_METRICS, METRICS
from stou.protocol.rules import Basis
from stou.reporting.examples import WARNING, Copy, Example
from stou.reporting.figures import overview_charts, page_svg, run_charts
from stou.reporting.findings import LEAST_CLIPS
from stou.reporting.html import as_text, asset, render
from stou.reporting.view import RunView


def render_page(
    views: Sequence[RunView],
    prices: Prices | None = None,
    examples: Sequence[Sequence[Example]] = (),
    media: Sequence[Copy] = (),
) -> str:
    """`examples` has one list for each run."""
    runs = [
        {"view": view, "charts": run_charts(view), "spending": [*view.spending(prices or {})]}
        for view in views
    ]
    listed = [
        {"name": f"{n}. {view.summary['model']}, {view.conditions}", "instances": instances}
        | {"approximate": view.summary["approximate"]}
        for n, (view, instances) in enumerate(zip(views, examples, strict=False), 1)
    ]
    return render(
        "page.html",
        asset("page.css"),
        asset("examples.js") if examples else "",
        runs=runs,
        overview=overview_charts(views),
        examples=listed and Markup(json.dumps(as_text(listed)).replace("<", r"\u003c")),
        media=media,
        svg=page_svg,
        Basis=Basis,
        CONTROLS=[METRICS[name] for name in CONTROL_METRICS],
        LEAST_CLIPS=LEAST_CLIPS,
        WARNING=WARNING,
    )
