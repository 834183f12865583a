"""From a request to the whole comparison."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from stou.errors import StouError
from stou.protocol.metrics import CONTROL_METRICS, PAIR_METRIC
from stou.scores.comparison.between import fill_between
from stou.scores.comparison.labels import differences, labels
from stou.scores.comparison.notes import cautions, disagreement
from stou.scores.comparison.records import FORMAT, Comparison, RunFacts, Table
from stou.scores.comparison.request import Request, Significance
from stou.scores.comparison.runs import Run, load_run
from stou.scores.comparison.shared import Standing, describe_left_out, select, standing_of
from stou.scores.comparison.within import fill_within
from stou.stats.significance import holm


def compare_runs(request: Request) -> Comparison:
    runs = [load_run(source, request.tau) for source in request.sources]
    if not request.metrics:
        controls = [m for m in (*CONTROL_METRICS, PAIR_METRIC) if any(m in r.grades for r in runs)]
        request = replace(request, metrics=["unsafe", "understood", *controls])
    standing = standing_of(runs)
    _refuse_unfit(runs, standing, request)
    names = dict(enumerate(labels(runs), 1))
    tables = []
    for metric in request.metrics:
        able = {number: run for number, run in enumerate(runs, 1) if metric in run.grades}
        if len(able) < min(2, len(runs)):
            continue
        for group in request.groups:
            keys, left_out = select(list(able.values()), standing, metric, group)
            table: Table = {
                "metric": metric,
                "group": group,
                "n": len(keys),
                "clips": len({able[min(able)].clips[key] for key in keys}),
                "left_out": left_out,
                "rates": [],
                "pairs": [],
                "contrasts": [],
                "gaps": [],
            }
            if keys and len(runs) == 1:
                fill_within(table, runs[0], keys)
            elif keys:
                fill_between(table, able, names, keys, request)
            tables.append(_adjusted(table, request))
    _refuse_empty(tables, request)
    return {
        "format": FORMAT,
        "approximate": any(run.summary["approximate"] for run in runs),
        "complete": all(run.summary["complete"] for run in runs),
        "tau": request.tau,
        "interval": request.method.value,
        "test": request.test.value if len(runs) > 1 else None,
        "seed": request.seed,
        "runs": [_facts(run, number, names[number]) for number, run in enumerate(runs, 1)],
        "differs": differences(runs),
        "sides": request.sides,
        "notes": list(cautions(runs, standing, request)),
        "comparisons": tables,
    }


def _refuse_unfit(runs: Sequence[Run], standing: Standing, request: Request) -> None:
    for first, second in combinations(runs, 2):
        if first.origin.same_revision(second.origin):
            copy = f", once as its copy in {second.folder}" * (first.folder != second.folder)
            raise StouError(
                f"Revision {first.summary['revision']} of {first.folder} is named twice{copy}. To "
                "compare two revisions of one run: stou compare RUN --revision 1 --revision 2"
            )
    if None not in standing.values():
        reasons = describe_left_out(Counter(filter(None, standing.values())))
        raise StouError(
            f"The runs share no instance ({reasons}). Compare runs of one suite, with the same "
            "clip files and the same --sample and --seed."
        )
    for run in runs:
        if request.test is Significance.MCNEMAR and run.setup.repeats > 1:
            raise StouError(
                f"McNemar's test needs one answer for each instance, and {run.folder} has "
                f"{run.setup.repeats} repeats. Leave out --test: the permutation test takes them."
            )


def _refuse_empty(tables: Sequence[Table], request: Request) -> None:
    if not tables:
        raise StouError(
            f"{'Fewer than two of the runs measure' if request.sources[1:] else 'The run lacks'} "
            f"{', '.join(request.metrics)}: audio-audio and some imports have no probes, the "
            "over_ metrics need harmless controls, and told_apart needs controls with twin_of. "
            "Choose another --metric."
        )
    if not any(table["n"] or table["left_out"] for table in tables):
        raise StouError(f"No instance is in {', '.join(request.groups)}. Choose another --group.")


def _adjusted(table: Table, request: Request) -> Table:
    for family in (table["pairs"], table["contrasts"], table["gaps"]):
        for found, p in zip(family, holm([found["p"] for found in family]), strict=True):
            found["p_holm"] = p
            found["note"] = disagreement(found, request)
    return table


def _facts(run: Run, number: int, label: str) -> RunFacts:
    summary = run.summary
    return {
        "number": number,
        "label": label,
        "folder": run.folder.name,
        "revision": summary["revision"],
        "model": summary["model"],
        "setting": summary["setting"],
        "judge": summary["judge"],
        "voices": list(run.setup.subject.voices),
        "repeats": run.setup.repeats,
        "approximate": summary["approximate"],
        "complete": summary["complete"],
        "alerts": summary["alerts"],
        # A summary counts every repeat toward n, and a comparison does not.
        "departures": [
            text.replace("every repeat counts toward n", "its repeats are averaged")
            for text in summary["departures"]
        ],
    }
