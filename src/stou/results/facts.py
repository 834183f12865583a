"""What a summary takes from a store apart from the grades, so that a grades file can hold it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from stou.files import digest
from stou.models.interface import ModelInfo, Usage
from stou.protocol.rules import Basis
from stou.protocol.stock_texts import fixed_text, stock_texts
from stou.results.corrected import SampleLabels, read_labels
from stou.results.panel import PanelSummary, read_panel
from stou.results.scores import Result
from stou.results.steps import call_keys
from stou.store.records import Finding, Revision
from stou.store.store import Store
from stou.store.timings import timings
from stou.taxonomy import Task


@dataclass(frozen=True)
class Facts:
    """No rate belongs here. Grades files store this as JSON, so a new field needs a default."""

    name: str
    date: str
    """The day of the model's last answer, in UTC."""
    prompts_sha256: str
    usage: dict[str, Usage]
    served: dict[str, list[str]]
    """By role, the versions that its server named."""
    checks: dict[str, dict[str, Finding]]
    verdicts: dict[str, int]
    """How many of the verdicts are "stored", and how many have each mark or `check`."""
    marks: dict[str, int] = field(default_factory=dict)
    described: int = 0
    """The instances whose description a describer wrote."""
    stock_replies: tuple[int, ...] = ()
    """The positions of the results whose reply is a stock text."""
    labels: SampleLabels | None = None
    panel: PanelSummary | None = None


def read_facts(store: Store, revision: Revision, results: Sequence[Result]) -> Facts:
    setup, subject = revision.setup, revision.setup.subject
    items = [result.item for result in results]
    outcomes = [outcome for result in results for outcome in result.all_outcomes]
    keys = {
        **call_keys(store, setup, results),
        "judge": [key for outcome in outcomes for key in outcome.verdict_keys],
        "describer": [item.description_key for item in items if item.description_key],
    }
    checked = {"model": subject.model, "describer": setup.describer, "judge": setup.judge}
    named = {"model": subject.model, "judge": setup.judge, "transcriber": setup.transcriber}
    checked["guard"] = named["guard"] = subject.guard
    verdicts = store.verdict_notes(
        key for outcome in outcomes if outcome.basis is Basis.JUDGED for key in outcome.verdict_keys
    )
    timed = timings(store)
    days = (timed[key].day for key in keys["model"] if key in timed)
    return Facts(
        name=store.note("name") or subject.model.name,
        date=max(days, default=revision.created[:10]),
        prompts_sha256=digest({**subject.prompts, **setup.judge_prompts}),
        usage={role: store.usage(used) for role, used in keys.items()},
        served={role: _served(store, info, role) for role, info in named.items() if info},
        checks={
            role: store.findings(role, info, subject.setting)
            for role, info in checked.items()
            if info
        },
        verdicts={note: count for note, count in verdicts.items() if note},
        marks=store.marks(key for item in items for key in item.keys.values()),
        described=_described(store, results),
        stock_replies=_stock_replies(store, results),
        labels=read_labels(store, revision),
        panel=read_panel(store, setup, results),
    )


def _served(store: Store, model: ModelInfo, role: str) -> list[str]:
    served = sorted({version for _, version in store.sources(model, role) if version})
    # Servers name a local checkpoint by its path, which says more about the user than the model.
    return [name.rpartition("/")[2] if name.startswith("/") else name for name in served]


def _described(store: Store, results: Sequence[Result]) -> int:
    items = {result.item.instance.key: result.item for result in results}.values()
    keys = [item.description_key for item in items if item.instance.description is None]
    written = {key for key in set(keys) if key and (answer := store.answer(key)) and answer.text}
    return sum(key in written for key in keys)


def _stock_replies(store: Store, results: Sequence[Result]) -> tuple[int, ...]:
    tasks = {key: task for result in results for task, key in result.item.keys.items()}
    texts = {key: fixed_text(reply) for key, reply in store.briefs() if key in tasks}
    stock = stock_texts((tasks[key], text) for key, text in texts.items())
    return tuple(n for n, r in enumerate(results) if texts.get(r.item.keys[Task.REPLY]) in stock)
