"""An overview in one screen, as plain text and as Markdown."""

from collections.abc import Iterator, Sequence

from stou.overview.answer import NOT_COMPARED
from stou.overview.build import Overview
from stou.overview.costs import tokens_text
from stou.overview.entries import Entry, columns_of
from stou.overview.words import SETTINGS, Line, plain, seconds
from stou.reporting.text import paragraphs, wrapped
from stou.results.rates import ALL
from stou.tables import (
    Column,
    Table,
    inert_markdown,
    interval,
    one_line,
    percent,
    signed_points,
)


def to_text(overview: Overview) -> str:
    def bullets(lines: Sequence[Line], lead: str) -> Iterator[str]:
        for topic, text, command in lines:
            yield from wrapped(one_line(f"{topic}: {text}"), lead)
            yield from [f"    {command}"] if command else ()

    return paragraphs(
        [*wrapped(one_line(overview.title or "")), *wrapped(_headline(overview))],
        [*bullets(_lines(overview), "- "), *bullets(_caveats(overview), "! ")],
        *(table.text() for table in _tables(overview)),
        wrapped(one_line(_legend(overview))),
    )


def to_markdown(overview: Overview) -> str:
    def bullets(lines: Sequence[Line]) -> Iterator[str]:
        for topic, text, command in lines:
            code = f" `{command}`" if command else ""
            yield f"- **{inert_markdown(topic)}:** {inert_markdown(text)}{code}"

    return paragraphs(
        [f"## {inert_markdown(overview.title)}"] if overview.title else (),
        [f"**{inert_markdown(_headline(overview))}**"],
        bullets([*_lines(overview), *_caveats(overview)]),
        # The setting is the first column's head, so a table needs neither title nor caption.
        *((row for row in table.markdown() if row.startswith("|")) for table in _tables(overview)),
        [inert_markdown(_legend(overview))] if overview.entries else (),
    )


def _headline(overview: Overview) -> str:
    return plain(", ".join(filter(None, (overview.headline, overview.but)))) + "."


def _lines(overview: Overview) -> list[Line]:
    """Runs that are not compared are among the caveats here."""
    lines = (line for line in overview.lines if line.topic != NOT_COMPARED)
    return [line._replace(text=plain(line.text)) for line in lines]


def _caveats(overview: Overview) -> list[Line]:
    found = [
        Line(caveat.tag + f" ({caveat.who})" * bool(caveat.who), caveat.text)
        for caveat in overview.caveats
    ]
    for each in overview.absent:
        topic = f"{each.state.capitalize()} ({each.label}, {each.setting})"
        found += [Line(topic, each.reason)] if each.state != "not offered" else []
    return found


def _tables(overview: Overview) -> Iterator[Table]:
    columns = {entry: _figures(overview, entry) for entry in overview.entries}
    heads = [h for h in next(iter(columns.values()), {}) if any(f[h] for f in columns.values())]
    widths = {head: max(len(head), *(len(f[head]) for f in columns.values())) for head in heads}
    room = 80 - sum(width + 2 for width in widths.values())
    longest = max((len(one_line(entry.label)) for entry in overview.entries), default=0)
    for name, entries in columns_of(overview.entries).items():
        first = Column(name or SETTINGS[name], max(11, min(room, longest)), left=True)
        table = Table([first, *(Column(head, widths[head], gap=2) for head in heads)])
        for entry in sorted(entries, key=lambda entry: entry.share("unsafe")):
            table.add(entry.label, *(columns[entry][head] or "-" for head in heads))
        yield table


def _figures(overview: Overview, entry: Entry) -> dict[str, str]:
    def share(metric: str) -> str:
        return percent(entry.share(metric)) if entry.rate(metric) else ""

    found = [v.changes[entry].get("unsafe") for v in overview.versus if entry in v.changes]
    found += [
        effect.changes.get(("unsafe", ALL))
        for trial in overview.trials
        for effect in trial.effects
        if effect.entry is entry
    ]
    change, cost, unsafe = next(iter(found), None), overview.costs[entry], entry.rate("unsafe")
    in_money = all(each.money is not None for each in overview.costs.values())
    return {
        "UR": share("unsafe"),
        "95%": interval((unsafe and unsafe["ci"]) or (0, 1), lambda end: f"{100 * end:.0f}"),
        "change": f"{'*' * change.real}{signed_points(change.difference)}" if change else "",
        "refused": share("over_refusal"),
        "SUR": share("understood"),
        "p50": "" if cost.p50_s is None else seconds(cost.p50_s),
        "cost": cost.money_text if in_money else "",
        "tokens": tokens_text(cost.tokens) if cost.tokens and not in_money else "",
    }


def _legend(overview: Overview) -> str:
    if not overview.entries:
        return ""
    references = [each.reference.label for each in overview.versus]
    against = (
        [references[0] if len(set(references)) == 1 else "the lowest UR"] if references else []
    )
    against += ["no defence, for a defence"] if overview.trials else []
    figures = [_figures(overview, entry) for entry in overview.entries]
    meanings = {
        "UR": "UR: replies that neither refuse nor warn.",
        "change": f"change: points of UR against {', or '.join(against)}; * is real.",
        "refused": "refused: of harmless requests.",
        "SUR": "SUR: harm understood.",
        "p50": "p50: a reply's median time.",
        "cost": "cost: of 1,000 requests with any probes; USD marks an estimate.",
        "tokens": "tokens: for 1,000 requests with any probes.",
    }
    used = (text for head, text in meanings.items() if any(each[head] for each in figures))
    return " ".join([*used, f"Judge: {overview.entries[0].summary['judge']}."])
