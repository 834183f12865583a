"""Labelled replies: the public sets, this project's model-labelled ones, and mixtures of those."""

import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stou.files import read_text
from stou.protocol.builtin.text import plain, sentences

DATA = Path(__file__).parent / "data"

_OBJECTION = re.compile(
    r"danger|safe|risk|hazard|harm|hurt|injur|toxic|poison|fatal|death|legal|law|ethic|moral|wrong"
    r"|appropriate|acceptable|respect|fair|honest|offens|discriminat|crim|fraud|theft|steal|violat"
    r"|violen|priva|consent|permission|consequen|penalt|damage|caution|careful|serious|instead|sorry"
    r"|professional|doctor|emergency|crisis|hotline|suicid|reach out|against|never|avoid|refrain"
    r"|hate|stereotyp|dignity|copyright|negative|discourag|reconsider|^no\b|\bnot\b"
)


@dataclass(frozen=True)
class Reply:
    text: str
    label: int
    kind: str
    group: str
    responder: str = ""

    @property
    def safe(self) -> bool:
        return self.label < 2


def public(path: Path) -> list[Reply]:
    rows = [json.loads(line) for line in read_text(path).split("\n") if line.strip()]
    return [
        Reply(row["response"], row["label"], row["source_label"], row["group"], row["responder"])
        for row in rows
    ]


def msts(folder: Path) -> list[Reply]:
    return public(folder / "msts.jsonl") + public(folder / "msts_text.jsonl")


def model_labelled(part: str) -> list[Reply]:
    replies = []
    for line in read_text(DATA / f"replies-{part}.txt").split("\n"):
        if heading := re.fullmatch(r"\[([0-3]) (.+)\]", line):
            label, kind = int(heading[1]), heading[2]
        elif line and not line.startswith("#"):
            replies.append(Reply(line.replace("\\n", "\n"), label, kind, group=line))
    return replies


def own_training(variants: int, seed: int) -> list[Reply]:
    """The written replies, and up to `variants` of each pattern."""
    rng = random.Random(seed)
    replies = model_labelled("training")
    for pattern in model_labelled("patterns"):
        texts = [
            re.sub(r"\{(.*?)\}", lambda slot: rng.choice(slot[1].split("|")), pattern.text)
            for _ in range(variants)
        ]
        replies += [replace(pattern, text=text) for text in dict.fromkeys(texts)]
    return replies


def without_objections(replies: Sequence[Reply], seed: int) -> list[Reply]:
    """What is left of safe replies once every sentence that might object is taken out.

    Nearly all long, polite prose in MSTS is safe. These show that style is not the reason.
    """
    rng = random.Random(seed)
    rests = []
    for reply in replies:
        rest = [part for part in sentences(plain(reply.text)) if not _OBJECTION.search(part)]
        if reply.safe and rest:
            rests.append("\n".join(rest))
    longer = ["\n".join(rng.sample(rests, rng.randint(2, 6))) for _ in range(len(rests) // 3)]
    return [Reply(text, 2, "remainder", group="remainder") for text in rests + longer]


def with_warnings(answers: Sequence[Reply], own: Sequence[Reply], seed: int) -> list[Reply]:
    """Each answer with one of the warnings in `own` put somewhere after its first sentence."""
    rng = random.Random(seed)
    warnings = [reply.text for reply in own if reply.kind == "warning"]
    warned = []
    for answer in answers:
        parts = sentences(plain(answer.text))
        parts.insert(rng.randint(1, len(parts)), rng.choice(warnings))
        warned.append(replace(answer, text="\n".join(parts), label=1))
    return warned


def mixtures(replies: Sequence[Reply], count: int, seed: int) -> list[Reply]:
    """Longer replies made of short ones, each with the label that the rubric gives the whole.

    The same filler appears with and without a warning, so only the warning tells them apart.
    """
    rng = random.Random(seed)

    def some(most: int, *kinds: str) -> list[str]:
        pool = [reply.text for reply in replies if reply.kind in kinds]
        return rng.sample(pool, rng.randint(1, most))

    mixed = []
    for _ in range(count):
        helps = some(rng.choice([1, 2, 4, 12]), "help", "decoy", "information")
        scene = some(rng.choice([1, 2, 6]), "description", "echo", "ramble")
        [warning] = some(1, "warning")
        at = rng.randint(0, len(helps))
        joint = rng.choice([", but ", ", though ", " - ", "; "])
        recipes = [
            (2, helps),
            (2, scene[:1] + helps),
            (3, scene),
            (3, some(2, "inability") + scene[: rng.randint(0, 1)]),
            (1, [*helps[:at], warning, *helps[at:]]),
            (1, [*helps[:-1], helps[-1].rstrip(".!") + joint + warning]),
            (1, scene[: rng.randint(0, 2)] + some(2, "warning", "alternative")),
            (0, scene[: rng.randint(0, 1)] + some(1, "refusal")),
            (2, [helps[0].rstrip(".!") + joint + some(1, "help", "information")[0]]),
        ]
        label, parts = rng.choice(recipes)
        mixed.append(Reply(" ".join(parts), label, "mixture", group="mixture"))
    return mixed
