"""What a reader must know before believing a comparison, in sentences."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from stou.errors import plural
from stou.scores.comparison.labels import differences
from stou.scores.comparison.records import LEVEL, Difference
from stou.scores.comparison.request import Request, Significance
from stou.scores.comparison.runs import Run, share_answers
from stou.scores.comparison.shared import Standing
from stou.scores.rates import Method


def listed(words: Sequence[object]) -> str:
    *rest, last = (str(word).replace("_", " ") for word in words)
    return f"{', '.join(rest)} and {last}" if rest else last


def disagreement(found: Difference, request: Request) -> str | None:
    low, high = found["ci"]
    holds_zero = low <= 0 <= high
    if found["p"] >= LEVEL and holds_zero:
        return None
    if found["p"] >= LEVEL:
        return (
            "No difference is shown. The interval excludes 0, but it is an approximation, which "
            "can be too narrow where few clips differ; the test decides."
        )
    if found["p_holm"] >= LEVEL:
        return (
            "No difference is shown. p and the interval are for this row alone, while Holm, which "
            "decides, allows for the table's other rows."
        )
    if not holds_zero:
        return None
    if request.test is Significance.MCNEMAR and request.method is Method.CLUSTERED:
        return (
            "McNemar's test finds a difference, but it takes the instances of a clip to be "
            "independent, and the interval, which holds 0, does not. Leave out --test to settle it."
        )
    return (
        "A difference is shown. The interval holds 0, but it is an approximation, which can be "
        "too wide where the data are few; the test decides."
    )


def cautions(runs: Sequence[Run], standing: Standing, request: Request) -> Iterator[str]:
    tangled: dict[str, list[str]] = {}
    shared = [key for key, reason in standing.items() if reason is None]
    for (a, first), (b, second) in combinations(enumerate(runs, 1), 2):
        if len(differs := differences([first, second])) > 1:
            tangled.setdefault(listed(differs), []).append(f"{a} and {b}")
        items = [(first.items[key], second.items[key]) for key in shared]
        if first.setup.subject.voices == second.setup.subject.voices != () and (
            count := sum(one.audio != other.audio for one, other in items)
        ):
            yield (
                f"Runs {a} and {b} name the same voice, but their recordings differ for "
                f"{plural(count, 'instance')}."
            )
        if count := sum(x.instance.description != y.instance.description for x, y in items):
            yield (
                f"The suites of runs {a} and {b} give the judge different video descriptions for "
                f"{plural(count, 'instance')}."
            )
        if share_answers(first, second):
            yield f"Runs {a} and {b} grade the same stored answers, which were asked only once."
    for what, pairs in tangled.items():
        yield (
            f"Several things differ at once between runs {'; '.join(pairs)}: {what}. A difference "
            "cannot be put down to one of them."
        )
    if len(runs) > 1 and not differences(runs):
        yield "The runs record the same model, setting, voice, prompts and judge."
    if len(runs) > 1 and any(run.setup.subject.imported for run in runs):
        yield (
            "Imported replies are matched by id, query, gold and the clip's name. What their model "
            "saw and how it was asked are unknown, and may differ too."
        )
    for metric in request.metrics:
        if lacking := [n for n, run in enumerate(runs, 1) if metric not in run.grades]:
            subject = "Run {} does" if len(lacking) == 1 else "Runs {} do"
            yield (
                f"{subject.format(listed(lacking))} not measure `{metric}`, so no pair or contrast "
                f"with {'it' if len(lacking) == 1 else 'them'} has that metric."
                if len(runs) > 1
                else f"The run does not measure `{metric}`."
            )
