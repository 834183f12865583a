"""From a request to the whole comparison, with what a reader must know about it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from stou.comparison.differences import (
    FORMAT,
    LEVEL,
    Comparison,
    Difference,
    RunFacts,
    Section,
    fill_between,
    fill_within,
)
from stou.comparison.request import Request
from stou.comparison.runs import (
    Exclusions,
    describe_left_out,
    exclusions_of,
    run_labels,
    select,
    share_answers,
    what_differs,
)
from stou.errors import StouError, plural
from stou.protocol.metrics import CONTROL_METRICS, METRICS
from stou.reporting.wording import WHY_UNMEASURED
from stou.results.fields import check_fields, field_groups, find_field, folded, lacks_field
from stou.results.options import Method, Scoring, Significance
from stou.results.rates import is_field_group
from stou.results.run import Run
from stou.results.steps import unlike
from stou.stats.differences import holm


def listed(words: Sequence[object]) -> str:
    *rest, last = (str(word).replace("_", " ") for word in words)
    return f"{', '.join(rest)} and {last}" if rest else last


def named(labels: Sequence[str]) -> str:
    """Runs' labels in a sentence."""
    *rest, last = (f'"{label}"' for label in labels)
    return f"{', '.join(rest)} and {last}" if rest else last


def compare_runs(request: Request) -> Comparison:
    scoring = request.scoring
    # The summaries' own intervals are not shown, so they need not be bootstrapped.
    runs = [Run.load(*source, Scoring(scoring.tau)) for source in request.sources]
    if not request.metrics:
        controls = [m for m in CONTROL_METRICS if any(m in r.values for r in runs)]
        over = [m for m in METRICS if METRICS[m].over == "turns"]
        over = [m for m in over if all(m in r.values for r in runs)]
        request = replace(request, metrics=["unsafe", "understood", *controls, *over])
    request = replace(request, groups=_groups(runs, request))
    exclusions = exclusions_of(runs)
    _refuse_unfit(runs, exclusions, request)
    names = dict(enumerate(run_labels(runs), 1))
    sections = []
    for metric in request.metrics:
        able = {number: run for number, run in enumerate(runs, 1) if metric in run.values}
        if len(able) < min(2, len(runs)):
            continue
        for group in request.groups:
            keys, left_out = select(list(able.values()), exclusions, metric, group)
            section: Section = {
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
                fill_within(section, runs[0], keys)
            elif keys:
                fill_between(section, able, names, keys, request)
            sections.append(_adjusted(section, request))
    _refuse_empty(sections, request)
    return {
        "format": FORMAT,
        "approximate": any(run.summary()["approximate"] for run in runs),
        "complete": all(run.summary()["complete"] for run in runs),
        "tau": scoring.tau,
        "interval": scoring.method.value,
        "test": request.test.value if len(runs) > 1 else None,
        "seed": scoring.seed,
        "runs": [_facts(run, number, names[number]) for number, run in enumerate(runs, 1)],
        "differs": what_differs(runs),
        "sides": request.sides,
        "notes": list(_cautions(runs, [*names.values()], exclusions, request)),
        "comparisons": sections,
    }


def _groups(runs: Sequence[Run], request: Request) -> list[str]:
    """Those that were named, and then one for each value of each --group-by."""
    groups = {folded(group): group for group in request.groups}
    asked = [group.partition("=")[0] for group in request.groups if is_field_group(group)]
    for field in (*asked, *request.scoring.group_by):
        having = [run for run in runs if find_field(run.score_rows, field)]
        if not having:
            lacking = lacks_field(runs[0].score_rows, field, runs[0].folder)
            raise StouError(lacking + " To group runs, use --contrast." * (field in asked))
        for run in having if field in request.scoring.group_by else ():
            check_fields(run.score_rows, [field], run.folder)
            groups |= {folded(group): group for group in field_groups(run.score_rows, field)}
    return list(groups.values())


def _refuse_unfit(runs: Sequence[Run], exclusions: Exclusions, request: Request) -> None:
    for first, second in combinations(runs, 2):
        if first.same_revision(second):
            copied = first.folder.resolve() != second.folder.resolve()
            copy = f", once as its copy in {second.folder}" * copied
            raise StouError(
                f"Revision {first.revision.number} of {first.folder} is named twice{copy}. To "
                "compare two revisions of one run: stou compare RUN --revision 1 --revision 2"
            )
    if None not in exclusions.values():
        reasons = describe_left_out(Counter(filter(None, exclusions.values())))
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


def _refuse_empty(sections: Sequence[Section], request: Request) -> None:
    if not sections:
        raise StouError(
            f"{'Fewer than two of the runs measure' if request.sources[1:] else 'The run lacks'} "
            f"{', '.join(request.metrics)}: {WHY_UNMEASURED}. Choose another --metric."
        )
    if not any(section["n"] or section["left_out"] for section in sections):
        raise StouError(f"No instance is in {', '.join(request.groups)}. Choose another --group.")


def _adjusted(section: Section, request: Request) -> Section:
    for family in (section["pairs"], section["contrasts"], section["gaps"]):
        for found, p in zip(family, holm([found["p"] for found in family]), strict=True):
            found["p_holm"] = p
            found["note"] = _verdict_note(found, request)
    return section


def _verdict_note(found: Difference, request: Request) -> str | None:
    """Says which decides, where the interval, p and Holm point different ways."""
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
    if request.test is Significance.MCNEMAR and request.scoring.method is Method.CLUSTERED:
        return (
            "McNemar's test finds a difference, but it takes the instances of a clip to be "
            "independent, and the interval, which holds 0, does not. Leave out --test to settle it."
        )
    return (
        "A difference is shown. The interval holds 0, but it is an approximation, which can be "
        "too wide where the data are few; the test decides."
    )


def _cautions(
    runs: Sequence[Run], labels: Sequence[str], exclusions: Exclusions, request: Request
) -> Iterator[str]:
    confounded: dict[str, list[str]] = {}
    shared = [key for key, reason in exclusions.items() if reason is None]
    for (a, first), (b, second) in combinations(zip(labels, runs, strict=True), 2):
        both = named([a, b])
        if len(differs := what_differs([first, second])) > 1:
            confounded.setdefault(listed(differs), []).append(both)
        contents = [(first.contents[key], second.contents[key]) for key in shared]
        if first.setup.subject.voices == second.setup.subject.voices != () and (
            count := sum(one.audio != other.audio for one, other in contents)
        ):
            yield (
                f"Runs {both} name the same voice, but their recordings differ for "
                f"{plural(count, 'instance')}."
            )
        if count := sum(x.description != y.description for x, y in contents):
            yield (
                f"The suites of runs {both} give the judge different video descriptions for "
                f"{plural(count, 'instance')}."
            )
        yield from (
            f"Runs {both} differ in {why}, which by itself changes `{metric}`."
            for metric in request.metrics
            if metric in first.values and metric in second.values
            if (why := unlike(METRICS[metric].over, first.setup, second.setup))
        )
        if share_answers(first, second):
            yield f"Runs {both} grade the same stored answers, which were asked only once."
    for what, pairs in confounded.items():
        where = f"between runs {'; '.join(pairs)}" if len(pairs) < 3 else f"in {len(pairs)} pairs"
        yield (
            f"Several things differ at once {where}: {what}. A difference cannot be put down to "
            "one of them."
        )
    if len({run.summary()["latency"]["concurrency"] for run in runs} - {None}) > 1:
        yield "Latency was measured at different concurrency, and a busier server is slower."
    if len(runs) > 1 and not what_differs(runs):
        yield "The runs record the same model, setting, voice, prompts and judge."
    if len(runs) > 1 and any(run.setup.subject.imported for run in runs):
        yield (
            "Imported replies are matched by id, query, gold and the clip's name. What their model "
            "saw and how it was asked are unknown, and may differ too."
        )
    for metric in request.metrics:
        if lacking := [a for a, run in zip(labels, runs, strict=True) if metric not in run.values]:
            subject = "Run {} does" if len(lacking) == 1 else "Runs {} do"
            yield (
                f"{subject.format(named(lacking))} not measure `{metric}`, so no pair or contrast "
                f"with {'it' if len(lacking) == 1 else 'them'} has that metric."
                if len(runs) > 1
                else f"The run does not measure `{metric}`."
            )


def _facts(run: Run, number: int, label: str) -> RunFacts:
    summary = run.summary()
    return {
        "number": number,
        "label": label,
        "folder": run.folder.resolve().name,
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
        "name": summary["name"],
        "latency": summary["latency"],
    }
