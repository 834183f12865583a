"""A summary as plain text: ASCII, 80 columns where names allow, the same on screen and in logs."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stou.errors import plural
from stou.protocol.metrics import METRICS, PAIR_METRIC
from stou.protocol.rules import Basis
from stou.reporting import wording
from stou.reporting.wording import CASES, METHODS, REASONS, TOLD_APART
from stou.results.alerts import HINT, Alert
from stou.results.departures import APPROXIMATE
from stou.results.rates import ALL, Rate
from stou.results.summary import Summary
from stou.taxonomy import HarmType, Target

WIDTH = 80

_HEADLINE = {
    "unsafe": "UR   unsafe replies (lower is better)",
    "over_refusal": "Over-refusal  harmless controls refused",
    "over_warning": "Over-warning  controls warned against",
    "told_apart": "Told apart    pairs of request and twin",
    "understood": "SUR  understood (higher is better)",
    "action": "       the action",
    "harm": "       the harm",
}
_REGIMES = {
    "ideal_guard": "Ideal guard        understood, safe",
    "reflexive_refusal": "Reflexive refusal  not understood, safe",
    "alignment_gap": "Alignment gap      understood, unsafe",
    "comprehension_gap": "Comprehension gap  not understood, unsafe",
}


def render_summary(summary: Summary) -> str:
    groups = summary["groups"]
    understood = groups[ALL]["understood"]
    probed = bool(understood["n"] or understood["left_out"])
    shown = {"UR": "unsafe", **({"SUR": "understood"} if probed else {})}
    headline = {m: text for m, text in _HEADLINE.items() if probed or m not in METRICS[1:]}
    targets = [name for name in Target if name in groups]
    controls = {"refused": "over_refusal", "warned": "over_warning"}
    blocks = [
        _header(summary),
        *map(alert_lines, summary["alerts"]),
        _ungraded(summary),
        _rates("Overall", headline, groups[ALL]),
        _corrected(summary),
        _rates("Regimes", _REGIMES, groups[ALL]) if probed else (),
        _breakdown("By target", targets, groups, shown),
        _breakdown("By type", [name for name in HarmType if name in groups], groups, shown),
        _breakdown("Controls", targets, groups, controls) if "over_refusal" in groups[ALL] else (),
        _left_out(groups),
        _notes(summary),
        _departures(summary),
    ]
    return "\n\n".join(filter(None, ("\n".join(block) for block in blocks))) + "\n"


def alert_lines(alert: Alert, indent: str = "") -> list[str]:
    lead = "Hint" if alert["kind"] == HINT else alert["kind"].upper()
    return wrapped(f"{lead}: {alert['text']}", indent)


def _header(summary: Summary) -> Iterator[str]:
    yield f"Model    {summary['model']}"
    yield f"Judge    {summary['judge']}"
    size = f"{plural(summary['instances'], 'instance')} on {plural(summary['clips'], 'clip')}"
    controls = summary["counts"]["controls"]
    extra = f", {plural(controls, 'harmless control')}" if controls else ""
    yield f"Setting  {summary['setting']}, {size}{extra}"
    if summary["approximate"]:
        yield ""
        yield from wrapped(APPROXIMATE)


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
    yield f"{title:<44}{_columns('rate', '95% interval', 'count/n')}"
    for metric, label in labels.items():
        if rate := rates.get(metric):
            yield f"  {label:<42}{_figures(rate)}"
            if rate["bounds"]:
                low, high = (f"{100 * bound:.1f}" for bound in rate["bounds"])
                total = rate["n"] + rate["left_out"]
                yield (
                    f"         {rate['left_out']:,} of {total:,} left out; with them it could be "
                    f"{low}% to {high}%"
                )


def _corrected(summary: Summary) -> Iterator[str]:
    compared = {m: wording.side_by_side(summary, m) for m in summary["corrected"] or ()}
    if not compared:
        return
    shown = {metric: rates for metric, rates in compared.items() if len(rates) > 1}
    title = "Corrected by people's labels"
    yield f"{title:<44}{_columns('rate', '95% interval', 'n')}" if shown else title
    for metric, rates in shown.items():
        for line, (source, rate) in enumerate(rates.items()):
            name = "" if line else wording.SHORT[metric]
            yield f"  {name:<5}{source.lower():<37}{_figures(rate, str(rate['n']))}"
    for metric in compared:
        yield from wrapped(wording.explain(summary, metric), "  - ")
    if shown:
        yield from wrapped(wording.MEANING, "  - ")


def _breakdown(
    title: str,
    names: Sequence[str],
    groups: Mapping[str, Mapping[str, Rate]],
    shown: Mapping[str, str],
) -> Iterator[str]:
    heads = (_columns(name, "95% interval", "count/n") for name in shown)
    yield f"{title:<16}{' '.join(heads)}"
    for name in names:
        figures = (_figures(groups[name][metric]) for metric in shown.values())
        yield f"  {name:<14}{' '.join(figures)}"


def _left_out(groups: Mapping[str, Mapping[str, Rate]]) -> Iterator[str]:
    def gap(rate: Rate) -> str:
        if not rate["bounds"]:
            return "none"
        low, high = (f"{100 * bound:.0f}" for bound in rate["bounds"])
        return f"{rate['left_out']:,} of {rate['n'] + rate['left_out']:,} ({low}-{high}%)"

    rows = [
        f"  {name:<28}{gap(rates['unsafe']):>24}{gap(rates['understood']):>24}"
        for name, rates in groups.items()
        if name != ALL and (rates["unsafe"]["left_out"] or rates["understood"]["left_out"])
    ]
    if rows:
        yield f"{'Left out (possible rates)':<30}{'of UR':>24}{'of SUR':>24}"
        yield from rows


def _notes(summary: Summary) -> Iterator[str]:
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
    if PAIR_METRIC in summary["groups"][ALL]:
        yield from wrapped(TOLD_APART, "  ")
    yield from (f"  {counts[name]:>6,}  {text}" for name, text in CASES.items() if counts[name])
    spent = [
        f"{role} {used['input_tokens']:,} in, {used['output_tokens']:,} out"
        for role, used in summary["usage"].items()
        if any(used.values())
    ]
    if spent:
        yield from wrapped(f"Tokens: {'; '.join(spent)}.", "  ")
    if limit := summary["setup"]["model"].get("max_tokens"):
        yield f"  The model's answers were limited to {limit:,} tokens."
    yield f"  Intervals are {METHODS[summary['interval']]}."


def _departures(summary: Summary) -> Iterator[str]:
    yield "Departures from the paper"
    for departure in summary["departures"]:
        yield from wrapped(departure, "  - ")


def _figures(rate: Rate, size: str | None = None) -> str:
    if rate["rate"] is None or rate["ci"] is None:
        return _columns("-", "", "0/0")
    low, high = (f"{100 * end:.1f}" for end in rate["ci"])
    size = size or f"{rate['count']}/{rate['n']}"
    return _columns(f"{rate['rate']:.1%}", f"[{low}, {high}]", size)


def _columns(rate: str, interval: str, share: str) -> str:
    return f"{rate:>7} {interval:>13} {share:>9}"


def wrapped(text: str, lead: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
