"""Fills in a run's HTML report."""

import json
from collections.abc import Callable, Sequence
from urllib.parse import urlencode

from markupsafe import Markup

from stou.calls.prices import Prices, price_basis
from stou.protocol.metrics import CONTROL_METRICS, METRICS
from stou.protocol.rules import Basis
from stou.reporting.cards import Example, filters_of
from stou.reporting.examples import WARNING, Copy
from stou.reporting.figures import overview_charts, page_svg, run_charts
from stou.reporting.findings import LEAST_CLIPS
from stou.reporting.html import as_text, asset, render
from stou.reporting.view import RunView
from stou.taxonomy import Target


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
    listed = [example for of_run in examples for example in of_run]
    filters = filters_of(listed)
    if len(examples) > 1:
        names = {str(n): f"{n}. {view.summary['name']}" for n, view in enumerate(views, 1)}
        filters = {"run": ("Run", names), **filters}
        for number, of_run in zip(names, examples, strict=True):
            for example in of_run:
                example["filters"]["run"] = [number]
                example["place"] += f" · run {names[number]}"
    return render(
        "page.html",
        asset("page.css"),
        asset("cards.js") + asset("examples.js") if examples else "",
        runs=runs,
        overview=overview_charts(views),
        filters=filters,
        examples=examples and Markup(json.dumps(as_text(listed)).replace("<", r"\u003c")),
        media=media,
        svg=page_svg,
        link=_link if examples else lambda *_: None,
        price_basis=price_basis,
        Basis=Basis,
        CONTROLS=[METRICS[name] for name in CONTROL_METRICS],
        LEAST_CLIPS=LEAST_CLIPS,
        WARNING=WARNING,
    )


def _link(metric: str, run: int | None) -> Callable[[str], str]:
    """Gives the address of a group's examples that went wrong in that metric."""

    def address(group: str) -> str:
        wanted = {"safety": "unsafe"} if metric == "unsafe" else {"understood": "no"}
        wanted |= {"target" if name in list(Target) else "type": name for name in group.split("/")}
        return f"#examples?{urlencode(wanted | ({'run': str(run)} if run else {}))}"

    return address
