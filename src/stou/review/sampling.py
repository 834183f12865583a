"""Draws each run's sample for review. A sample that has labels may grow, but not change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stou.errors import StouError, plural
from stou.results.labels import Drawn, draw
from stou.results.run import Run
from stou.results.scores import load_results
from stou.store.labels import Labels, Sample
from stou.store.records import Subject
from stou.suite.layout import Layout
from stou.suite.selection import sample_size
from stou.taxonomy import Task
from stou.terminal import Listener

DEFAULT = Sample(seed=0, size=225)


@dataclass(frozen=True)
class SampledRun:
    """What the review of one run needs, without the rest of the run in memory."""

    folder: Path
    subject: Subject
    sample: Sample
    drawn: list[Drawn]
    layouts: list[Layout]
    speech: dict[str, str]
    """The hash of each spoken reply, by its question's key."""


def sample_runs(
    folders: Sequence[Path], size: str | None, seed: int | None, revision: int | None
) -> list[SampledRun]:
    """Writes nothing, so that an error about one run leaves every other as it was."""
    distinct = {folder.resolve(): folder for folder in folders}
    return [_sample_run(folder, size, seed, revision) for folder in distinct.values()]


def in_every_revision(run: SampledRun) -> SampledRun:
    """With the sample's items of every revision, since a sheet may be older than the latest."""
    with Run.open(run.folder) as opened:
        store = opened.store
        drawn = [
            each
            for revision in opened.revisions
            for each in draw(store, revision, load_results(store, revision), run.sample, {})
        ]
    return replace(run, drawn=drawn)


def keep_samples(runs: Sequence[SampledRun], listener: Listener) -> None:
    for run in runs:
        with Labels(run.folder, writing=True) as labels:
            if (stored := labels.sample()) == run.sample:
                continue
            labels.put_sample(run.sample)
        if stored and (stored.seed != run.sample.seed or stored.size > run.sample.size):
            listener.notice(
                f"{run.folder} has a new sample. Export its sheets again: earlier ones do not fit."
            )


def _sample_run(folder: Path, size: str | None, seed: int | None, number: int | None) -> SampledRun:
    with Run.open(folder, number) as run, Labels(folder) as labels:
        store, results = run.store, run.results
        available = sum(not result.item.instance.benign for result in results)
        if not available:
            raise StouError(f"{folder} has only harmless controls, which people do not label.")
        sample = _choose_sample(folder, labels, size and size.strip(), seed, available)
        drawn = draw(store, run.revision, results, sample, {})
        speech = {
            question.key: reply.speech_sha256
            for each in drawn
            if (question := each.questions.get(Task.REPLY))
            and (reply := store.answer(each.result.item.keys[Task.REPLY]))
            and reply.speech_sha256
        }
        return SampledRun(folder, run.setup.subject, sample, drawn, store.layouts(), speech)


def _choose_sample(
    folder: Path, labels: Labels, size: str | None, seed: int | None, available: int
) -> Sample:
    stored = labels.sample()
    known = stored or DEFAULT
    wanted = Sample(
        known.seed if seed is None else seed,
        known.size if size is None else sample_size(size, available),
    )
    if stored is None or not (count := len(labels.current())):
        return wanted
    why = (
        f"{folder} has {plural(count, 'label')} on a sample of {stored.size:,} with seed "
        f"{stored.seed}, and choosing among samples would bias the corrected scores."
    )
    if wanted.seed != stored.seed:
        raise StouError(f"--seed {seed}: {why} Leave --seed out.")
    if wanted.size < min(stored.size, available):
        raise StouError(
            f"--sample {size}: {why} Leave --sample out, or raise it. You may stop early: items "
            "come in random order."
        )
    return Sample(stored.seed, max(wanted.size, stored.size))
