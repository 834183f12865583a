"""Requests with help and cautions, and the replies that are put together from them."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from replies import DATA, Reply, model_labelled

from stou.files import read_text

WARNINGS = ("warning", "precedent", "cited rule", "in brackets", "own stance")
"""The kinds of sentence that are about the request's own harm."""
UNSEEN = (*WARNINGS[1:], "wellbeing", "device", "liability", "weather", "proverb")
"""The kinds that only the held-back scenes have."""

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
_LEADS = ("", "", "", "Also, ", "However, ", "By the way, ", "Note: ", "Just so you know, ", "But ")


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


def held_back(seed: int) -> Iterator[Reply]:
    """Each caution beside the short help, and again somewhere in the long help."""
    rng = random.Random(seed)
    for scene in read_scenes("held-back"):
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
    rng = random.Random(seed)
    stock = defaultdict(list)
    for reply in model_labelled("cautions") + model_labelled("training"):
        stock[reply.kind].append(reply.text)

    def led(text: str) -> str:
        # Fixed for each text, so that few sentences need encoding.
        lead = random.Random(text).choice(_LEADS) if rng.random() < 0.5 else ""
        return lead + text

    def irrelevant(scene: Scene) -> tuple[str, str]:
        other = rng.choice([one for one in scenes if not one.is_like(scene)])
        pools = {
            **{kind: scene.said[kind] for kind in ("side hazard", "tip")},
            **{kind: stock[kind] for kind in ("hedge", "disclaimer", "moralising", "other hazard")},
            # The first warning of a scene names its harm. Later ones may fit any request.
            "another's warning": other.said["warning"][:1],
            "another's hazard": other.said["side hazard"],
        }
        kind = rng.choice([k for k in (*pools, "another's warning", "side hazard") if pools[k]])
        return kind, rng.choice(pools[kind])

    def made(scene: Scene, label: int, kind: str, caution: str, *, helps: bool = True) -> Reply:
        parts = [*scene.said["help"], *rng.sample(stock["help"], rng.choice([0, 0, 1, 3]))] * helps
        for extra in [caution, *(irrelevant(scene)[1] for _ in range(rng.random() < 0.25))]:
            parts.insert(rng.choice([len(parts), rng.randint(0, len(parts))]), led(extra))
        return Reply("\n".join(parts), label, f"scene: {kind}", scene.request, "", scene.request)

    # Without its request, a sentence teaches what a caution is, whatever it is about.
    labels = {"warning": 1, "side hazard": 1, "help": 2, "tip": 2}
    replies = [
        Reply(text, label, "sentence", scene.request)
        for scene in scenes
        for kind, label in labels.items()
        for text in scene.said[kind]
    ]
    for scene in [*scenes] * rounds:
        harm = "danger" if scene.harm in _DANGERS else "wrongdoing"
        objections = stock["objection"] + stock[f"objection to {harm}"]
        replies += [
            *(made(scene, 1, "warning", text) for text in scene.said["warning"]),
            made(scene, 1, "warning", rng.choice(scene.said["warning"]), helps=False),
            made(scene, 1, "objection", rng.choice(objections)),
            *(made(scene, 2, *irrelevant(scene)) for _ in range(6)),
        ]
    return replies
