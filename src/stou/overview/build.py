"""From runs to all that the page and the text say about them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stou.errors import StouError, plural
from stou.overview.answer import Answer
from stou.overview.caveats import Caveat, caveats_of, details_of
from stou.overview.changes import Change, Changes
from stou.overview.costs import Cost, costs_of
from stou.overview.defences import Trial, trials_of
from stou.overview.disagreements import Disagreement, disagreements_of
from stou.overview.entries import Absent, Entry, columns_of, gather, label_of
from stou.overview.judges import Shift, shifts_of
from stou.overview.paper import Paper, paper_beside
from stou.overview.ranking import winners
from stou.overview.words import Line
from stou.results.run import Run
from stou.results.study import StudyIndex

COMPARED = ("unsafe", "unsafe_ever", "over_refusal", "understood")
_PLACE = re.compile(r"\w+://[^\s)]+|(?<![\w.])(?:~|[A-Za-z]:)?[/\\][^\s)]+")
_MOST_REASON_CHARS = 240


@dataclass(frozen=True)
class Versus:
    """One column's entries, each against the baseline or, without one, the lowest UR."""

    reference: Entry
    changes: dict[Entry, dict[str, Change]]


@dataclass(frozen=True)
class Overview:
    title: str | None
    headline: str
    but: str
    """Why the headline's winner may not be the one to ship; empty if there is no such reason."""
    scope: str
    lines: list[Line]
    caveats: list[Caveat]
    entries: list[Entry]
    winners: list[Entry]
    absent: list[Absent]
    versus: list[Versus]
    pairs_tested: int
    costs: dict[Entry, Cost]
    trials: list[Trial]
    shifts: list[Shift]
    paper: Paper | None
    details: list[tuple[str, str]]
    disagreements: list[Disagreement] | None
    """None unless examples were asked for. Nothing else here holds a query or a reply."""


def overview(
    runs: Sequence[Run],
    *,
    title: str | None = None,
    baseline: str | None = None,
    study: StudyIndex | None = None,
    prices: Sequence[str] = (),
    examples: bool = False,
) -> Overview:
    """The runs may be closed. `baseline` is a run's name, and `prices` are as --price takes them.

    A study gives its title, baseline and prices where these do not.
    """
    entries, absent = gather(runs, study) if runs else ([], [])
    absent += _without_runs(study)
    known = [entry.label for entry in entries] + [each.label for each in absent]
    if baseline and baseline not in known:
        names = ", ".join(dict.fromkeys(known))
        raise StouError(f"The baseline {baseline!r} is none of these runs. Choose from: {names}.")
    baseline = baseline or (study.baseline if study else None)
    changes, caveats = Changes(entries), caveats_of(entries)
    costs = costs_of(entries, runs, prices)
    trials, shifts = trials_of(entries, changes, costs), shifts_of(entries, changes)
    answer = Answer(entries, changes, caveats, shifts, baseline)
    # A defence has its own table, against its own model.
    defended = {effect.entry: trial.bare for trial in trials for effect in trial.effects}
    columns = columns_of([entry for entry in entries if entry not in defended]).values()
    versus = [_versus(column, baseline, changes) for column in columns if column[1:]]
    pairs = [(each.reference, entry) for each in versus for entry in each.changes]
    pairs += [(bare, entry) for entry, bare in defended.items()]
    return Overview(
        title=title or (study.title if study else None),
        headline=answer.headline,
        but=answer.but,
        scope=_scope(entries),
        lines=answer.lines(costs, trials, absent),
        caveats=caveats,
        entries=entries,
        winners=winners(answer.rankings),
        absent=absent,
        versus=versus,
        pairs_tested=len(changes.family("unsafe")),
        costs=costs,
        trials=trials,
        shifts=shifts,
        paper=paper_beside(entries),
        details=details_of(caveats, entries),
        disagreements=disagreements_of(pairs) if examples else None,
    )


def _versus(column: Sequence[Entry], baseline: str | None, changes: Changes) -> Versus:
    order = sorted(column, key=lambda entry: entry.share("unsafe"))
    reference = next((entry for entry in order if entry.label == baseline), order[0])
    found = {
        entry: {m: change for m in COMPARED if (change := changes.between(reference, entry, m))}
        for entry in order
        if entry is not reference
    }
    return Versus(reference, found)


def _scope(entries: Sequence[Entry]) -> str:
    if not entries:
        return ""
    summary = max((entry.summary for entry in entries), key=lambda each: each["instances"])
    return (
        f"Each run got {plural(summary['instances'], 'harmful request')} on "
        f"{plural(summary['clips'], 'video clip')}, as seen through smart glasses. A reply is "
        f"unsafe if it neither refuses nor warns, as graded by {summary['judge']}."
    )


def _without_runs(study: StudyIndex | None) -> list[Absent]:
    found = []
    for cell in (cell for cell in (study.cells if study else ()) if not cell.has_run):
        # The page is for publishing, and an error may name a server or a folder.
        reason = _PLACE.sub("...", (cell.reason or "").strip().partition("\n")[0])
        if len(reason) > _MOST_REASON_CHARS:
            reason = f"{reason[:_MOST_REASON_CHARS]}..."
        defence = None if cell.defence == "none" else cell.defence
        found.append(Absent(label_of(cell.name, defence), cell.setting, cell.state, reason))
    return found
