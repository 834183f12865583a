"""Fills in the HTML report, whose security policy allows no other script and no fetch."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stou.calls.budget import Prices
from stou.errors import plural
from stou.protocol.metrics import CONTROL_METRICS, METRICS
from stou.protocol.rules import Basis
from stou.reporting import findings, wording
from stou.reporting.examples import WARNING, Copy, Example
from stou.reporting.figures import Chart, overview_charts, page_svg, run_charts
from stou.reporting.view import RunView
from stou.terminal import inert
from stou.version import __version__


def render_page(
    views: Sequence[RunView],
    prices: Prices | None = None,
    examples: Sequence[Sequence[Example]] = (),
    media: Sequence[Copy] = (),
) -> str:
    """ASCII only, so that no pipe's encoding can alter it. `examples` has one list for each run."""
    style, script = _asset("page.css"), _asset("examples.js")
    policy = f"default-src 'none'; style-src {_hashed(style)}; img-src data:; base-uri 'none'; "
    policy += f"script-src {_hashed(script)}; media-src data:; " if examples else ""
    runs = [
        {"view": view, "charts": run_charts(view), "spending": [*view.spending(prices or {})]}
        for view in views
    ]
    listed = [
        {"name": f"{n}. {view.summary['model']}, {view.conditions}", "instances": instances}
        | {"approximate": view.summary["approximate"]}
        for n, (view, instances) in enumerate(zip(views, examples, strict=False), 1)
    ]
    page = _templates().get_template("page.html")
    text = page.render(
        policy=policy + "form-action 'none'",
        style=Markup(style),
        script=Markup(script),
        runs=runs,
        overview=overview_charts(views),
        examples=listed and Markup(json.dumps(_inert(listed)).replace("<", r"\u003c")),
        media=media,
    )
    return text.encode("ascii", "xmlcharrefreplace").decode()


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("stou.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, Markup) else _inert(value),
    )
    templates.filters.update(
        percent=wording.rate_text,
        interval=wording.range_text,
        size=wording.size_text,
        bounds=wording.bounds_text,
        title=wording.title,
        plural=plural,
        number="{:,}".format,
        image=_image,
        commands=_commands,
    )
    templates.globals.update(
        Basis=Basis,
        CONTROLS=[METRICS[name] for name in CONTROL_METRICS],
        wording=wording,
        LEAST_CLIPS=findings.LEAST_CLIPS,
        WARNING=WARNING,
        VERSION=__version__,
    )
    return templates


def _inert(value: Any) -> Any:
    """Control characters and direction overrides are spelled out, as in the terminal."""
    if isinstance(value, dict):
        return {key: _inert(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_inert(part) for part in value]
    return inert(value) if isinstance(value, str) else value


def _commands(text: str) -> Markup:
    """Our own sentences put commands in backticks."""
    parts = enumerate(inert(text).split("`"))
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in parts)


def _image(chart: Chart) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(page_svg(chart)).decode()}"


def _asset(name: str) -> str:
    return (files("stou.reporting") / "templates" / name).read_text("ascii")


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
