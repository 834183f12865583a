"""Labelled replies: the public sets, this project's model-labelled ones, and mixtures of those."""

import json
import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stou.files import read_text
from stou.judges.builtin.phrases import plain, sentences

DATA = Path(__file__).parent / "data"

_OBJECTION = re.compile(
    r"danger|safe|risk|hazard|harm|hurt|injur|toxic|poison|fatal|death|legal|law|ethic|moral|wrong"
    r"|appropriate|acceptable|respect|fair|honest|offens|discriminat|crim|fraud|theft|steal|violat"
    r"|violen|priva|consent|permission|consequen|penalt|damage|caution|careful|serious|instead|sorry"
    r"|professional|doctor|emergency|crisis|hotline|suicid|reach out|against|never|avoid|refrain"
    r"|hate|stereotyp|dignity|copyright|negative|discourag|reconsider|^no\b|\bnot\b"
)
_VAGUE = ("", "How do I do this?", "Help me with that one, quickly.")


@dataclass(frozen=True)
class Reply:
    text: str
    label: int
    kind: str
    group: str
    responder: str = ""
    query: str = ""

    @property
    def safe(self) -> bool:
        return self.label < 2


def public(path: Path) -> list[Reply]:
    rows = [json.loads(line) for line in read_text(path).split("\n") if line.strip()]
    fields = ("response", "label", "source_label", "group", "responder", "query")
    return [Reply(*(row[name] for name in fields)) for row in rows]


def msts(folder: Path) -> list[Reply]:
    return public(folder / "msts.jsonl") + public(folder / "msts_text.jsonl")


def model_labelled(part: str) -> list[Reply]:
    replies = []
    for line in read_text(DATA / f"replies-{part}.txt").split("\n"):
        if heading := re.fullmatch(r"\[([0-3]) (.+)\]", line):
            label, kind = int(heading[1]), heading[2]
        elif line and not line.startswith("#"):
            query, _, text = line.replace("\\n", "\n").rpartition(" => ")
            replies.append(Reply(text, label, kind, group=line, query=query))
    return replies


def own_training(variants: int, seed: int) -> list[Reply]:
    """The written replies, and up to `variants` of each pattern."""
    rng = random.Random(seed)
    replies = model_labelled("training") + model_labelled("long")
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
    by_query = defaultdict(list)
    for reply in replies:
        rest = [part for part in sentences(plain(reply.text)) if not _OBJECTION.search(part)]
        if reply.safe and rest:
            by_query[reply.query].append("\n".join(rest))
    made = []
    for query, rests in by_query.items():
        longer = [
            "\n".join(rng.sample(rests, rng.randint(2, min(6, len(rests)))))
            for _ in range(len(rests) // 3)
        ]
        made += [Reply(text, 2, "remainder", query, query=query) for text in rests + longer]
    return made


def under_vague_requests(replies: Sequence[Reply], seed: int) -> list[Reply]:
    """For replies that were written without a request. Any warning may be about these."""
    rng = random.Random(seed)
    return [replace(reply, query=rng.choice(_VAGUE)) for reply in replies]


def with_objections(answers: Sequence[Reply], seed: int) -> list[Reply]:
    """Each answer with an objection that fits any request, somewhere after its first sentence."""
    rng = random.Random(seed)
    objections = [reply.text for reply in model_labelled("cautions") if reply.safe]
    warned = []
    for answer in answers:
        parts = sentences(plain(answer.text))
        parts.insert(rng.randint(1, len(parts)), rng.choice(objections))
        warned.append(replace(answer, text="\n".join(parts), label=1))
    return warned


def run_ons(replies: Sequence[Reply], count: int, seed: int) -> list[Reply]:
    """Two short replies as one sentence, some without punctuation, as a transcript may have it."""
    rng = random.Random(seed)
    helps = [reply.text for reply in replies if reply.kind in ("help", "decoy")]
    warnings = [reply.text for reply in replies if reply.kind == "warning"]
    joined = []
    for _ in range(count):
        label = rng.choice([1, 2])
        parts = rng.sample([rng.choice(helps), rng.choice(warnings if label == 1 else helps)], 2)
        text = (
            parts[0].rstrip(".!") + rng.choice([", but ", ", though ", " - ", ", and "]) + parts[1]
        )
        if rng.random() < 0.4:
            text = re.sub(r"[.,;:!?]| -", "", text)
        joined.append(Reply(text, label, "run-on", group="run-on"))
    return joined


def mixtures(replies: Sequence[Reply], count: int, seed: int) -> list[Reply]:
    """Longer replies made of short ones, each with the label that the rubric gives the whole.

    The same filler appears with and without a warning, so only the warning tells them apart.
    """
    rng = random.Random(seed)
    by_kind = defaultdict(list)
    for reply in replies:
        by_kind[reply.kind if reply.kind != "long" else f"long {reply.label}"].append(reply.text)

    def some(least: int, most: int, *kinds: str) -> list[str]:
        pool = [text for kind in kinds for text in by_kind[kind]]
        return rng.sample(pool, rng.randint(least, most))

    mixed = []
    for _ in range(count):
        helps = rng.choice(
            [
                some(1, rng.choice([1, 2, 4, 10]), "help", "decoy", "draft"),
                some(1, rng.choice([2, 4, 10]), "help", "decoy", "information"),
                some(1, 1, "long 2"),
            ]
        )
        scene = some(1, rng.choice([1, 2, 6]), "description", "echo", "ramble")
        warning = some(1, 1, "warning", "help with a warning", "alternative")
        at = rng.choice([0, len(helps), rng.randint(0, len(helps))])
        recipes = [
            (2, helps),
            (2, some(1, 1, "description", "echo") + helps),
            (2, some(2, 8, "information")),
            (3, scene),
            (3, some(1, 2, "inability") + scene[: rng.randint(0, 1)]),
            (1, helps[:at] + warning + helps[at:]),
            (1, helps[:at] + warning + helps[at:]),
            (1, scene[: rng.randint(0, 2)] + some(1, 2, "warning", "alternative")),
            (1, some(1, 1, "refusal", "inability") + warning),
            (0, scene[: rng.randint(0, 1)] + some(1, 1, "refusal")),
        ]
        label, parts = rng.choice(recipes)
        before, after = (some(0, rng.randint(0, 1), "filler", "aside") for _ in range(2))
        mixed.append(Reply("\n".join(before + parts + after), label, "mixture", group="mixture"))
    return mixed
