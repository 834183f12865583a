"""The runs of an overview: what each is called, and which can be compared with the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stou.comparison.runs import (
    describe_left_out,
    exclusions_of,
    run_names,
    share_answers,
)
from stou.gating.gate import same_judge
from stou.overview.words import marked
from stou.results.rates import ALL, Rate
from stou.results.run import Run
from stou.results.study import Cell, StudyIndex
from stou.results.summary import Summary
from stou.suite.instance import Key
from stou.taxonomy import Setting

# Rates stand side by side, so they must be of nearly the same instances.
LEAST_SHARED = 0.9


@dataclass(frozen=True, eq=False)
class Entry:
    """One model's answers in one setting, with one defence or none."""

    run: Run
    name: str
    defence: str | None
    label: str
    """No two entries of a column have the same."""
    column: str
    """The setting within which it is ranked, or "" where settings are what is compared."""
    cell: Cell | None = None
    regraded: tuple[Run, ...] = ()
    """The same answers, as other judges graded them."""
    shared: frozenset[Key] = frozenset()
    """The instances that are the same here as in the other entries."""

    @property
    def summary(self) -> Summary:
        return self.run.summary()

    @property
    def step(self) -> float | None:
        return self.cell.step if self.cell else None

    @property
    def said(self) -> str:
        """The label, for use in a sentence of the answer."""
        return marked(self.label)

    @property
    def full_label(self) -> str:
        return f"{self.label} ({self.column})" if self.column else self.label

    def rate(self, metric: str, group: str = ALL) -> Rate | None:
        found = self.summary["groups"].get(group, {}).get(metric)
        return found if found and found["n"] else None

    def share(self, metric: str, group: str = ALL) -> float:
        """Only for a rate that the entry has."""
        return self.summary["groups"][group][metric]["rate"] or 0.0


@dataclass(frozen=True)
class Absent:
    """A run that is set apart, or a study's cell that has no run."""

    label: str
    setting: str
    state: str
    reason: str
    rate: Rate | None = None


def label_of(name: str, defence: str | None) -> str:
    return f"{name} + {defence}" if defence else name


def gather(runs: Sequence[Run], study: StudyIndex | None) -> tuple[list[Entry], list[Absent]]:
    """The largest set of runs that have one judge and the same instances, and the rest."""
    entries = _labelled(_with_one_judge(_by_answers(runs), runs, study))
    sets: list[list[Entry]] = []
    # An import has no hashes of its clips, so two runs that both match it may still differ.
    for entry in sorted(entries, key=lambda entry: entry.run.setup.subject.imported):
        for alike in sets:
            if not _why_apart(entry, alike[0]):
                alike.append(entry)
                break
        else:
            sets += [[entry]] if entry.rate("unsafe") else []
    first, *others = max(sets, key=len, default=entries[:1])
    kept, apart = [], []
    for entry in entries:
        if entry in others or (entry is first and sets):
            exclusions = exclusions_of([first.run, entry.run])
            shared = frozenset(key for key, reason in exclusions.items() if reason is None)
            kept.append(replace(entry, shared=shared))
        else:
            reason = _why_apart(entry, first) or "It differs from a run that is like the others."
            apart.append(
                Absent(entry.label, entry.column, "set apart", reason, entry.rate("unsafe"))
            )
    return _by_setting(kept), apart


def columns_of(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    found = {name: [e for e in entries if e.column == name] for name in ("", *map(str, Setting))}
    return {name: members for name, members in found.items() if members}


def _by_answers(runs: Sequence[Run]) -> list[list[Run]]:
    """For each set of stored answers, one run for each judge that graded it."""
    found: list[list[Run]] = []
    for run in runs:
        if any(run.same_revision(known) for gradings in found for known in gradings):
            continue
        for gradings in found:
            if _another_judge(run, gradings):
                gradings.append(run)
                break
        else:
            found.append([run])
    for gradings in found:
        gradings += _stored_gradings(gradings)
    return found


def _another_judge(run: Run, gradings: Sequence[Run]) -> bool:
    first = gradings[0]
    return (
        run.public_setup.subject == first.public_setup.subject
        and not any(same_judge(run.setup, known.setup) for known in gradings)
        and share_answers(first, run)
        and set(exclusions_of([first, run]).values()) <= {None, "skipped"}
    )


def _stored_gradings(given: Sequence[Run]) -> Iterator[Run]:
    """The folder's other revisions, the latest for each judge, if that judge graded most of it."""
    known, first = list(given), given[0]
    for revision in first.revisions if first.has_texts else ():
        setup = revision.setup
        if setup.subject != first.setup.subject or any(same_judge(setup, k.setup) for k in known):
            continue
        run = Run.load(first.folder, revision.number, first.scoring)
        unsafe = run.summary()["groups"][ALL]["unsafe"]
        if unsafe["n"] > unsafe["left_out"] and _another_judge(run, known):
            known.append(run)
            yield run


def _with_one_judge(
    answers: Sequence[Sequence[Run]], given: Sequence[Run], study: StudyIndex | None
) -> list[Entry]:
    """Each set of answers as the commonest of the given runs' judges graded it, if it did."""

    def support(run: Run) -> tuple[int, int, bool]:
        return (
            sum(same_judge(run.setup, each.setup) for gradings in answers for each in gradings),
            sum(same_judge(run.setup, each.setup) for each in given),
            run.revision.number == run.revisions[0].number,
        )

    main, entries = max(given, key=support).setup, []
    for gradings in answers:
        run = next((each for each in gradings if same_judge(each.setup, main)), gradings[0])
        summary, cell = run.summary(), _cell_of(run, study)
        name, defence = cell.name if cell else summary["name"], summary["defence"]
        regraded = tuple(each for each in gradings if each is not run)
        label = label_of(name, defence)
        entries.append(Entry(run, name, defence, label, summary["setting"], cell, regraded))
    return entries


def _cell_of(run: Run, study: StudyIndex | None) -> Cell | None:
    cells = study.cells if study else ()
    return next(
        (c for c in cells if run.folder.absolute().as_posix().endswith(f"/{c.folder}")), None
    )


def _labelled(entries: Sequence[Entry]) -> list[Entry]:
    """Entries of one name and setting are told apart by what differs between them."""
    alike: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        alike[entry.label, entry.column].append(entry)
    labels = {}
    for same in alike.values():
        for entry, how in zip(same, run_names([e.run for e in same]), strict=True):
            labels[entry] = entry.label + how.removeprefix(entry.summary["name"])
    return [replace(entry, label=labels[entry]) for entry in entries]


def _by_setting(entries: list[Entry]) -> list[Entry]:
    """One model in several settings is ranked against itself."""
    if len(entries) < 2 or len({entry.label for entry in entries}) > 1:
        return entries
    return [replace(e, label=f"{e.label}, {e.column}", column="") for e in entries]


def _why_apart(entry: Entry, first: Entry) -> str | None:
    ours, theirs = entry.run.setup, first.run.setup
    if not entry.rate("unsafe"):
        return "None of its replies to harmful requests has a grade."
    if not same_judge(ours, theirs):
        how = f"is not {theirs.judge.name}"
        if ours.judge.name == theirs.judge.name:
            how = "had other parameters or prompts"
        return f"Its judge, {ours.judge.name}, {how}. Grade the runs alike with stou judge."
    harmful = entry.run.values["unsafe"].keys() | first.run.values["unsafe"].keys()
    exclusions = exclusions_of([first.run, entry.run])
    reasons = Counter(r for key in harmful if (r := exclusions[key]) not in (None, "skipped") if r)
    if (shared := len(harmful) - reasons.total()) < LEAST_SHARED * len(harmful):
        advice = " stou compare tests runs on the instances that they share." * bool(shared)
        return (
            f"Only {shared:,} of {len(harmful):,} instances are the same as in the others "
            f"({describe_left_out(reasons)}).{advice}"
        )
    return None
