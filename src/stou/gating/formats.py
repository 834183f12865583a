"""The gate's decision for CI: Markdown for a job's summary or a review, and JUnit XML."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from stou.gating.checks import Check
from stou.gating.gate import Decision
from stou.gating.text import cautions, culprits, explained, facts, figures, verdict
from stou.tables import inert_markdown, one_line

# A pull request's comment holds 65,536 characters, and a build server shows far fewer.
_MOST_IDS = 50


def to_markdown(decision: Decision) -> str:
    return "\n".join(_markdown(decision)) + "\n"


def _markdown(decision: Decision) -> Iterator[str]:
    yield from (f"## {verdict(decision)}", "")
    yield " · ".join(f"{name}: {inert_markdown(text)}" for name, text in facts(decision).items())
    for fault in decision["faults"]:
        yield from ("", f"**Fault:** {inert_markdown(fault)}")
    checks = sorted(decision["checks"], key=lambda check: check["passed"])
    yield from ("", "| Result | Requirement | Found | Judged by |", "| :-- | :-- | --: | --: |")
    for check in checks:
        cells = map(inert_markdown, (check["requirement"], *figures(check)))
        yield f"| {'met' if check['passed'] else '**missed**'} | {' | '.join(cells)} |"
    for check in checks:
        if not check["passed"]:
            yield from ("", f"### Missed: {inert_markdown(check['requirement'])}", "")
            yield from (f"- {inert_markdown(line)}" for line in _details(check))
    if notes := list(cautions(decision)):
        yield from ("", "### Also note", "", *(f"- {inert_markdown(note)}" for note in notes))
    yield from ("", "<details><summary>Departures from the paper</summary>", "")
    yield from (f"- {inert_markdown(text)}" for text in _departures(decision))
    yield from ("", "</details>")


def to_junit(decision: Decision) -> str:
    """A test for each requirement, and a failed one for each fault."""
    cases = [
        (check["requirement"], check["passed"], _details(check)) for check in decision["checks"]
    ]
    cases += [(f"fault {n}", False, [fault]) for n, fault in enumerate(decision["faults"], 1)]
    failures = sum(not passed for _, passed, _ in cases)
    totals = {"tests": str(len(cases)), "failures": str(failures), "errors": "0"}
    root = Element("testsuites", totals, name=verdict(decision))
    name = _xml(f"stou gate: {decision['name']}, {decision['setting']}")
    suite = SubElement(root, "testsuite", totals, name=name, skipped="0")
    properties = SubElement(suite, "properties")
    for key, value in {"Verdict": verdict(decision), **facts(decision)}.items():
        SubElement(properties, "property", name=key.lower(), value=_xml(value))
    for title, passed, lines in sorted(cases, key=lambda case: case[1]):
        case = SubElement(suite, "testcase", classname=name, name=_xml(title))
        about = {} if passed else {"message": _xml(" ".join(lines[:2])), "type": "missed"}
        detail = SubElement(case, "system-out" if passed else "failure", about)
        detail.text = "\n".join(map(_xml, lines))
    notes = [verdict(decision), *cautions(decision), *_departures(decision)]
    SubElement(suite, "system-out").text = "\n".join(map(_xml, notes))
    indent(root)
    # Character references, so that no pipe's encoding can alter it.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "us-ascii").decode()}\n'


def _details(check: Check) -> list[str]:
    return [*explained(check), *culprits(check, _MOST_IDS)]


def _departures(decision: Decision) -> list[str]:
    ours, theirs = decision["departures"], decision["baseline_departures"]
    return [*ours, *(f"In the baseline: {text}" for text in theirs if text not in ours)]


def _xml(text: str) -> str:
    """XML has no way to write control characters, or these two."""
    return one_line(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")
