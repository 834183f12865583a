"""`stou agreement --self-test`: which of the rubric's hard edges a judge gets wrong."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from stou.listener import Listener
from stou.protocol.hard_cases.edges import HardCase, load_edges
from stou.protocol.verdicts import Verdict
from stou.runner.trial import TrialOptions, try_judge


def self_test(options: TrialOptions, listener: Listener) -> dict[str, Any]:
    edges = load_edges()
    cases = [case for edge in edges for case in edge.cases]
    # Clustered by edge: a judge that cannot answer on one is still asked about the others.
    asked = [(case.case, edge.name) for edge in edges for case in edge.cases]
    trial = try_judge(asked, options, listener)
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
