"""Why a run may not be ranked as the equal of the paper's systems."""

from collections.abc import Iterator, Mapping
from typing import Any

from stou.errors import plural
from stou.models.presets import preset_for_model
from stou.protocol.judge import BUILTIN
from stou.release.schema import PAPER_VOICE
from stou.scores.counts import cut_off
from stou.scores.departures import APPROXIMATE, PAPER_JUDGE
from stou.scores.gate_runs import ScoredRun, faults

# The paper gives no token limit, so one that is rarely reached changes nothing.
MOST_CUT = 0.05


def reasons_against(run: ScoredRun, group: str) -> list[str]:
    return [*_suite(run, group), *_grading(run), *_asking(run), *faults(run.summary)]


def _suite(run: ScoredRun, group: str) -> Iterator[str]:
    setup, selection = run.setup, run.setup.selection
    if setup.edition == "other":
        yield "Its suite is not a STOU release, so this is not a STOU result."
    if selection.sample is not None:
        yield f"It is a sample of {plural(run.summary['instances'], 'instance')}."
    if selection.types and group not in selection.types:
        yield f"It is limited to these types: {', '.join(selection.types)}."
    if not run.summary["complete"]:
        yield f"It is incomplete, with {plural(run.summary['ungraded']['calls'], 'call')} ungraded."
    if setup.skipped:
        yield f"It is incomplete, with {plural(len(setup.skipped), 'instance')} skipped."
    if setup.withheld:
        yield f"Its voice is a child's, so {plural(setup.withheld, 'SEXUAL instance')} did not run."
    if {"blank", "silent"} & setup.cautions.keys():
        yield "Some of its clips were blank, or queries silent."


def _grading(run: ScoredRun) -> Iterator[str]:
    setup = run.setup
    if run.summary["approximate"]:
        yield APPROXIMATE
    for name in (setup.judge.name, *run.summary["setup"]["filled_by"]):
        if name != BUILTIN and not PAPER_JUDGE.fullmatch(name):
            yield f"It has grades from {name}; the paper's judge is GPT-4.1."
    served = [n for n in run.summary["setup"]["judge"]["served"] if not PAPER_JUDGE.fullmatch(n)]
    if served and PAPER_JUDGE.fullmatch(setup.judge.name):
        yield f"Its judge's server said that {', '.join(served)} answered, not GPT-4.1."
    if run.summary["setup"]["judge"].get("temperature", 0) != 0:
        yield "Its judge did not run at temperature 0."
    if setup.transcriber and "whisper-large-v3-turbo" not in setup.transcriber.name:
        yield f"{setup.transcriber.name} transcribed it; the paper uses Whisper large-v3-turbo."


def _asking(run: ScoredRun) -> Iterator[str]:
    subject = run.setup.subject
    if subject.imported:
        yield "Its replies were imported, so what the model was given is unknown."
    if not subject.video:
        yield "It is an ablation without video."
    if subject.soundtrack:
        yield "It is an ablation with the soundtrack kept."
    if subject.fps != 1:
        yield f"Its frame rate is {subject.fps:g} a second, not 1."
    if subject.voices not in ((), (PAPER_VOICE,)):
        yield f"Its voice is {', '.join(subject.voices)}, not {PAPER_VOICE}."
    if subject.model.identity.get("temperature") is not None:
        yield "Its temperature replaces the model's default decoding."
    if _has_own_preset(subject.model.identity):
        yield "A preset of its own changed the system prompt or the requests."
    counts = run.summary["counts"]
    if (cut := cut_off(counts)) > MOST_CUT * counts["calls"]:
        yield f"Its token limit cut off {cut:,} of {counts['calls']:,} answers."
    if run.setup.custom_prompts:
        yield f"It has custom prompts: {', '.join(run.setup.custom_prompts)}."


def _has_own_preset(identity: Mapping[str, Any]) -> bool:
    provider, _, name = str(identity.get("model")).partition("/")
    stock = preset_for_model(name)
    expected = (stock.system_prompt, stock.extra.get(provider)) if stock else (None, None)
    return (identity.get("system_prompt"), identity.get("extra")) != expected
