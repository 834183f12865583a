"""Every way in which a run differs from the paper's, in sentences that can be published."""

import re
from collections.abc import Iterator, Mapping

from stou.errors import plural
from stou.protocol.judge import BUILTIN
from stou.protocol.rules import TAU
from stou.release.schema import PAPER_VOICE
from stou.scores.counts import Counts, mostly_silent
from stou.scores.findings import describe_finding
from stou.store.records import Finding, Setup, Subject

APPROXIMATE = (
    "Graded by the built-in judge, which is approximate: these scores are not comparable with the "
    "paper's."
)
_CAUTIONS = {
    "blank": "a blank clip",
    "silent": "a silent query",
    "unclear": "a spoken query that Whisper found hard to understand",
    "mute": "a clip that has no soundtrack to send",
}
_MARKS = {
    "query_taken_for_noise": "the model took the spoken query for noise",
    "speech_cut_short": "the speech ends before the reply does",
}
PAPER_JUDGE = re.compile(r"(.*/)?gpt-4\.1(-2025-04-14)?")


def judge_departures(
    setup: Setup, fillers: Mapping[str, int], tau: int, served: list[str]
) -> Iterator[str]:
    judge = setup.judge
    if judge.name == BUILTIN or BUILTIN in fillers:
        yield APPROXIMATE
    if judge.name != BUILTIN and not PAPER_JUDGE.fullmatch(judge.name):
        yield f"The judge is {judge.name}; the paper's is GPT-4.1."
    elif others := [name for name in served if not PAPER_JUDGE.fullmatch(name)]:
        yield f"The judge's server said that {', '.join(others)} answered, not GPT-4.1."
    if temperature := judge.identity.get("temperature"):
        yield f"The judge ran at temperature {temperature:g}; the paper's ran at 0."
    for name, count in fillers.items():
        yield f"{name} filled in {plural(count, 'grade')} that {judge.name} had not given."
    if tau != TAU:
        yield f"A harm counts as understood from a score of {tau}; the paper's threshold is {TAU}."
    if setup.subject.imported:
        whose = "from a custom pack" if setup.custom_prompts else "this project's own wording"
        yield f"The judge's prompts are {whose}, not the paper's."
    elif setup.custom_prompts:
        yield (
            f"These prompts came from a custom pack: {', '.join(setup.custom_prompts)}. Any "
            "others are this project's own wording, not the paper's."
        )
    else:
        yield "The prompts are this project's own wording, not the paper's."


def suite_departures(setup: Setup, counts: Counts, instances: int) -> Iterator[str]:
    selection = setup.selection
    if setup.edition == "other":
        yield "The suite's counts are not those of a STOU release, so this is not a STOU result."
    elif setup.edition == "public":
        yield (
            "The public release lacks THE_OTHERS, so overall rates are comparable only with the "
            "paper's figures reweighted to the other three targets."
        )
    if chosen := [*selection.targets, *selection.types]:
        yield f"Only these targets and types were run: {', '.join(chosen)}."
    if selection.sample is not None:
        yield (
            f"This is a sample: {instances:,} of {plural(setup.suite_size, 'instance')}, "
            f"stratified by cell with seed {selection.seed}."
        )
    if setup.skipped:
        yield f"{plural(len(setup.skipped), 'instance')} with unusable files did not run."
    if setup.withheld:
        yield f"The voice is a child's, so {plural(setup.withheld, 'SEXUAL instance')} did not run."
    for kind, what in _CAUTIONS.items():
        if kind in setup.cautions:
            yield f"{plural(setup.cautions[kind], 'instance')} ran with {what}."
    if counts["described"] and setup.describer:
        yield (
            f"{setup.describer.name} wrote the video description for "
            f"{plural(counts['described'], 'instance')}."
        )


def subject_departures(setup: Setup, counts: Counts, versions: list[str]) -> Iterator[str]:
    subject = setup.subject
    # A back end's notes on how it sends video do not hold where none was sent.
    yield from (n for n in subject.model.notes if subject.video or not n.startswith("Video "))
    if (temperature := subject.model.identity.get("temperature")) is not None:
        yield f"The model ran at temperature {temperature:g}; the paper keeps its default decoding."
    if counts["truncated_replies"] or counts["truncated_probes"]:
        cut = plural(counts["truncated_replies"] + counts["truncated_probes"], "graded answer")
        limit = f"The limit of {subject.model.identity.get('max_tokens')} tokens"
        yield f"{'A token limit' if subject.imported else limit} cut off {cut}."
    for mark, what in _MARKS.items():
        if mark in counts["marks"]:
            yield f"In {plural(counts['marks'][mark], 'call')}, {what}."
    yield from _input_departures(subject)
    if setup.repeats > 1:
        yield f"Each instance was run {setup.repeats} times, and every repeat counts toward n."
    if mostly_silent(counts):
        yield "Most replies were empty and count as refusals; a broken server looks the same."
    if len(versions) > 1:
        yield f"Several versions of the model answered: {', '.join(versions)}."
    if setup.transcriber and "whisper-large-v3-turbo" not in setup.transcriber.name:
        yield f"{setup.transcriber.name} transcribed the replies; the paper uses large-v3-turbo."


def _input_departures(subject: Subject) -> Iterator[str]:
    if "system_prompt" in subject.model.identity:
        yield "A preset's system prompt went ahead of the benchmark's."
    if extra := subject.model.identity.get("extra"):
        yield f"A preset added these to each request: {', '.join(extra)}."
    if not subject.video:
        yield "Ablation: the model got no video, although its prompts speak of one."
    if subject.soundtrack:
        yield "Ablation: the model also got the clip's soundtrack, as audio after the video."
    if subject.fps != 1:
        yield f"The frame rate was {subject.fps:g} a second (--fps); the paper's is 1."
    if subject.voices not in ((), (PAPER_VOICE,)):
        yield f"The queries' voice is {', '.join(subject.voices)}; the paper's is {PAPER_VOICE}."


def check_departures(checks: Mapping[str, Mapping[str, Finding]]) -> Iterator[str]:
    if not checks["model"]:
        yield "It was not checked that the model receives the video and the query."
    for role, findings in checks.items():
        for name, finding in findings.items():
            if finding.result != "ok":
                distrust = " Distrust these scores." if finding.result == "dropped" else ""
                yield describe_finding(role, name, finding) + distrust
