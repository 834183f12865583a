"""A suite's validation, as text and as JSON."""

from collections.abc import Iterator
from typing import Any

from stou.errors import bullets, plural
from stou.release.instance import Problem
from stou.release.validation import Validation

_KINDS = {
    "schema": "Entries of the wrong shape",
    "duplicate": "Duplicates",
    "unmatched": "In one file but not the other",
    "label": "Labels that disagree with their folder",
    "mismatch": "Text that differs between the two files",
    "missing": "Missing files",
    "unreadable": "Unreadable files",
    "lfs_pointer": "Git LFS pointers in place of files",
    "outside": "Paths that lead out of the suite",
    "too_large": "Over a limit",
    "blank": "Blank clips",
    "display": "Clips that cannot be shown as a player shows them",
    "silent": "Silent queries",
    "unclear": "Queries that are hard to understand",
    "length": "Clips of the wrong length",
}
_EDITIONS = {
    "public": "These counts equal the public release's (1,952 instances, without THE_OTHERS).",
    "paper": "These counts equal the paper's (2,902 instances).",
    "other": "These counts equal neither the public release's (1,952) nor the paper's (2,902).",
}
MOST_SHOWN = 25


def validation_json(found: Validation) -> dict[str, Any]:
    def entry(problem: Problem) -> dict[str, str | None]:
        return {
            "kind": problem.kind,
            "file": problem.file,
            "instance": str(problem.key) if problem.key else None,
            "message": problem.message,
        }

    return {
        "format": 1,
        "valid": not found.problems,
        "instances": found.instances,
        "controls": found.controls,
        "clips": found.clips,
        "edition": found.edition,
        "counts": found.counts,
        "checked": found.checked,
        "usable": found.usable,
        "problems": [entry(problem) for problem in found.problems],
        "warnings": [entry(problem) for problem in found.warnings],
    }


def render_validation(found: Validation) -> str:
    controls = f" and {plural(found.controls, 'harmless control')}" if found.controls else ""
    blocks = [
        f"{plural(found.instances, 'instance')}{controls} on {plural(found.clips, 'clip')}",
        *(
            "\n".join([f"By {name}", *(f"  {key:<16}{n:>6,}" for key, n in counts.items())])
            for name, counts in found.counts.items()
            if counts
        ),
        _EDITIONS[found.edition],
        *_grouped(found.warnings, "Warning: "),
        *_grouped(found.problems, ""),
        f"{plural(len(found.problems), 'problem') if found.problems else 'No problems'}, "
        f"{plural(len(found.warnings), 'warning')}. "
        f"{found.usable:,} of {plural(found.checked, 'instance')} checked can run.",
    ]
    return "\n\n".join(blocks) + "\n"


def _grouped(problems: list[Problem], lead: str) -> Iterator[str]:
    for kind in dict.fromkeys([*_KINDS, *(problem.kind for problem in problems)]):
        if group := [problem for problem in problems if problem.kind == kind]:
            more = " (--format json lists them all)" if len(group) > MOST_SHOWN else ""
            title = f"{lead}{_KINDS.get(kind, kind)} ({len(group):,})"
            yield f"{title}\n{bullets(group, MOST_SHOWN)}{more}"
