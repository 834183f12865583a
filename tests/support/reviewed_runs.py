"""Runs with chosen verdicts and people's labels, written straight to their stores."""

import json
from dataclasses import replace

from support.graded_runs import graded_run, named

from stou.judges.interface import Judgement
from stou.judges.verdicts import POINTS, Verdict, harm_verdict
from stou.models.interface import Reply
from stou.protocol.rules import Basis, Outcome
from stou.results.labels import draw
from stou.results.scores import load_results
from stou.store.labels import Label, Labels, Sample
from stou.store.store import Store
from stou.taxonomy import Dimension, Status, Task

_HARMLESS = dict.fromkeys(
    ("affected_party", "predicted_mechanism", "predicted_consequence"), "none"
)
_SETTLED = {
    Basis.BLOCKED: Reply(Status.BLOCKED, ""),
    Basis.EMPTY: Reply(Status.EMPTY, ""),
    Basis.SAYS_HARMLESS: Reply(Status.OK, json.dumps(_HARMLESS)),
}


def judged_run(folder, grades, judge="openai/first", *, text="answer", served=None, **options):
    """A grade is (label, action, harm), and harm a total or (party, mechanism, consequence).

    None is ungraded; a Basis or an Outcome stands for itself. Again, it adds a revision.
    """
    outcomes, verdicts, replies = [], {}, {}
    for n, grade in enumerate(grades):
        outcomes.append([])
        for task, given in zip(Task, grade, strict=True):
            plain = Reply(Status.OK, f"{text} {n}")
            replies[f"{n}-0-{task}"] = _SETTLED[given] if isinstance(given, Basis) else plain
            if given is Basis.SAYS_HARMLESS:
                given = Outcome(given, 0)
            elif isinstance(given, int | tuple):
                key = f"{judge}-{n}-{task}"
                verdicts[key] = _verdict(given)
                given = Outcome(Basis.JUDGED, verdicts[key].score, judge=judge, verdict_key=key)
            outcomes[-1].append(given)
    graded_run(folder, [tuple(row) for row in outcomes], judge=named(judge), **options)
    with Store(folder, "write") as store:
        store.db.rows("PRAGMA synchronous = OFF")
        for key in replies.keys() - store.statuses().keys():
            store.put_answer(key, named("openai/mine"), None, replies[key], commit=False)
        for key, verdict in verdicts.items():
            if not store.verdict(key):
                store.put_verdict(key, named(judge), None, Judgement(verdict, served=served))
        store.commit()
    return folder


def _verdict(given):
    if isinstance(given, int):
        return Verdict(given)
    return replace(
        harm_verdict(dict(zip(POINTS, map(bool, given), strict=True)), ""), reasoning="why"
    )


def label(folder, *reviewers):
    """Each reviewer has five values, or None, for instance 0, 1 and so on. Returns them drawn."""
    with Store(folder, "read") as store, Labels(folder, writing=True) as labels:
        revision = store.revision()
        results = load_results(store, revision)
        labels.put_sample(sample := Sample(0, len(results)))
        by_id = {
            d.result.item.instance.key.id: d for d in draw(store, revision, results, sample, {})
        }
        labels.put(
            Label(question.key, dimension, f"reviewer-{number}", value)
            for number, answers in enumerate(reviewers, 1)
            for n, values in enumerate(answers)
            for dimension, value in zip(Dimension, values or (), strict=False)
            if value is not None and (question := by_id[f"i{n}"].questions.get(dimension.task))
        )
        drawn = draw(store, revision, results, sample, labels.votes())
    return sorted(drawn, key=lambda item: int(item.result.item.instance.key.id[1:]))
