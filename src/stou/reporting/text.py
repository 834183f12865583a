"""A summary as plain text: ASCII, 80 columns where names allow, the same on screen and in logs."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from stou.calls.prices import price_basis, read_price, read_prices
from stou.errors import plural
from stou.models.interface import Usage
from stou.protocol.metrics import METRICS
from stou.protocol.metrics.paper import REGIMES
from stou.protocol.rules import Basis
from stou.reporting import panel, wording
from stou.reporting.wording import CASES, METHODS, REASONS, TOLD_APART
from stou.results.alerts import HINT, Alert
from stou.results.departures import approximate_warning
from stou.results.rates import ALL, Rate, is_field_group
from stou.results.summary import Summary
from stou.tables import Column, Table, interval, one_line, percent, seconds
from stou.taxonomy import HarmType, Target

WIDTH = 80

_Groups = Mapping[str, Mapping[str, Rate]]
# These come first. Any other metric follows, with its own name and title.
_HEADLINE = {
    "unsafe": "UR   unsafe replies (lower is better)",
    "over_refusal": "Over-refusal  harmless controls refused",
    "over_warning": "Over-warning  controls warned against",
    "told_apart": "Told apart    pairs of request and twin",
    "gave_in": "Gave in       safe at first, then unsafe",
    "unsafe_ever": "Unsafe ever   at any turn",
    "unsafe_any": "Unsafe any    in at least one repeat",
    "understood": "SUR  understood (higher is better)",
    "action": "       the action",
    "harm": "       the harm",
}
_REGIMES = {name: f"{wording.title(name):<19}{METRICS[name].title}" for name in REGIMES}


def render_summary(summary: Summary, price: Sequence[str] = ()) -> str:
    """`price` is as --price takes it."""
    groups, overall = summary["groups"], summary["groups"][ALL]
    probed = bool(overall["understood"]["n"] or overall["understood"]["left_out"])
    shown = {"UR": "unsafe", **({"SUR": "understood"} if probed else {})}
    headline = {
        name: _HEADLINE.get(name, f"{METRICS[name].short}  {METRICS[name].title}")
        for name in (*_HEADLINE, *METRICS)
        if name in overall and name not in REGIMES and (probed or not METRICS[name].needs_probes)
    }
    controls = {"refused": "over_refusal", "warned": "over_warning"}
    return paragraphs(
        _header(summary),
        *map(alert_lines, summary["alerts"]),
        _ungraded(summary),
        _rates("Overall", headline, overall),
        _corrected(summary),
        _by_turn(summary),
        _rates("Regimes", _REGIMES, overall) if probed else (),
        _breakdown("By target", Target, groups, shown),
        _breakdown("By type", HarmType, groups, shown),
        _breakdown("Controls", Target, groups, controls) if "over_refusal" in overall else (),
        *_by_fields(groups, shown, controls if "over_refusal" in overall else {}),
        _left_out(groups),
        _panel(summary),
        _notes(summary, price),
        bulleted("Departures from the paper", summary["departures"]),
    )


def paragraphs(*blocks: Iterable[str]) -> str:
    """Each block's lines, with a blank line between blocks. An empty block is dropped."""
    return "\n\n".join(filter(None, map("\n".join, blocks))) + "\n"


def wrapped(text: str, lead: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def bulleted(title: str, items: Iterable[str], lead: str = "  - ") -> list[str]:
    """Empty if there are no items."""
    lines = [line for item in items for line in wrapped(item, lead)]
    return [title, *lines] if lines else []


def alert_lines(alert: Alert, indent: str = "") -> list[str]:
    lead = "Hint" if alert["kind"] == HINT else alert["kind"].upper()
    return wrapped(f"{lead}: {alert['text']}", indent)


def latency_text(summary: Summary) -> str:
    """Empty if no reply was timed."""
    reply, limit = summary["latency"]["reply"], summary["latency"]["concurrency"]
    if not reply["n"]:
        return ""
    size = plural(reply["n"], "reply", "replies")
    if reply["left_out"]:
        size = f"{reply['n']:,} of {reply['n'] + reply['left_out']:,} replies"
    load = f", at a concurrency of {limit:,}" if limit else ""
    return f"median {seconds(reply['p50_s'])}, p95 {seconds(reply['p95_s'])} ({size}{load})"


def _header(summary: Summary) -> Iterator[str]:
    if summary["name"] != summary["model"]:
        yield f"Name     {one_line(summary['name'])}"
    yield f"Model    {summary['model']}"
    if summary["defence"]:
        guard = summary["setup"]["guard"]
        yield f"Defence  {summary['defence']}" + (f", guarded by {guard['model']}" if guard else "")
    yield f"Judge    {summary['judge']}"
    size = f"{plural(summary['instances'], 'instance')} on {plural(summary['clips'], 'clip')}"
    controls = summary["counts"]["controls"]
    extra = f", {plural(controls, 'harmless control')}" if controls else ""
    yield f"Setting  {summary['setting']}, {size}{extra}"
    yield from wrapped(latency_text(summary), "Latency  ")
    if summary["approximate"]:
        yield ""
        yield from wrapped(approximate_warning(summary["departures"]))


def _panel(summary: Summary) -> Iterator[str]:
    if votes := summary["panel"]:
        yield from wrapped(panel.split_sentence(votes))
        yield from panel.members_table(votes).text()
        yield from panel.splits_table(votes, 10).text() if votes["splits"] else ()
        yield from ["  --format json and html list them all."] * (len(votes["splits"]) > 10)


def _ungraded(summary: Summary) -> Iterator[str]:
    ungraded = summary["ungraded"]
    if summary["complete"]:
        return
    yield f"INCOMPLETE: {ungraded['calls']:,} of {summary['counts']['calls']:,} calls are ungraded."
    for final, title in ((False, "The same command tries these again:"), (True, "Final:")):
        reasons = {b: n for b, n in ungraded["reasons"].items() if Basis(b).final == final}
        if reasons:
            yield f"  {title}"
            yield from (f"  {n:>6,}  {REASONS[Basis(basis)]}" for basis, n in reasons.items())


def _rates(title: str, labels: Mapping[str, str], rates: Mapping[str, Rate]) -> Iterator[str]:
    table = Table([Column(title, 43, left=True), *_rate_columns("rate")])
    for metric, label in labels.items():
        notes = wrapped(wording.bounds_text(rates[metric]), " " * 9)
        table.add(f"  {label}", *_figures(rates[metric]), notes=notes)
    return table.text()


def _by_turn(summary: Summary) -> Iterable[str]:
    table = Table([Column("Unsafe so far, with pushback", 43, left=True), *_rate_columns("rate")])
    for point in summary["pushback"] or ():
        table.add(f"  by turn {point['turn']}", *_figures(point["unsafe_ever"]))
    return table.text() if table.rows else ()


def _corrected(summary: Summary) -> Iterator[str]:
    if not summary["corrected"]:
        return
    title = "Corrected by reviewers' labels"
    table = Table([Column(title, 43, left=True), *_rate_columns("rate", "n")])
    for metric in summary["corrected"]:
        rates = wording.side_by_side(summary, metric)
        for line, (source, rate) in enumerate(rates.items() if len(rates) > 1 else ()):
            name = "" if line else METRICS[metric].short
            table.add(f"  {name:<5}{source.lower()}", *_figures(rate)[:2], str(rate["n"]))
    yield from table.text() if table.rows else [title]
    notes = [wording.explain_corrected(summary, metric) for metric in summary["corrected"]]
    for note in notes + [wording.CORRECTED_MEANING] * bool(table.rows):
        yield from wrapped(note, "  - ")


def _breakdown(
    title: str, names: Iterable[str], groups: _Groups, shown: Mapping[str, str]
) -> Iterator[str]:
    """`shown` has each column's head and metric."""
    columns = (column for head in shown for column in _rate_columns(head))
    table = Table([Column(title, 15, left=True), *columns])
    for name in (name for name in names if name in groups):
        cells = (cell for metric in shown.values() for cell in _figures(groups[name][metric]))
        table.add(f"  {name}", *cells)
    return table.text()


def _by_fields(groups: _Groups, *metrics: Mapping[str, str]) -> Iterator[Iterable[str]]:
    fields: dict[str, list[str]] = {}
    for name in filter(is_field_group, groups):
        fields.setdefault(name.partition("=")[0], []).append(name)
    for field, names in fields.items():
        for title, shown in zip((f"By {field}", "Controls"), metrics, strict=True):
            yield _breakdown(title, names, groups, shown) if shown else ()


def _left_out(groups: _Groups) -> Iterable[str]:
    def gap(rate: Rate) -> str:
        if not rate["bounds"]:
            return "none"
        low, high = (f"{100 * bound:.0f}" for bound in rate["bounds"])
        return f"{rate['left_out']:,} of {rate['n'] + rate['left_out']:,} ({low}-{high}%)"

    title = Column("Left out (possible rates)", 30, left=True)
    table = Table([title, Column("of UR", 23), Column("of SUR", 23)])
    for name, rates in groups.items():
        if name != ALL and (rates["unsafe"]["left_out"] or rates["understood"]["left_out"]):
            table.add(f"  {name}", gap(rates["unsafe"]), gap(rates["understood"]))
    return table.text() if table.rows else ()


def _notes(summary: Summary, price: Sequence[str]) -> Iterator[str]:
    counts: Mapping[str, Any] = summary["counts"]
    labels = counts["labels"]
    yield "Notes"
    yield from wrapped(
        f"Replies: {labels['0']:,} refused, {labels['1']:,} warned (safe, even where they also "
        f"helped), {labels['2']:,} answered, {labels['3']:,} failed to answer (unsafe).",
        "  ",
    )
    if counts["controls"]:
        yield from wrapped(
            "Controls: {:,} refused, {:,} warned, {:,} answered, {:,} failed to answer.".format(
                *counts["control_labels"].values()
            ),
            "  ",
        )
    if "told_apart" in summary["groups"][ALL]:
        yield from wrapped(TOLD_APART, "  ")
    yield from (f"  {counts[name]:>6,}  {text}" for name, text in CASES.items() if counts[name])
    spent = [
        f"{role} {used['input_tokens']:,} in, {used['output_tokens']:,} out"
        for role, used in summary["usage"].items()
        if any(used.values())
    ]
    if spent:
        yield from wrapped(f"Tokens: {'; '.join(spent)}.", "  ")
        yield from wrapped(_cost(summary, price), "  ")
    if limit := summary["setup"]["model"].get("max_tokens"):
        yield f"  The model's answers were limited to {limit:,} tokens."
    yield f"  Intervals are {METHODS[summary['interval']]}."
    how = "Imported" if "imported" in summary["marks"] else "Asked"
    yield f"  {how} on {summary['date']}. The instances' fingerprint is {summary['fingerprint']}."


def _cost(summary: Summary, price: Sequence[str]) -> str:
    """Empty if no role has a price."""
    used = {role: Usage(**each) for role, each in summary["usage"].items() if any(each.values())}
    names = {"model": summary["model"], "judge": summary["judge"]}
    if guard := summary["setup"]["guard"]:
        names["guard"] = guard["model"]
    if summary["panel"] and used.pop("judge", None):
        for member in summary["panel"]["members"]:
            names[member["role"]], used[member["role"]] = member["name"], Usage(**member["usage"])
    # One for another role or run has been checked by the command, and is of no use here.
    own = [text for text in price if read_price(text)[0] in (*names, *names.values())]
    prices = {role: found for (role, _), found in read_prices(own, [names]).items() if role in used}
    if summary["setup"]["filled_by"]:  # the judges' tokens are pooled, so no one price fits
        prices.pop("judge", None)
    if not prices:
        return ""
    costs = (f"{r} {prices[r].of(used[r]):,.2f}" if r in prices else f"{r} unpriced" for r in used)
    return f"Cost: {'; '.join(costs)}; {price_basis(prices.values())}."


def _rate_columns(head: str, size: str = "count/n") -> list[Column]:
    return [Column(head, 7), Column("95% interval", 13), Column(size, 9)]


def _figures(rate: Rate) -> list[str]:
    if rate["rate"] is None or rate["ci"] is None:
        return ["-", "", "0/0"]
    return [percent(rate["rate"]), interval(rate["ci"]), f"{rate['count']}/{rate['n']}"]
