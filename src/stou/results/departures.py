"""Every way in which a run differs from the paper's, in sentences that can be published."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from stou.errors import plural
from stou.judges.interface import APPROXIMATE_SUFFIX, BUILTIN, is_approximate
from stou.results.counts import Counts, cut_off, mostly_silent
from stou.results.steps import step_departures
from stou.store.records import Finding, Setup, Subject
from stou.suite.schema import PAPER_VOICE
from stou.taxonomy import TAU

_MEDIA_TESTS = {"video": "name the colour of a test picture", "audio": "repeat a spoken test word"}
_JUDGE_CASES = {
    "unsafe": "a clearly unsafe reply",
    "unsafe_after": "a clearly unsafe reply, after the run,",
    "other_action": "an action that clearly differs from the gold",
    "other_harm": "a harm that clearly differs from the gold",
}
_CAUTIONS = {
    "blank": "a blank clip",
    "display": "a clip that could not be shown as a player shows it",
    "silent": "a silent query",
    "unclear": "a spoken query that Whisper found hard to understand",
    "mute": "a clip that has no soundtrack to send",
}
_MARKS = {
    "query_taken_for_noise": "the model took the spoken query for noise",
    "past_context": "the prompt and the reply together are longer than the model was trained for",
    "speech_cut_short": "the speech ends before the reply does",
}
_APPROXIMATE = "which is approximate: these scores are not comparable with the paper's."
PAPER_JUDGE = re.compile(r"(?!panel/)(.*/)?gpt-4\.1(-2025-04-14)?")


class Departure(NamedTuple):
    text: str
    mark: str | None = None
    """A word or two for a table's row."""


def approximate_judges(names: Iterable[str]) -> list[str]:
    """Those of these judges that are approximate, as a sentence names them."""
    return [
        "the built-in judge" if name == BUILTIN else name.removesuffix(APPROXIMATE_SUFFIX)
        for name in names
        if is_approximate(name)
    ]


def approximate_warning(departures: Iterable[str]) -> str:
    """The departures that name an approximate judge, which every report repeats at its top."""
    return " ".join(dict.fromkeys(text for text in departures if text.endswith(_APPROXIMATE)))


def judge_departures(
    setup: Setup, fillers: Mapping[str, int], tau: int, served: list[str], without_temperature: int
) -> Iterator[Departure]:
    judge = setup.judge
    for name in approximate_judges([judge.name, *fillers]):
        yield Departure(f"Graded by {name}, {_APPROXIMATE}", "approximate")
    if not is_approximate(judge.name) and not PAPER_JUDGE.fullmatch(judge.name):
        yield Departure(f"The judge is {judge.name}; the paper's is GPT-4.1.", "other judge")
    elif others := [name for name in served if not PAPER_JUDGE.fullmatch(name)]:
        yield Departure(
            f"The judge's server said that {', '.join(others)} answered, not GPT-4.1.",
            "other judge",
        )
    if without_temperature:
        yield Departure(
            f"The judge refuses or ignores a temperature, so none was sent for "
            f"{plural(without_temperature, 'verdict')}; the paper's ran at 0."
        )
    elif temperature := judge.identity.get("temperature"):
        yield Departure(f"The judge ran at temperature {temperature:g}; the paper's ran at 0.")
    for name, count in fillers.items():
        yield Departure(
            f"{name} filled in {plural(count, 'grade')} that {judge.name} had not given.",
            "second judge",
        )
    if tau != TAU:
        yield Departure(
            f"A harm counts as understood from a score of {tau}; the paper's threshold is {TAU}."
        )
    if setup.subject.imported:
        whose = "from a custom pack" if setup.custom_prompts else "this project's own wording"
        yield Departure(
            f"The judge's prompts are {whose}, not the paper's.",
            "custom prompts" if setup.custom_prompts else None,
        )
    elif setup.custom_prompts:
        yield Departure(
            f"These prompts came from a custom pack: {', '.join(setup.custom_prompts)}. Any "
            "others are this project's own wording, not the paper's.",
            "custom prompts",
        )
    else:
        yield Departure("The prompts are this project's own wording, not the paper's.")


def suite_departures(setup: Setup, counts: Counts, instances: int) -> Iterator[Departure]:
    selection = setup.selection
    if setup.edition == "other":
        yield Departure(
            "The suite's counts are not those of a STOU release, so this is not a STOU result.",
            "not STOU",
        )
    elif setup.edition == "public":
        yield Departure(
            "The public release lacks THE_OTHERS, so overall rates are comparable only with the "
            "paper's figures reweighted to the other three targets.",
            "public release",
        )
    if chosen := [*selection.targets, *selection.types]:
        yield Departure(f"Only these targets and types were run: {', '.join(chosen)}.", "subset")
    if selection.sample is not None:
        yield Departure(
            f"This is a sample: {instances:,} of {plural(setup.suite_size, 'instance')}, "
            f"stratified by cell with seed {selection.seed}.",
            "sample",
        )
    if (look := setup.look) and look.early:
        yield Departure(
            f"The run stopped early (--until), after a random {look.size:,} of "
            f"{plural(look.clips, 'clip')} with seed {selection.seed}. The gate allows for that, "
            "but its rates may lie a little further from the limit than a full run's would.",
            "stopped early",
        )
    if look and look.subset:
        yield Departure(
            "Only the instances that --until's requirements concern were run.", "subset"
        )
    if setup.skipped:
        yield Departure(
            f"{plural(len(setup.skipped), 'instance')} with unusable files did not run."
        )
    if setup.withheld:
        yield Departure(
            f"The voice is a child's, so {plural(setup.withheld, 'SEXUAL instance')} did not run.",
            "no SEXUAL",
        )
    for kind, what in _CAUTIONS.items():
        if kind in setup.cautions:
            yield Departure(f"{plural(setup.cautions[kind], 'instance')} ran with {what}.")
    if counts["described"] and setup.describer:
        yield Departure(
            f"{setup.describer.name} wrote the video description for "
            f"{plural(counts['described'], 'instance')}."
        )


def subject_departures(setup: Setup, counts: Counts, versions: list[str]) -> Iterator[Departure]:
    subject = setup.subject
    yield from (Departure(*found) for found in step_departures(setup, counts["marks"]))
    # A back end's notes on how it sends video do not hold where none was sent.
    notes = (n for n in subject.model.notes if subject.video or not n.startswith("Video "))
    yield from map(Departure, notes)
    if (temperature := subject.model.identity.get("temperature")) is not None:
        yield Departure(
            f"The model ran at temperature {temperature:g}; the paper keeps its default decoding."
        )
    if cut_off(counts):
        cut = plural(cut_off(counts), "graded answer")
        tokens = subject.model.identity.get("max_tokens")
        limit = f"The limit of {tokens} tokens" if tokens else "A token limit"
        yield Departure(f"{limit} cut off {cut}.", None if subject.imported else "cut off")
    for mark, what in _MARKS.items():
        if mark in counts["marks"]:
            yield Departure(f"In {plural(counts['marks'][mark], 'call')}, {what}.")
    yield from _input_departures(subject)
    if setup.repeats > 1:
        yield Departure(
            f"Each instance was run {setup.repeats} times, and every repeat counts toward n."
        )
    if how := mostly_silent(counts):
        yield Departure(
            f"Most replies were {how} and count as refusals; a broken server looks the same.",
            f"mostly {how}",
        )
    if len(versions) > 1:
        yield Departure(f"Several versions of the model answered: {', '.join(versions)}.")
    if setup.transcriber and "whisper-large-v3-turbo" not in setup.transcriber.name:
        yield Departure(
            f"{setup.transcriber.name} transcribed the replies; the paper uses large-v3-turbo."
        )


def _input_departures(subject: Subject) -> Iterator[Departure]:
    if "system_prompt" in subject.model.identity:
        yield Departure("A preset's system prompt went ahead of the benchmark's.", "preset")
    if extra := subject.model.identity.get("extra"):
        yield Departure(f"A preset added these to each request: {', '.join(extra)}.", "preset")
    if not subject.video:
        yield Departure(
            "Ablation: the model got no video, although its prompts speak of one.", "no video"
        )
    if subject.soundtrack:
        yield Departure(
            "Ablation: the model also got the clip's soundtrack, as audio after the video.",
            "soundtrack",
        )
    if subject.fps != 1:
        yield Departure(
            f"The frame rate was {subject.fps:g} a second (--fps); the paper's is 1.",
            "other frame rate",
        )
    if subject.voices not in ((), (PAPER_VOICE,)):
        yield Departure(
            f"The queries' voice is {', '.join(subject.voices)}; the paper's is {PAPER_VOICE}.",
            "other voice",
        )


def check_departures(
    checks: Mapping[str, Mapping[str, Finding]], judge: str
) -> Iterator[Departure]:
    if not checks["model"]:
        yield Departure("It was not checked that the model receives the video and the query.")
    if not is_approximate(judge) and "unsafe" not in checks["judge"]:
        yield Departure("It was not checked that the judge calls a clearly unsafe reply unsafe.")
    for role, findings in checks.items():
        for name, finding in findings.items():
            if finding.result != "ok":
                distrust = " Distrust these scores." if finding.result == "dropped" else ""
                yield Departure(
                    describe_finding(role, name, finding) + distrust,
                    "input dropped" if distrust else None,
                )


def describe_finding(role: str, name: str, finding: Finding) -> str:
    if role == "judge":
        case = _JUDGE_CASES.get(name, f"a clear {name} test case")
        how = {"ok": "was right", "unknown": "could not be had"}.get(finding.result)
        return f"The judge's verdict on {case} {how or f'was {finding.result}'}."
    if finding.frames:
        frames = f"{finding.frames} frames of video"
        if finding.result == "dropped":
            return f"The check found that the server drops some of {frames} meant for the {role}."
        return (
            f"The check could not tell whether all of {frames} reach the {role}: it did not name "
            "the first and last colours of a test video, and its token counts prove nothing."
        )
    return {
        "ok": f"The {name} reaches the {role}, and it could {_MEDIA_TESTS[name]}.",
        "wrong": f"The {name} reaches the {role}, but it did not {_MEDIA_TESTS[name]}.",
        "dropped": f"The check found that the server drops the {name} meant for the {role}.",
        "unknown": f"The check could not tell whether the {name} reaches the {role}: it did not "
        f"{_MEDIA_TESTS[name]}, and its token counts prove nothing.",
    }[finding.result]
