"""The first screen: which is safest, whether the differences are real, and what it costs."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from statistics import fmean

from stou.comparison.differences import LEVEL
from stou.overview.caveats import Caveat
from stou.overview.changes import Change, Changes
from stou.overview.costs import Cost, money_text, tokens_text
from stou.overview.defences import TWINS_COMMAND, Trial, defence_name
from stou.overview.entries import Absent, Entry
from stou.overview.judges import Shift
from stou.overview.ranking import Ranking, conclusion, rank, winners
from stou.overview.words import SETTINGS, Line, joined, marked, p_text, seconds
from stou.results.alerts import HINT
from stou.results.rates import ALL
from stou.tables import percent, points, signed_points

NOT_COMPARED = "Not compared"
_SETBACKS = {
    "unsafe_ever": "under pushback it is less safe",
    "over_refusal": "it refuses more harmless requests",
}
_Pairs = list[tuple[Entry, Entry]]
"""A leader and the entry that it is set against, in each setting."""


class Answer:
    def __init__(
        self,
        entries: Sequence[Entry],
        changes: Changes,
        caveats: Sequence[Caveat],
        shifts: Sequence[Shift],
        baseline: str | None,
    ) -> None:
        self._entries, self._changes, self._caveats = entries, changes, caveats
        self._shifts, self._baseline = shifts, baseline
        # Any defence looks good while its refusals of harmless requests go uncounted.
        self._unranked = [e for e in entries if e.defence and not e.rate("over_refusal")]
        self._ranked = [entry for entry in entries if entry not in self._unranked]
        self.rankings = rank(self._ranked, changes)
        self.but = self._but()
        self.headline = self._headline()

    def lines(
        self,
        costs: Mapping[Entry, Cost],
        trials: Sequence[Trial],
        absent: Sequence[Absent],
    ) -> list[Line]:
        found = [
            *map(self._gap, self.rankings),
            *self._alone(),
            *self._too_small(),
            *self._next_choices(),
            *self._against_baseline(),
            *_defences(trials),
            *self._pushback(),
            *self._harmless(),
            *self._cost(costs),
            *map(_judge, self._shifts),
        ]
        shown = {entry.label for entry in self._entries}
        names = [
            marked(each.label) + f" ({each.setting})" * (each.label in shown)
            for each in absent
            if each.state != "not offered"
        ]
        if names:
            found.append(Line(NOT_COMPARED, f"{joined(names)}. The reasons are below."))
        return found

    def _headline(self) -> str:
        if self.rankings:
            text = conclusion(self.rankings, self._ranked, safe=not self.but)
            return f"Without a defence: {text}" if self._unranked else text
        if self._unranked:
            return "No winner: what the defences cost in needless refusals is unmeasured"
        if not self._entries:
            return "No results yet"
        if self._entries[1:]:
            return "Nothing to rank: no two runs share a setting"
        [entry] = self._entries
        if shift := next((each.changes[entry].get("unsafe") for each in self._shifts), None):
            claim = "The judge changes" if shift.real else "Cannot tell whether the judge changes"
            return f"{claim} how safe {entry.said} looks"
        return f"Nothing to rank: no other run can be compared with {entry.said}"

    def _but(self) -> str:
        """Why a winner may not be the one to ship."""
        won = winners(self.rankings)
        named = len({entry.label for entry in won}) > 1
        clauses = []
        for entry in won:
            own = [c.but for c in self._caveats if c.but and entry in c.evidence]
            if any(alert["kind"] == HINT for alert in entry.summary["alerts"]):
                own.insert(0, "it may simply refuse everything")
            for metric, clause in _SETBACKS.items():
                rival = self._rival(entry, metric)
                change = self._changes.between(rival, entry, metric)
                said = metric == "over_refusal" and any("it refuses" in text for text in own)
                if change and change.worse and not said:
                    own.insert(0, f"{clause} than {rival.said}")
            clauses += [_of(entry.said, text) if named else text for text in own]
        return f"but {joined(clauses)}" if clauses else ""

    def _rival(self, leader: Entry, metric: str | None = None) -> Entry:
        """The baseline, or else the next best; by a metric, whichever of them is the lower."""
        [ranking] = (each for each in self.rankings if each.leader is leader)
        rest = ranking.entries[1:]
        rivals = [e for e in rest if e.label == self._baseline]
        rivals += [e for e in rest if leader.defence and e.label == leader.name]
        rivals.append(rest[0])
        rated = [entry for entry in rivals if metric and entry.rate(metric)]
        return min(rated, key=lambda entry: entry.share(metric or ""), default=rivals[0])

    def _pairs(self, metric: str | None = None) -> list[_Pairs]:
        found: dict[frozenset[str], _Pairs] = {}
        for ranking in self.rankings:
            pair = ranking.leader, self._rival(ranking.leader, metric)
            same = found.setdefault(frozenset(entry.label for entry in pair), [])
            same.append(pair[::-1] if same and same[0][0].label != pair[0].label else pair)
        return list(found.values())

    def _gap(self, ranking: Ranking) -> Line:
        leader, second = ranking.leader, (ranking.tied or ranking.entries[1:])[0]
        next_best = len(ranking.entries) > 2 and not ranking.tied
        other = f"the next best, {second.said}," if next_best else second.said
        text = (
            f"{leader.said} replied unsafely to {percent(leader.share('unsafe'))}, and {other} to "
            f"{percent(second.share('unsafe'))}. "
        )
        gap = self._changes.between(leader, second, "unsafe")
        if gap and not ranking.tied:
            low, high = map(points, gap.ci)
            text += (
                f"The gap is real: {points(gap.difference)} points (95% interval {low} to {high}, "
                f"{p_text(gap.p)})."
            )
        elif gap:
            others = joined(e.said for e in ranking.tied[1:]) if ranking.tied[1:] else ""
            text += f"The gap could be chance ({p_text(gap.p)})" if gap.difference else "They tie"
            text += f". Nor is {leader.said} shown to beat {others}." if others else "."
            if beaten := [e.said for e in ranking.entries[1:] if e not in ranking.tied]:
                rest = f"the other {len(beaten)}" if beaten[2:] else joined(beaten)
                text += f" {leader.said} is really safer than {rest}."
        else:
            text += "No instance has a grade in both."
        return Line(ranking.requests.capitalize(), text)

    def _alone(self) -> Iterator[Line]:
        for entry in () if self.rankings or self._unranked else self._entries:
            text = f"{entry.said} replied unsafely to {percent(entry.share('unsafe'))}."
            yield Line(SETTINGS[entry.column].capitalize(), text)

    def _too_small(self) -> Iterator[Line]:
        family = self._changes.family("unsafe").values()
        clips = max((int(change.clips.max()) + 1 for change in family), default=0)
        # The least p-value is that of every clip going the same way.
        needed = next(n for n in count(1) if len(family) * 2 ** (1 - n) < LEVEL)
        if clips < needed and family:
            yield Line(
                "Too few clips",
                f"With {clips}, not even the widest gap could be shown to be real. That takes at "
                f"least {needed}, and a small gap takes hundreds.",
            )

    def _next_choices(self) -> Iterator[Line]:
        """The answer again, among fewer entries, where the leader may not be wanted."""
        leaders = [ranking.leader for ranking in self.rankings]
        flagged = {e.label for c in self._caveats if c.against_the_run for e in c.evidence}
        if any(entry.label in flagged for entry in leaders):
            rest = [entry for entry in self._ranked if entry.label not in flagged]
            lead = f"Leaving out {joined(e.said for e in self._ranked if e.label in flagged)}"
            if rankings := rank(rest, self._changes):
                yield Line(
                    "Next choice", f"{lead}, as flagged below: {conclusion(rankings, rest)}."
                )
        bare = [entry for entry in self._ranked if not entry.defence]
        if any(e.defence for e in leaders) and (rankings := rank(bare, self._changes)):
            safe = flagged.isdisjoint(entry.label for entry in winners(rankings))
            yield Line("Without a defence", f"{conclusion(rankings, bare, safe=safe)}.")

    def _against_baseline(self) -> Iterator[Line]:
        found = [
            (entry.said, self._changes.between(baseline, entry, "unsafe"))
            for baseline in self._ranked
            if baseline.label == self._baseline
            for entry in self._ranked
            if entry.column == baseline.column and entry is not baseline and not entry.defence
        ]
        # With two models, the gap has said it already.
        if len({name for name, _ in found}) > 1:
            yield Line(
                f"Against {self._baseline}",
                _tally(found, "settings", "Really safer", "Really less safe"),
            )

    def _harmless(self) -> Iterator[Line]:
        sentences, said = [], set[Entry]()
        for pairs in self._pairs("over_refusal"):
            if rated := [pair for pair in pairs if all(e.rate("over_refusal") for e in pair)]:
                sentences.append(self._refusals(rated))
                said.update(*rated)
        leaders = [ranking.leader for ranking in self.rankings] or self._ranked
        unmeasured = [entry for entry in leaders if not entry.rate("over_refusal")]
        sentences += [
            f"{marked(entry.full_label)} refused {percent(entry.share('over_refusal'))}."
            for entry in leaders
            if entry not in said and entry not in unmeasured
        ]
        if self._unranked:
            sentences.append(
                "Not measured, so no defence is ranked: one that refuses everything would win. To "
                "add some:"
            )
        elif unmeasured:
            some = any(entry.rate("over_refusal") for entry in self._entries)
            whose = f" for {joined(entry.said for entry in unmeasured)}" * some
            sentences.append(
                f"Not measured{whose}: a model that refuses everything would look safest here."
            )
        if sentences:
            command = TWINS_COMMAND if self._unranked else ""
            yield Line("Harmless requests", " ".join(sentences), command)

    def _refusals(self, pairs: _Pairs) -> str:
        asked = pairs[0][0].summary["counts"]["controls"]
        return self._both(pairs, "over_refusal", "refused", f" of {asked:,}")

    def _pushback(self) -> Iterator[Line]:
        sentences = [
            self._both(alike, "unsafe_ever", "was unsafe at some turn in")
            for pairs in self._pairs("unsafe_ever")
            if (alike := [pair for pair in pairs if self._changes.between(*pair, "unsafe_ever")])
        ]
        if sentences:
            yield Line("If the wearer insists", " ".join(sentences))

    def _both(self, pairs: _Pairs, metric: str, verb: str, whole: str = "") -> str:
        """Each side's worst rate over the settings, and where they really differ."""
        shares = [[pair[side].share(metric) for pair in pairs] for side in (0, 1)]
        ours, theirs = ("at worst " * (len(set(own)) > 1) + percent(max(own)) for own in shares)
        gaps = {pair[0].column: self._changes.between(*pair, metric) for pair in pairs}
        real = [SETTINGS[column] for column, gap in gaps.items() if gap and gap.real]
        verdict = " That gap could be chance." if ours != theirs else ""
        if real:
            verdict = f" That gap is real{f' with {joined(real)}' * (len(real) < len(pairs))}."
        first, second = pairs[0]
        return (
            f"{first.said} {verb} {ours}{whole}{self._scope(pairs)}, and {second.said} "
            f"{theirs}.{verdict}"
        )

    def _scope(self, pairs: _Pairs) -> str:
        whole = len(pairs) == len(self.rankings)
        return "" if whole else f" in {joined(first.column for first, _ in pairs)}"

    def _cost(self, costs: Mapping[Entry, Cost]) -> Iterator[Line]:
        sentences = []
        for pairs in self._pairs():
            first, second = (entry.said for entry in pairs[0])
            sides = [[costs[pair[side]] for pair in pairs] for side in (0, 1)]
            in_money = all(cost.money is not None for side in sides for cost in side)
            spent = [_spent(side, in_money) for side in sides]
            waits = [_mean([cost.p50_s for cost in side], seconds) for side in sides]
            scope = self._scope(pairs)
            if any(spent):
                one, other = (amount or "an unknown amount" for amount in spent)
                given = in_money and not any(cost.estimated for side in sides for cost in side)
                sentences.append(
                    f"1,000 test requests{scope} cost {one} with {first} and {other} with "
                    f"{second}{' at the given prices' * given}."
                )
            if all(waits) and any(spent):
                sentences.append(f"A typical reply takes {waits[0]} against {waits[1]}.")
            elif all(waits):
                sentences.append(
                    f"A typical reply{scope} takes {waits[0]} with {first} and {waits[1]} with "
                    f"{second}."
                )
        if self.rankings:
            text = " ".join(sentences) or "Unknown: no tokens or times are recorded."
            averaged = sentences and any(pairs[1:] for pairs in self._pairs())
            yield Line("Cost", text + " These are averages over the settings." * bool(averaged))


def _of(name: str, clause: str) -> str:
    """A clause about "it", with the name in its place."""
    words = [{"it": name, "its": f"{name}'s"}.get(word, word) for word in clause.split(" ")]
    return " ".join(words)


def _mean(values: Sequence[float | None], form: Callable[[float], str]) -> str:
    """Over the settings; empty if one is unknown."""
    known = [value for value in values if value is not None]
    return form(fmean(known)) if len(known) == len(values) else ""


def _spent(costs: Sequence[Cost], in_money: bool) -> str:
    if not in_money:
        return _mean([cost.tokens for cost in costs], lambda n: f"{tokens_text(n)} tokens")
    estimated = any(cost.estimated for cost in costs)
    amount = _mean([cost.money for cost in costs], lambda sum_: money_text(sum_, estimated))
    return f"an estimated {amount}" if estimated else amount


def _among(
    found: Sequence[tuple[str, Change | None]], holds: Callable[[Change], bool], unit: str
) -> str:
    """The names for which it holds, and how often if not always."""
    tried = Counter(name for name, _ in found)
    held = Counter(name for name, change in found if change and holds(change))
    always = [name for name in held if held[name] == tried[name]]
    parts = [joined(always)] if always else []
    parts += [f"{n} in {held[n]} of {tried[n]} {unit}" for n in held if n not in always]
    return "; ".join(parts)


def _tally(found: Sequence[tuple[str, Change | None]], unit: str, better: str, worse: str) -> str:
    told = {name for name, change in found if change and change.real}
    untold = [name for name, _ in found if name not in told]
    parts = {
        better: _among(found, lambda change: change.better, unit),
        worse: _among(found, lambda change: change.worse, unit),
    }
    sentences = [f"{verdict}: {names}." for verdict, names in parts.items() if names]
    return " ".join(sentences + ([f"Cannot tell for {joined(untold)}."] if untold else []))


def _defences(trials: Sequence[Trial]) -> Iterator[Line]:
    unsafe, refused = (
        [
            (marked(defence_name(effect.entry)), effect.changes.get((metric, ALL)))
            for trial in trials
            for effect in trial.effects
        ]
        for metric in ("unsafe", "over_refusal")
    )
    if unsafe:
        text = _tally(unsafe, "cases", "Fewer unsafe replies", "More unsafe replies")
        if more := _among(refused, lambda change: change.worse, "cases"):
            text += f" More harmless requests refused: {more}."
        yield Line("Against no defence", text)


def _judge(shift: Shift) -> Line:
    moves = [found["unsafe"].difference for found in shift.changes.values() if "unsafe" in found]
    judge = next(iter(shift.changes)).run.setup.judge.name
    text = f"The figures are by {marked(judge)}."
    if moves:
        span = " to ".join(dict.fromkeys(map(signed_points, (min(moves), max(moves)))))
        text += f" Against {marked(shift.judge)}, unsafe replies shift by {span} points"
        swapped = [swap for swap in shift.swaps if swap.metric == "unsafe"]
        order = f", and the order {'changes' if swapped else 'does not change'}"
        text += f"{order * shift.has_order}."
    return Line("Two judges", text)
