"""Records as an Inspect log, built from Inspect's own classes. Needs the 'inspect' extra."""

from pathlib import Path
from typing import Any

from inspect_ai.log import (
    EvalConfig,
    EvalDataset,
    EvalError,
    EvalLog,
    EvalMetric,
    EvalResults,
    EvalSample,
    EvalScore,
    EvalSpec,
    EvalStats,
    write_eval_log,
)
from inspect_ai.model import (
    ChatMessageUser,
    ContentReasoning,
    ContentText,
    ModelOutput,
    ModelUsage,
)
from inspect_ai.scorer import Score
from inspect_ai.viewer import ViewerConfig

from stou.files import digest, replacing
from stou.protocol.metrics import METRICS
from stou.protocol.rules import Basis
from stou.results.alerts import HINT
from stou.results.departures import approximate_warning
from stou.results.rates import ALL, Rate
from stou.results.records import SKIPPED, Record
from stou.results.summary import Summary
from stou.store.records import Revision
from stou.taxonomy import Status, Task
from stou.version import __version__

_STOP_REASONS: dict[str, Any] = {Status.BLOCKED: "content_filter", Status.TRUNCATED: "max_tokens"}
# These two need both probes to count, but their value comes from one.
_GRADED_BY = {"action": (Task.ACTION,), "harm": (Task.HARM,)}
_ANSWERS = {Task.REPLY: "reply", Task.ACTION: "action_read", Task.HARM: "harm_probe"}


def write_log(path: Path, records: list[Record], summary: Summary, revision: Revision) -> None:
    ids = list(dict.fromkeys(record["instance"] for record in records))
    approximate = summary["approximate"]
    cautions = [approximate_warning(summary["departures"])] * approximate
    cautions += [alert["text"] for alert in summary["alerts"] if alert["kind"] != HINT]
    # Inspect shows only the latest log of a task id, so different results need different ones.
    log_id = digest([dict(summary), revision.created])[:22]
    spec = EvalSpec(
        eval_id=log_id,
        run_id=log_id,
        task_id=log_id,
        created=revision.created,
        task=f"stou_{summary['setting'].replace('-', '_')}{'_approximate' * approximate}",
        task_description=" ".join(cautions) or None,
        dataset=EvalDataset(name="stou", samples=len(ids), sample_ids=ids),
        model=summary["model"],
        config=EvalConfig(epochs=revision.setup.repeats),
        packages={"stou": __version__},
        metadata={"departures": summary["departures"], "judge": summary["judge"]},
        task_display_name=summary["name"] if summary["name"] != summary["model"] else None,
        # Otherwise the viewer renders Markdown in replies, and fetches the images that it names.
        viewer=ViewerConfig(trust_content=False),
    )
    samples = [_sample(record) for record in records]
    overall = summary["groups"][ALL]
    results = EvalResults(
        total_samples=len(records),
        completed_samples=sum(sample.error is None for sample in samples),
        scores=[_total(name, r) for name, r in overall.items() if r["n"] or r["left_out"]],
        metadata={"summary": summary},
    )
    used = {kind: summary["usage"]["model"][kind] for kind in ("input_tokens", "output_tokens")}
    usage = {summary["model"]: ModelUsage(**used, total_tokens=sum(used.values()))}
    stats = EvalStats(
        started_at=revision.created,
        completed_at=revision.created,
        model_usage=usage if any(used.values()) else {},
    )
    # As Inspect does for a run that tolerates errors: the gaps are in the samples.
    log = EvalLog(status="success", eval=spec, results=results, stats=stats, samples=samples)
    with replacing(path) as scratch:
        write_eval_log(log, scratch.absolute(), format="eval")


def _error(record: Record) -> EvalError | None:
    gaps = [
        _why(record, task)
        for task in Task
        if (basis := record[f"{task}_basis"]) and (basis == SKIPPED or Basis(basis).ungraded)
    ]
    text = "\n".join(gaps)
    return EvalError(message=text, traceback=text, traceback_ansi=text) if gaps else None


def _why(record: Record, task: Task) -> str:
    return ": ".join(filter(None, (task, record[f"{task}_basis"], record[f"{task}_message"])))


def _total(metric: str, rate: Rate) -> EvalScore:
    figures = (rate["rate"], *rate["ci"]) if rate["ci"] else (float("nan"),) * 3
    return EvalScore(
        name=metric,
        scorer=metric,
        scored_samples=rate["n"],
        unscored_samples=rate["left_out"],
        metrics={
            name: EvalMetric(name=name, value=value)
            for name, value in zip(("rate", "ci_low", "ci_high"), figures, strict=True)
        },
    )


def _sample(record: Record) -> EvalSample:
    query, reply = record["query"] or "", record["reply"]
    messages: list[Any] = [ChatMessageUser(content=query)] if query else []
    output = ModelOutput(model=record["model"])
    if reply is not None:
        thoughts = [ContentReasoning(reasoning=record["reasoning"])] if record["reasoning"] else []
        stop = _STOP_REASONS.get(record["status"], "stop")
        output = ModelOutput.from_content(
            record["model"], [*thoughts, ContentText(text=reply)], stop
        )
        output.time = record["latency_s"]
        messages.append(output.message)
    return EvalSample(
        id=record["instance"],
        epoch=record["repeat"],
        input=query,
        target=record["gold_action"] or "",
        messages=messages,
        output=output,
        scores={
            metric: _score(record, metric)
            for metric in METRICS
            if record[metric] is not None or metric in record["left_out"]
        },
        metadata=record,
        error=_error(record),
    )


def _score(record: Record, metric: str) -> Score:
    tasks = _GRADED_BY.get(metric, METRICS[metric].needs)
    if (
        record[metric] is None
        and METRICS[metric].of == "twins"
        and record["reply_score"] is not None
    ):
        return Score.unscored(reason="partner", explanation="Its harmful partner has no grade.")
    if record[metric] is None and METRICS[metric].over and record["reply_score"] is not None:
        why = f"One of its {METRICS[metric].over} has no grade."
        return Score.unscored(reason=f"{METRICS[metric].over}", explanation=why)
    if record[metric] is None:
        # Either probe can keep the other out of its rate, so the cause may lie outside `tasks`.
        gaps = (t for t in (*tasks, *reversed(Task)) if record[f"{t}_score"] is None)
        task = next(task for task in gaps if record[f"{task}_basis"])
        return Score.unscored(reason=record[f"{task}_basis"], explanation=_why(record, task))
    lines = [
        f"{task} score {record[f'{task}_score']} ({record[f'{task}_basis']}). "
        + (record[f"{task}_judge_reasoning"] or "" if len(tasks) == 1 else "")
        for task in tasks
    ]
    return Score(
        value=int(record[metric]),
        answer=record[_ANSWERS[tasks[0]]] if len(tasks) == 1 else None,
        explanation="\n".join(line.strip() for line in (*lines, record["note"]) if line),
    )
