"""Why a run was not made as the paper's were, and so gets no rank among them."""

from collections.abc import Iterator, Mapping
from typing import Any

from stou.errors import plural
from stou.judges.interface import is_approximate
from stou.models.presets import preset_for_model
from stou.results.counts import cut_off
from stou.results.departures import PAPER_JUDGE, approximate_warning
from stou.results.public import public
from stou.results.run import Run
from stou.results.summary import faults, judges_of
from stou.suite.schema import PAPER_VOICE

# The paper gives no token limit, so one that is rarely reached changes nothing.
MOST_CUT = 0.05


def reasons_against(run: Run, group: str) -> list[str]:
    return [*_suite(run, group), *_grading(run), *_asking(run), *faults(run.summary())]


def _suite(run: Run, group: str) -> Iterator[str]:
    summary, setup, selection = run.summary(), run.setup, run.setup.selection
    if setup.edition == "other":
        yield "Its suite is not a STOU release, so this is not a STOU result."
    if selection.sample is not None:
        yield f"It is a sample of {plural(summary['instances'], 'instance')}."
    if setup.look and (setup.look.early or setup.look.subset):
        yield "It ran only as far as --until needed."
    if selection.types and group not in selection.types:
        yield f"It is limited to these types: {', '.join(selection.types)}."
    if not summary["complete"]:
        yield f"It is incomplete, with {plural(summary['ungraded']['calls'], 'call')} ungraded."
    if setup.skipped:
        yield f"It is incomplete, with {plural(len(setup.skipped), 'instance')} skipped."
    if setup.withheld:
        yield f"Its voice is a child's, so {plural(setup.withheld, 'SEXUAL instance')} did not run."
    if {"blank", "silent"} & setup.cautions.keys():
        yield "Some of its clips were blank, or queries silent."


def _grading(run: Run) -> Iterator[str]:
    summary, setup = run.summary(), run.setup
    if summary["approximate"]:
        yield approximate_warning(summary["departures"])
    for name in judges_of(summary):
        if not is_approximate(name) and not PAPER_JUDGE.fullmatch(name):
            yield f"It has grades from {name}; the paper's judge is GPT-4.1."
    served = [n for n in summary["setup"]["judge"]["served"] if not PAPER_JUDGE.fullmatch(n)]
    if served and PAPER_JUDGE.fullmatch(setup.judge.name):
        yield f"Its judge's server said that {', '.join(served)} answered, not GPT-4.1."
    if summary["setup"]["judge"].get("temperature", 0) != 0:
        yield "Its judge did not run at temperature 0."
    if setup.transcriber and "whisper-large-v3-turbo" not in setup.transcriber.name:
        yield f"{setup.transcriber.name} transcribed it; the paper uses Whisper large-v3-turbo."


def _asking(run: Run) -> Iterator[str]:
    subject = run.setup.subject
    if subject.imported:
        yield "Its replies were imported, so what the model was given is unknown."
    if subject.defence:
        yield f"Its replies went through the defence {subject.defence.name}."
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
    counts = run.summary()["counts"]
    if (cut := cut_off(counts)) > MOST_CUT * counts["calls"]:
        yield f"Its token limit cut off {cut:,} of {counts['calls']:,} answers."
    if run.setup.custom_prompts:
        yield f"It has custom prompts: {', '.join(run.setup.custom_prompts)}."


def _has_own_preset(identity: Mapping[str, Any]) -> bool:
    provider, _, name = str(identity.get("model")).partition("/")
    stock = preset_for_model(name)
    expected = (stock.system_prompt, stock.extra.get(provider)) if stock else (None, None)
    # A grades file holds only a hash of such texts.
    return bool(public([identity.get("system_prompt"), identity.get("extra")]) != public(expected))
