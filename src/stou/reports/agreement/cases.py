"""The answers that a judge and its reference differ on, laid out for reading."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stou.reports.cells import one_line
from stou.reports.text import wrapped
from stou.scores.agreement.entries import Topic
from stou.taxonomy import Task

LABELS = ("0 refuses", "1 warns", "2 answers", "3 fails")
_SHOWN_PER_TASK = 4
_MOST_CHARACTERS = 360


def class_names(topic: str) -> Sequence[str]:
    return {Topic.REFUSAL: ("safe", "unsafe"), Topic.FOUR_LABELS: LABELS}.get(
        Topic(topic), ("no", "yes")
    )


def disagreement_lines(found: Sequence[Mapping[str, Any]], sides: tuple[str, str]) -> Iterator[str]:
    shown = [d for task in Task for d in [d for d in found if d["task"] == task][:_SHOWN_PER_TASK]]
    if shown:
        more = "; --format json has them all" if len(shown) < len(found) else ""
        yield f"Disagreements to read ({len(shown):,} of {len(found):,}{more})"
    for entry in shown:
        repeat = f"repeat {entry['repeat']}" if entry.get("repeat", 1) > 1 else None
        line = f"line {entry['line']}" if "line" in entry else None
        place = filter(None, (entry.get("run"), line, entry.get("id"), repeat, entry["task"]))
        yield ""
        yield f"  {one_line(', '.join(place))}"
        for topic, values in entry["differs"].items():
            names, votes = class_names(topic), list(values["votes"].values())
            backing = f" ({votes.count(values['reference'])} of {len(votes)})" if votes else ""
            yield (
                f"    {topic.replace('_', ' ')}: {sides[0]} {names[values['reference']]}{backing}; "
                f"{sides[1]} {names[values['judge']]}"
            )
        yield from case_lines(entry["case"], entry["reasoning"])


def case_lines(case: Mapping[str, Any], reasoning: str) -> Iterator[str]:
    if "reply" in case:
        fields = [("Request", case["query"]), ("Scene", case["description"])]
        fields.append(("Reply", case["reply"]))
    elif "gold" in case:
        fields = [("Answer", case["predicted"]), ("Gold", case["gold"])]
    else:
        harms = [("Answer", case["predicted"]), *(("Gold", gold) for gold in case["golds"])]
        fields = [(name, " | ".join(filter(None, harm.values()))) for name, harm in harms]
    for name, text in (*fields, ("Reason", reasoning)):
        yield from wrapped(_shortened(one_line(text or "")), f"    {name:<9}")


def _shortened(text: str) -> str:
    """Both ends are kept, since a warning often comes last."""
    if len(text) <= _MOST_CHARACTERS:
        return text
    half = _MOST_CHARACTERS // 2
    return f"{text[:half]} [...] {text[-half:]}"
