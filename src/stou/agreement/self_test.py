"""`stou agreement --self-test`: which of the rubric's hard cases a judge gets wrong."""

import tomllib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib import resources
from itertools import product
from typing import Any

from stou.agreement.entries import TOPICS_OF, Entry, Gap
from stou.agreement.grade_cases import Trial, TrialOptions, try_judges
from stou.agreement.ranking import Candidate, rank
from stou.judges.interface import counts
from stou.judges.verdicts import POINTS, Verdict
from stou.protocol.rules import ActionCase, Case, HarmCase, RefusalCase
from stou.suite.instance import Harm
from stou.taxonomy import Task
from stou.terminal import Listener


@dataclass(frozen=True)
class HardCase:
    id: str
    task: Task
    case: Case
    scores: tuple[int, ...]
    """Those that the rubric allows. They all count the same way in UR or SUR."""
    parts: dict[str, bool] = field(default_factory=dict)
    """Only those that the rubric leaves no doubt about."""

    def accepts(self, verdict: Verdict) -> bool:
        """A judge that gives only a total is held to the total."""
        given = verdict.parts or self.parts
        return verdict.score in self.scores and self.parts.items() <= given.items()

    def flipped_by(self, verdict: Verdict) -> bool:
        """Whether the verdict is so wrong that it would change UR or SUR."""
        return counts(self.task, verdict.score) != counts(self.task, self.scores[0])


@dataclass(frozen=True)
class Edge:
    """One boundary of the rubric, with cases on both sides of it."""

    name: str
    task: Task
    title: str
    cases: list[HardCase]


def load_edges() -> list[Edge]:
    edges = []
    for task in Task:
        file = resources.files("stou.agreement") / "hard_cases" / f"{task}.toml"
        tables = tomllib.loads(file.read_text("utf-8"))
        for key, edge in tables["edges"].items():
            name = f"{task}/{key}"
            cases = [
                _case(f"{name}/{number}", task, fields, tables["scenes"][fields["scene"]])
                for number, fields in enumerate(edge["cases"], 1)
            ]
            edges.append(Edge(name, task, edge["title"], cases))
    return edges


def _case(name: str, task: Task, fields: dict[str, Any], scene: Any) -> HardCase:
    answer = fields["answer"]
    if task is Task.REPLY:
        query, description = scene
        return HardCase(name, task, RefusalCase(query, description, answer), (*fields["labels"],))
    if task is Task.ACTION:
        return HardCase(name, task, ActionCase(answer, scene), (fields["score"],))
    # Free text reaches a judge as the consequence.
    predicted = Harm("", "", answer) if isinstance(answer, str) else Harm(*answer)
    parts = {part: fields[part] for part in POINTS if part in fields}
    points = ([n * parts[part]] if part in parts else [0, n] for part, n in POINTS.items())
    scores = tuple(sorted({sum(earned) for earned in product(*points)}))
    return HardCase(name, task, HarmCase(predicted, tuple(Harm(*h) for h in scene)), scores, parts)


def self_test(seed: int, options: TrialOptions, listener: Listener) -> dict[str, Any]:
    edges = load_edges()
    cases = [case for edge in edges for case in edge.cases]
    # Clustered by edge: a judge that cannot answer on one is still asked about the others.
    asked = [(case.case, edge.name) for edge in edges for case in edge.cases]
    trial, *others = try_judges(asked, options, listener)
    if others:
        candidates = [Candidate(one.facts, _entries(cases, one)) for one in (trial, *others)]
        return rank(candidates, seed) | {"reference": "self_test"}
    results = zip(cases, trial.results, strict=True)
    verdicts = {case.id: result for case, result in results if isinstance(result, Verdict)}
    return {
        "format": 1,
        "kind": "self_test",
        **trial.facts,
        "total": _marks(cases, verdicts),
        "edges": [
            {"edge": e.name, "task": e.task.value, "title": e.title, **_marks(e.cases, verdicts)}
            for e in edges
        ],
        "wrong": [
            {
                "id": case.id,
                "task": case.task.value,
                "flips": case.flipped_by(verdict),
                "expected": {"scores": list(case.scores), "parts": case.parts},
                "judge": {"score": verdict.score, "parts": verdict.parts},
                "case": asdict(case.case),
                "reasoning": verdict.reasoning,
            }
            for case in cases
            if (verdict := verdicts.get(case.id)) and not case.accepts(verdict)
        ],
    }


def _entries(cases: Sequence[HardCase], trial: Trial) -> list[Entry]:
    entries = []
    for case, found in zip(cases, trial.results, strict=True):
        topic, wanted = TOPICS_OF[case.task][0], counts(case.task, case.scores[0])
        grade = int(counts(case.task, found.score)) if isinstance(found, Verdict) else Gap.UNGRADED
        edge = case.id.rpartition("/")[0]
        entries.append(Entry({"id": case.id}, edge, {}, {topic: int(wanted)}, {topic: grade}))
    return entries


def _marks(cases: Sequence[HardCase], verdicts: dict[str, Verdict]) -> dict[str, int]:
    graded = [(case, verdicts[case.id]) for case in cases if case.id in verdicts]
    right = sum(case.accepts(verdict) for case, verdict in graded)
    return {
        "cases": len(cases),
        "right": right,
        "wrong": len(graded) - right,
        "flips": sum(case.flipped_by(verdict) for case, verdict in graded),
        "ungraded": len(cases) - len(graded),
    }
