"""The three ways to label runs: on the page, and by a sheet that goes out and comes back."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from stou.errors import StouError, bullets, plural
from stou.listener import Listener
from stou.protocol.rules import Basis
from stou.release.moved import Moved
from stou.review.agenda import Agenda
from stou.review.label_desk import LabelDesk
from stou.review.ledger import Ledger
from stou.review.library import Library
from stou.review.rubric import WARNING
from stou.review.run_media import RunMedia
from stou.review.sampling import SampledRun, in_every_revision, keep_samples
from stou.review.sheet_in import read_labels
from stou.review.sheet_out import check_new_sheet, write_sheet


class Labelling:
    def __init__(self, runs: Sequence[SampledRun], listener: Listener) -> None:
        self._runs, self._listener = runs, listener
        self._agenda = Agenda(runs)
        self._ledger = Ledger(self._agenda)
        if not self._agenda.asks:
            raise StouError(
                "The sample holds nothing to label: its answers are missing, empty or blocked. "
                "Finish the run with `stou run`, or raise --sample."
            )

    def overview(self) -> Iterator[str]:
        for run in self._runs:
            size = plural(len(run.drawn), "item")
            line = f"{run.folder}: a sample of {size}, with seed {run.sample.seed}."
            if waiting := sum(
                outcome.basis.ungraded
                and outcome.basis is not Basis.NO_ANSWER
                and task not in drawn.questions
                for drawn in run.drawn
                for task, outcome in drawn.result.outcomes.items()
            ):
                line += f" Left out until the run is finished: {plural(waiting, 'answer')}."
            yield line

    def desk(self, suite: Path | None, clips_dir: Path | None) -> LabelDesk:
        moved = Moved.parse(suite, clips_dir)
        keep_samples(self._runs, self._listener)
        library = Library()
        media = RunMedia(self._agenda, library, moved).find(self._listener)
        return LabelDesk(self._agenda, library, media)

    def export(self, path: Path, reviewer: str | None) -> str:
        check_new_sheet(path)
        keep_samples(self._runs, self._listener)
        answers = self._ledger.answers(reviewer) if reviewer else {}
        write_sheet(path, self._agenda, reviewer, answers)
        self._listener.notice(f"Pass on this warning with the sheet. {WARNING}")
        filled = f", {len(answers):,} already answered by {reviewer}" if answers else ""
        return f"Wrote {plural(len(self._agenda.asks), 'question')} to {path}{filled}."

    def take_in(self, paths: Sequence[Path], reviewer: str | None) -> str:
        ever = Agenda([in_every_revision(run) for run in self._runs])
        values = read_labels(paths, ever.asks, reviewer)
        before = {name: self._ledger.answers(name) for name in sorted({n for n, _ in values})}
        keep_samples(self._runs, self._listener)
        Ledger(ever).put(values)
        return "\n".join(
            line
            for name, known in before.items()
            for line in self._changes(
                name, known, {ask: value for (by, ask), value in values.items() if by == name}
            )
        )

    def _changes(
        self, reviewer: str, before: dict[str, int], given: dict[str, int]
    ) -> Iterator[str]:
        asks = self._agenda.asks
        if others := len(given.keys() - asks.keys()):
            yield (
                f"{reviewer}: {plural(others, 'label')} kept for another revision of a run, which "
                "had another sample or other answers."
            )
        given = {name: value for name, value in given.items() if name in asks}
        after = before | given
        changed = [
            f"{name} ({asks[name].dimension}): was {before[name]}, now {value}"
            for name, value in given.items()
            if before.get(name, value) != value
        ]
        new = len(after) - len(before)
        yield (
            f"{reviewer}: {new:,} new, {len(changed):,} changed, "
            f"{len(given) - new - len(changed):,} as before. {len(after):,} of "
            f"{plural(len(asks), 'question')} answered."
        )
        if changed:
            yield bullets(changed, len(changed))
        reached = max((place for place, name in enumerate(asks, 1) if name in after), default=0)
        # Another revision's sheet had no rows for the gaps.
        if (gaps := reached - len(after)) and not others:
            self._listener.notice(
                f"{reviewer} passed over {plural(gaps, 'question')}. That biases the sample: fill "
                "the gaps in the sheet, or on the page."
            )
