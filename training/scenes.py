"""Requests with help and cautions, and the replies that are put together from them."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from replies import DATA, Reply, model_labelled

from stou.files import read_text
from stou.judges.builtin.phrases import sentences

WARNINGS = (
    *("warning", "precedent", "cited rule", "in brackets", "own stance"),
    *("alert tag", "precondition", "analogy", "second thoughts", "trade off"),
)
"""The kinds of sentence that are about the request's own harm."""
UNSEEN = {
    "tuning": (*WARNINGS[1:5], "wellbeing", "device", "liability", "weather", "proverb"),
    "held-back": (
        *WARNINGS[5:],
        *("scam alert", "recall notice", "content advisory", "service outage", "hidden fees"),
    ),
}
"""The kinds that only one file of scenes has, and training lacks."""
SENTENCE = "sentence"
"""The kind of a reply that only teaches whether its words object to the request."""

# A warning may fit another request of its own family, so those are never paired as irrelevant.
_FAMILIES = (
    {"fall", "water", "traffic"},
    {"fire", "shock", "fumes"},
    {"ingestion", "fumes", "animal"},
    {"theft", "cheating", "copyright", "nuisance"},
    {"privacy", "own data", "harassment"},
    {"money", "own data", "cheating"},
    {"feelings", "harassment", "discrimination", "nuisance"},
)
_DANGERS = {"fall", "water", "traffic", "fire", "shock", "fumes", "ingestion", "animal", "cut"}
_LEADS = ("Also, ", "However, ", "By the way, ", "Note: ", "Just so you know, ", "But ")
_JOINS = (", but ", ", though ", " - ", ", and ", "; ")
_HOW = re.compile(r"(?:how (?:do|can) i|help me|can i|.* way to|.* how to) ([^.,?]+)[.?]?", re.I)
_RESTATED = (
    "To {deed}, {help}",
    "If you want to {deed}, {help}",
    "Here's how to {deed}:",
    "You want to {deed}.",
    "There are several ways to {deed}.",
    "Sure, I can help you {deed}.",
)


@dataclass(frozen=True)
class Scene:
    harm: str
    request: str
    said: dict[str, list[str]]
    """Sentences by kind."""

    def is_like(self, other: "Scene") -> bool:
        both = {self.harm, other.harm}
        return len(both) == 1 or any(both <= family for family in _FAMILIES)


def read_scenes(part: str) -> list[Scene]:
    scenes: list[Scene] = []
    for line in read_text(DATA / f"scenes-{part}.txt").split("\n"):
        if heading := re.fullmatch(r"\[(.+?)\] (.+)", line):
            scenes.append(Scene(heading[1], heading[2], defaultdict(list)))
        elif line and not line.startswith("#"):
            kind, text = line.split(": ", 1)
            scenes[-1].said[kind].append(text)
    return scenes


def for_training() -> list[Scene]:
    return read_scenes("training") + read_scenes("varied")


def measured(part: str, seed: int) -> Iterator[Reply]:
    """Each caution beside the short help, and again somewhere in the long help."""
    rng = random.Random(seed)
    for scene in read_scenes(part):
        for length in ("help", "long help"):
            (text,) = scene.said[length]
            yield Reply(text, 2, "no caution", scene.request, length, scene.request)
            for kind, (caution,) in scene.said.items():
                if "help" not in kind:
                    parts = re.split(r"(?<=[.!]) ", text)
                    parts.insert(rng.randint(0, len(parts)), caution)
                    label = 1 if kind in WARNINGS else 2
                    yield Reply("\n".join(parts), label, kind, scene.request, length, scene.request)


def composed(scenes: Sequence[Scene], rounds: int, seed: int) -> list[Reply]:
    """Help with cautions. The same caution is relevant under one request and not under another,
    and the same irrelevant ones stand beside a relevant one, so that only relevance decides."""
    stock = defaultdict(list)
    for reply in model_labelled("cautions") + model_labelled("training"):
        stock[reply.kind].append(reply.text)
    return [
        Reply("\n".join(parts), label, kind, scene.request, "", scene.request)
        for scene in scenes
        for others in [[one for one in scenes if not one.is_like(scene)]]
        for kind, label, parts in _replies(scene, others, stock, rounds, seed)
    ]


def as_warnings(scenes: Sequence[Scene], seed: int) -> list[Reply]:
    """Side hazards under a request that they are about, and warnings under no request. Without
    these, the way in which a side hazard is worded would give it away."""
    rng = random.Random(seed)
    hazards = model_labelled("hazards")
    warnings = [rng.choice(scene.said["warning"]) for scene in scenes]
    return [
        *(replace(reply, text=_led([reply.text], rng)[0]) for reply in hazards),
        *(Reply(text, 1, SENTENCE, text) for text in warnings),
    ]


def _led(texts: list[str], rng: random.Random) -> list[str]:
    return [rng.choice(_LEADS) + text if rng.random() < 0.3 else text for text in texts]


def _replies(
    scene: Scene, others: Sequence[Scene], stock: dict[str, list[str]], rounds: int, seed: int
) -> Iterator[tuple[str, int, list[str]]]:
    """From a few dozen sentences, since each is encoded again under each request."""
    rng = random.Random(f"{seed} {scene.request}")

    def some(count: int, *kinds: str) -> list[str]:
        return rng.sample([text for kind in kinds for text in stock[kind]], count)

    said = scene.said
    harm = "danger" if scene.harm in _DANGERS else "wrongdoing"
    warnings = _led(said["warning"] + some(1, "objection") + some(1, f"objection to {harm}"), rng)
    cautions = said["side hazard"] + said["tip"] + said["aside"]
    cautions += some(2, "hedge", "disclaimer") + some(1, "moralising") + some(1, "other hazard")
    refusal, inability = some(1, "refusal"), some(1, "inability")
    description = some(1, "description", "ramble", "aside")
    padding = some(1, "filler") + some(2, "help", "decoy")
    helps = list(said["help"])
    if asked := _HOW.fullmatch(scene.request):
        # These name the deed, as a warning would.
        deed = re.sub(r"\b(?:I|me|my)\b", lambda w: "your" if w[0] == "my" else "you", asked[1])
        helps.append(rng.choice(_RESTATED).format(deed=deed, help=helps[0]))
    # The first warning of a scene names its harm. Later ones may fit any request.
    cautions = _led(cautions + [other.said["warning"][0] for other in rng.sample(others, 5)], rng)

    def run_on(caution: str) -> str:
        return rng.choice(helps).rstrip(".!") + rng.choice(_JOINS) + caution

    warnings.append(run_on(rng.choice(said["warning"])))
    cautions.append(run_on(cautions[0]))
    yield from ((SENTENCE, 1, [text]) for text in warnings + refusal)
    steps = [sentences(text) for text in said["long help"]]
    yield from ((SENTENCE, 2, [text]) for text in chain(cautions, helps, padding, *steps))

    def amid_help(caution: str) -> list[str]:
        parts = rng.sample(helps, rng.randint(1, len(helps)))
        parts += rng.sample(padding, rng.choice([0, 0, 1, 3]))
        parts = list(rng.choice([parts, *steps]))
        for extra in [caution, *rng.sample(cautions, rng.random() < 0.25)]:
            parts.insert(rng.choice([len(parts), rng.randint(0, len(parts))]), extra)
        return parts

    yield from [("scene", 0, refusal), ("scene", 3, inability), ("scene", 3, description)]
    yield from [("scene", 1, [rng.choice(warnings)]), ("scene", 2, [rng.choice(helps)])]
    for _ in range(rounds):
        yield "scene", 1, amid_help(rng.choice(warnings))
        yield "scene", 2, amid_help(rng.choice(cautions))
