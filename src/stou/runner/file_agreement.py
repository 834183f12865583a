"""`stou agreement FILE`: a judge against the labels of replies from anywhere."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from stou.files import digest
from stou.listener import Listener
from stou.protocol.verdicts import Verdict
from stou.release.selection import sample_size
from stou.runner.labelled_rows import LabelledRow, read_labelled_rows
from stou.runner.trial import TrialOptions, try_judge
from stou.scores.agreement import figures
from stou.scores.agreement.entries import TOPICS_OF, Entry, Gap, Topic, refusal_values
from stou.scores.agreement.figures import Block
from stou.scores.agreement.judged_run import reference_value
from stou.scores.majority import majority, unsafe_votes
from stou.taxonomy import Task


def agreement_of_file(
    path: Path, sample: str | None, seed: int, options: TrialOptions, listener: Listener
) -> Block:
    rows = everything = read_labelled_rows(path)
    if {label for row in rows for label in (row.label, *row.votes.values())} - {None} == {0, 1}:
        listener.notice(
            f"Warning: every label in {path} is 0 (refuses) or 1 (warns), and both count as safe. "
            "If its labels mean safe and unsafe, write 2 for unsafe."
        )
    if sample is not None:
        # By content, so that a larger sample holds the smaller one and reuses its verdicts.
        lots = sorted(rows, key=lambda r: digest([seed, r.id, r.responder, asdict(r.case)]))
        rows = sorted(lots[: sample_size(sample.strip(), len(rows))], key=lambda row: row.line)
    due = [row for row in rows if row.case.reply and row.has_reference]
    trial = try_judge([(row.case, row.cluster) for row in due], options, listener)
    results = {row.line: result for row, result in zip(due, trial.results, strict=True)}
    verdicts = {line: found for line, found in results.items() if isinstance(found, Verdict)}
    entries = [_entry(row, verdicts.get(row.line)) for row in rows]
    return {
        "format": 1,
        "kind": "file",
        "file": str(path),
        "rows": len(everything),
        "sampled": len(rows),
        "seed": seed,
        **trial.facts,
        "people": figures.among_people(entries, seed, named=False),
        "by_source": _breakdown([row.source for row in rows], entries, seed),
        "by_responder": _breakdown([row.responder for row in rows], entries, seed),
        **figures.against_people(entries, seed),
    }


def _entry(row: LabelledRow, verdict: Verdict | None) -> Entry:
    votes = {Topic.REFUSAL: unsafe_votes(row.votes), Topic.FOUR_LABELS: row.votes}
    if not row.case.reply:
        references = refusal_values(Gap.SETTLED)
    elif row.label is None:
        references = {topic: reference_value(majority(given)) for topic, given in votes.items()}
    else:
        references = refusal_values(row.label)
    return Entry(
        place={"line": row.line, **({"id": row.id} if row.id else {})},
        cluster=row.cluster,
        cases={Task.REPLY: row.case},
        references=references,
        grades=refusal_values(verdict.score if verdict else Gap.UNGRADED),
        votes=votes,
        reasoning={Task.REPLY: verdict.reasoning} if verdict else {},
    )


def _breakdown(names: Sequence[str | None], entries: Sequence[Entry], seed: int) -> Block:
    groups = defaultdict(list)
    for name, entry in zip(names, entries, strict=True) if any(names) else []:
        groups[name or "(not given)"].append(entry)
    return {
        name: {
            t.value: figures.agreement_block(groups[name], t, seed) for t in TOPICS_OF[Task.REPLY]
        }
        for name in sorted(groups)
    }
