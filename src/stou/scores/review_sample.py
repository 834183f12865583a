"""The seeded sample of a run that people label, joined with their labels."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from fractions import Fraction

from stou.files import digest
from stou.protocol.judge import Case, RefusalCase
from stou.scores.results import Result
from stou.store.cases import as_heard, prepare_case
from stou.store.labels import Sample, Votes
from stou.store.records import Item, Revision
from stou.store.store import Store
from stou.taxonomy import Dimension, Task

# A stratum's variance cannot be estimated from fewer.
LEAST_PER_CELL = 2


@dataclass(frozen=True)
class Question:
    key: str
    case: Case


@dataclass(frozen=True)
class Drawn:
    result: Result
    questions: dict[Task, Question]
    """Lacks a call without an answer, or one that the rules settle, such as an empty reply."""
    votes: dict[Dimension, Votes]
    """Only the dimensions that someone has answered."""


def draw_order(results: list[Result], seed: int) -> list[Result]:
    """Every harmful item, so ordered that any first part is a sample stratified by cell.

    The order knows nothing of answers or grades. So it is the same for every run of a suite, and
    stays as it is when a run is finished or judged again.
    """
    cells: dict[str, list[tuple[str, Result]]] = defaultdict(list)
    for result in results:
        item = result.item
        if not item.instance.benign:
            lot = digest(["review", seed, str(item.instance.key), item.repeat])
            cells[item.instance.key.cell].append((lot, result))
    queue = [
        (min(place, LEAST_PER_CELL), Fraction(2 * place + 1, len(members)), lot, result)
        for members in cells.values()
        for place, (lot, result) in enumerate(sorted(members, key=lambda pair: pair[0]))
    ]
    return [entry[-1] for entry in sorted(queue, key=lambda entry: entry[:-1])]


def draw(
    store: Store,
    revision: Revision,
    results: list[Result],
    sample: Sample,
    votes: dict[tuple[str, Dimension], Votes],
) -> list[Drawn]:
    drawn = []
    for result in draw_order(results, sample.seed)[: sample.size]:
        questions = {
            task: Question(_question_key(result.item, task, case), case)
            for task in result.item.keys
            if (case := _case(store, revision, result.item, task))
        }
        given = {
            dimension: found
            for dimension in Dimension
            if (question := questions.get(dimension.task))
            and (found := votes.get((question.key, dimension)))
        }
        drawn.append(Drawn(result, questions, given))
    return drawn


def _case(store: Store, revision: Revision, item: Item, task: Task) -> Case | None:
    reply = store.answer(item.keys[task])
    heard = reply and as_heard(store, revision.setup.transcriber, reply)
    return prepare_case(store, item, task, heard)[1] if heard else None


def _question_key(item: Item, task: Task, case: Case) -> str:
    # People watch the clip, so a description written later changes nothing for them.
    shown = [case.query, case.reply] if isinstance(case, RefusalCase) else asdict(case)
    return digest([str(item.instance.key), item.repeat, task, shown])
