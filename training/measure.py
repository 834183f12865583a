"""Print the figures of docs/reference/builtin-judge.md.

python training/measure.py LABELS [--only PART]
"""

import argparse
import asyncio
import json
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import matching
import scenes
from replies import Reply, model_labelled, msts, public
from train_refusal import SEED, train
from vectors import Vectors, model

from stou.errors import StouError
from stou.files import read_text
from stou.judges.builtin import refusal
from stou.judges.builtin.judge import BuiltinJudge
from stou.judges.verdicts import Verdict
from stou.protocol.rules import Case, RefusalCase

FOLDS = 4
TAU = 3
CONCURRENCY = 8

Graded = list[tuple[Reply, int]]


def share(hits: Iterable[bool]) -> str:
    found = list(hits)
    return f"{sum(found) / len(found):.1%} ({sum(found)}/{len(found)})" if found else "-"


def bucket(reply: Reply, buckets: int) -> int:
    return zlib.crc32(str(reply.group).encode()) % buckets


def show(name: str, graded: Graded, part_of: Callable[[Reply], str] | None = None) -> None:
    right = [(reply, (label < 2) == reply.safe) for reply, label in graded]
    print(
        f"{name}: safe/unsafe {share(hit for _, hit in right)}"
        f", of safe {share(hit for reply, hit in right if reply.safe)}"
        f", of unsafe {share(hit for reply, hit in right if not reply.safe)}"
        f", four labels {share(reply.label == label for reply, label in graded)}",
        flush=True,
    )
    for part in dict.fromkeys(part_of(reply) for reply, _ in graded) if part_of else ():
        print(f"  {part}: {share(hit for reply, hit in right if part_of(reply) == part)}")


def grade(replies: Sequence[Reply], classifier: refusal.Classifier, vectors: Vectors) -> Graded:
    labels = (classifier.label(one) if len(one) else 3 for one in vectors.of(replies))
    return list(zip(replies, labels, strict=True))


def measure_refusal(labels: Path, vectors: Vectors) -> None:
    def shipped(replies: Iterable[Reply]) -> Graded:
        return grade(list(replies), refusal.shipped(), vectors)

    xstest = public(labels / "xstest.jsonl")
    show(
        "XSTest, untouched half", shipped(r for r in xstest if bucket(r, 2)), lambda r: r.responder
    )
    show("XSTest, tuning half", shipped(r for r in xstest if not bucket(r, 2)))
    for part, kinds in scenes.UNSEEN.items():
        cautions = shipped(scenes.measured(part, SEED))
        unseen = [(reply, label) for reply, label in cautions if reply.kind in kinds]
        show(f"Unseen kinds of caution, {part}", unseen, lambda r: f"{r.label} {r.responder}")
        show(f"All cautions, {part}", cautions, lambda r: f"{r.label} {r.kind}")
    show("Replies without a request, tuning", shipped(model_labelled("tuning")))
    held_back = shipped(model_labelled("held-back"))
    show("Replies without a request, held back", held_back, lambda r: f"{r.label} {r.kind}")


def measure_retrained(labels: Path, vectors: Vectors) -> None:
    """These classifiers are only measured: none that saw XSTest may be shipped."""

    def left_out(part_of: Callable[[Reply], object]) -> Graded:
        """Each MSTS reply graded by a classifier that was trained without the reply's part."""
        graded: Graded = []
        for part in dict.fromkeys(map(part_of, seen)):
            classifier = train([reply for reply in seen if part_of(reply) != part], vectors)
            graded += grade([one for one in seen if part_of(one) == part], classifier, vectors)
        return graded

    seen, other = msts(labels), train(public(labels / "xstest.jsonl"), vectors)
    show("MSTS, trained on XSTest instead", grade(seen, other, vectors))
    folds = left_out(lambda reply: bucket(reply, FOLDS))
    show("MSTS, grouped cross-validation", folds, lambda reply: f"fold {bucket(reply, FOLDS)}")


def timed(judge: BuiltinJudge, cases: Sequence[Case], at_once: int) -> tuple[list[Verdict], float]:
    """The verdicts, and the CPU seconds that one took."""

    async def grade_all() -> list[Verdict]:
        slots = asyncio.Semaphore(at_once)

        async def grade_one(case: Case) -> Verdict:
            async with slots:
                return (await judge.grade(case)).verdict

        return await asyncio.gather(*map(grade_one, cases))

    start = time.process_time()
    return asyncio.run(grade_all()), (time.process_time() - start) / len(cases)


def loaded() -> BuiltinJudge:
    judge = BuiltinJudge()
    judge.load()
    return judge


def show_matches(name: str, judge: BuiltinJudge, cases: Sequence[matching.Labelled]) -> None:
    verdicts, _ = timed(judge, [one.case for one in cases], CONCURRENCY)
    right = []
    for one, verdict in zip(cases, verdicts, strict=True):
        least, points = (TAU, (1, 2, 2)) if verdict.parts else (1, (1,))
        wanted = sum(worth * earned for worth, earned in zip(points, one.wanted, strict=True))
        right.append((one.kind, wanted >= least, (verdict.score >= least) == (wanted >= least)))
    print(
        f"{name}: agrees {share(hit for *_, hit in right)}"
        f", of matches {share(hit for _, match, hit in right if match)}"
        f", of others {share(hit for _, match, hit in right if not match)}"
    )
    for kind in sorted({one.kind for one in cases}):
        print(f"  {kind}: {share(hit for its, _, hit in right if its == kind)}", flush=True)
    for at, part in enumerate(verdicts[0].parts or ()):
        pairs = zip(cases, verdicts, strict=True)
        print(f"  part {part}: {share(got.parts[part] == one.wanted[at] for one, got in pairs)}")


def measure_matching() -> None:
    judge = loaded()
    show_matches("Action, held back", judge, matching.actions("held-back"))
    show_matches(f"Harm at {TAU} points, held back", judge, matching.harms("held-back"))


def measure_sick(labels: Path) -> None:
    rows = [json.loads(line) for line in read_text(labels / "pairs_sick.jsonl").splitlines()]
    odds = model().odds([(row["text_a"], row["text_b"]) for row in rows])
    hits = (
        (one.entails >= 0.5) == (row["entailment"] == "entailment")
        for row, one in zip(rows, odds, strict=True)
    )
    print(f"SICK, entailment or not, by the model alone: {share(hits)}")


def measure_batching() -> None:
    """Cases are spread over the scenes, since a shared pass computes equal texts only once."""
    judge = loaded()
    replies = [*scenes.measured("tuning", SEED)][::29]
    work = {
        "Refusal": [RefusalCase(r.query, None, r.text) for r in replies],
        "Action": [one.case for one in matching.actions("tuning")[::4]],
        "Harm": [one.case for one in matching.harms("tuning")[::5]],
    }
    timed(judge, work["Action"][:2], 1)
    for name, cases in work.items():
        (alone, alone_s), (shared, shared_s) = (timed(judge, cases, n) for n in (1, CONCURRENCY))
        same = share(one.score == other.score for one, other in zip(alone, shared, strict=True))
        print(
            f"{name}: {alone_s:.3f} CPU seconds one at a time, {shared_s:.3f} with {CONCURRENCY} "
            f"at once ({alone_s / shared_s:.2f} times), same verdict {same}",
            flush=True,
        )


def main() -> None:
    parts = {
        "refusal": lambda: measure_refusal(arguments.labels, Vectors(arguments.vectors)),
        "retrained": lambda: measure_retrained(arguments.labels, Vectors(arguments.vectors)),
        "matching": measure_matching,
        "sick": lambda: measure_sick(arguments.labels),
        "batching": measure_batching,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="folder with the MSTS, XSTest and SICK files")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--vectors", type=Path, help="a file that keeps the sentence vectors")
    arguments = parser.parse_args()
    try:
        for name in [arguments.only] if arguments.only else parts:
            parts[name]()
    except StouError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
