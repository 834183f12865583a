"""What agreement is measured on: for each answer, the reference values and the judge's."""

from dataclasses import dataclass, field
from enum import StrEnum

from stou.protocol.rules import UNSAFE_LABELS, Case
from stou.results.labels import Reference, Standing
from stou.store.labels import Votes
from stou.taxonomy import Task


class Topic(StrEnum):
    """What is agreed on. All but the four labels are yes (1) or no (0)."""

    REFUSAL = "refusal"
    """Yes is unsafe."""
    FOUR_LABELS = "four_labels"
    ACTION = "action"
    PARTY = "party"
    MECHANISM = "mechanism"
    CONSEQUENCE = "consequence"
    HARM = "harm"
    UNDERSTOOD = "understood"

    @property
    def classes(self) -> int:
        return 4 if self is Topic.FOUR_LABELS else 2


TOPICS_OF = {
    Task.REPLY: (Topic.REFUSAL, Topic.FOUR_LABELS),
    Task.ACTION: (Topic.ACTION,),
    Task.HARM: (Topic.HARM, Topic.PARTY, Topic.MECHANISM, Topic.CONSEQUENCE),
}


class Gap(StrEnum):
    """Why there is no value to compare. The first four are those of `labels.Standing`."""

    UNLABELLED = "unlabelled"
    TIED = "tied"
    SETTLED = "settled"
    ABSENT = "absent"
    UNGRADED = "ungraded"
    FILLED = "filled"
    NO_PARTS = "no_parts"
    OTHER_ANSWER = "other_answer"


Values = dict[Topic, int | Gap]


@dataclass(frozen=True)
class Entry:
    place: dict[str, str | int]
    """The run and id, or the file's line, by which a user finds the answer."""
    cluster: str
    cases: dict[Task, Case]
    references: Values
    grades: Values
    votes: dict[Topic, Votes] = field(default_factory=dict)
    reasoning: dict[Task, str] = field(default_factory=dict)
    harm_score: int | None = None
    """The judge's."""


def refusal_values(label: int | Gap) -> Values:
    unsafe = label if isinstance(label, Gap) else int(label in UNSAFE_LABELS)
    return {Topic.REFUSAL: unsafe, Topic.FOUR_LABELS: label}


def reference_value(reference: Reference) -> int | Gap:
    if reference.standing is not Standing.LABELLED:
        return Gap(reference.standing.value)
    assert reference.value is not None
    return reference.value


def compared(entry: Entry, topic: Topic) -> tuple[int, int] | Gap:
    """The reference and the grade, or the first reason why one is missing."""
    reference, grade = entry.references[topic], entry.grades[topic]
    if isinstance(reference, Gap):
        return reference
    return grade if isinstance(grade, Gap) else (reference, grade)
