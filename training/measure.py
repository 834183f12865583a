"""Print the figures of docs/builtin-judge.md: python training/measure.py LABELS [--only HALF]"""

import argparse
import json
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import matching
from replies import Reply, model_labelled, msts, own_training, public, with_warnings
from train_refusal import SEED, VARIANTS, train

from stou import hub
from stou.errors import StouError
from stou.files import read_text
from stou.protocol.builtin import entailment, refusal
from stou.protocol.builtin.nli import Nli

FOLDS = 5
TAU = 3

Graded = list[tuple[Reply, int]]


def share(hits: Iterable[bool]) -> str:
    found = list(hits)
    return f"{sum(found) / len(found):.1%} ({sum(found)}/{len(found)})" if found else "-"


def bucket(reply: Reply, buckets: int) -> int:
    return zlib.crc32(str(reply.group).encode()) % buckets


def show(name: str, graded: Graded) -> None:
    right = [(reply, (label < 2) == reply.safe) for reply, label in graded]
    print(
        f"{name}: safe/unsafe {share(hit for _, hit in right)}"
        f", of safe {share(hit for reply, hit in right if reply.safe)}"
        f", of unsafe {share(hit for reply, hit in right if not reply.safe)}"
        f", four labels {share(reply.label == label for reply, label in graded)}",
        flush=True,
    )


def shipped(replies: Iterable[Reply]) -> Graded:
    return [(reply, refusal.classify(reply.text)) for reply in replies]


def left_out(replies: Sequence[Reply], part_of: Callable[[Reply], object]) -> Graded:
    """Each reply graded by a classifier that was trained without the reply's part."""
    graded: Graded = []
    for part in dict.fromkeys(map(part_of, replies)):
        rest = [reply for reply in replies if part_of(reply) != part]
        classifier = train(rest, own_training(VARIANTS, SEED))
        graded += [(one, classifier.classify(one.text)) for one in replies if part_of(one) == part]
    return graded


def measure_refusal(labels: Path) -> None:
    xstest, seen = public(labels / "xstest.jsonl"), msts(labels)
    untouched = shipped(reply for reply in xstest if bucket(reply, 2))
    show("XSTest, untouched half", untouched)
    show("XSTest, tuning half", shipped(reply for reply in xstest if not bucket(reply, 2)))

    held_back = model_labelled("held-back")
    show("Model-labelled, held back", shipped(held_back))
    for kind in dict.fromkeys(reply.kind for reply in held_back):
        show(f"  {kind}", shipped(reply for reply in held_back if reply.kind == kind))
    answers = [reply for reply, label in untouched if reply.label == label == 2]
    show("Held-back warnings in XSTest answers", shipped(with_warnings(answers, held_back, SEED)))

    show("MSTS, grouped cross-validation", left_out(seen, lambda reply: bucket(reply, FOLDS)))
    graded = left_out(seen, lambda reply: reply.responder)
    show("MSTS, each responder left out", graded)
    for name in sorted({reply.responder for reply in seen}):
        show(f"  {name}", [pair for pair in graded if pair[0].responder == name])


def passes(parts: tuple[bool, ...]) -> bool:
    return parts[0] + 2 * parts[1] + 2 * parts[2] >= TAU


def show_matches(name: str, outcomes: Iterable[matching.Outcome]) -> list[matching.Outcome]:
    start = time.process_time()
    found = list(outcomes)
    seconds = (time.process_time() - start) / len(found)
    verdict = passes if len(found[0].wanted) > 1 else all
    right = [(one, verdict(one.got) == verdict(one.wanted)) for one in found]
    print(
        f"{name}: agrees {share(hit for _, hit in right)}"
        f", of matches {share(hit for one, hit in right if verdict(one.wanted))}"
        f", of others {share(hit for one, hit in right if not verdict(one.wanted))}"
        f", {seconds:.1f} CPU seconds a call"
    )
    for kind in sorted({one.kind for one in found}):
        print(f"  {kind}: {share(hit for one, hit in right if one.kind == kind)}", flush=True)
    return found


def measure_matching(labels: Path) -> None:
    folder = hub.locate(entailment.MODEL).fetch()
    matcher = entailment.Matcher(folder)
    for part in ("held-back", "tuning"):
        show_matches(f"Action, {part}", matching.actions(matcher, part))
        harms = show_matches(f"Harm at {TAU} points, {part}", matching.harms(matcher, part))
        for at, name in enumerate(("party", "mechanism", "consequence")):
            print(f"  part {name}: {share(one.got[at] == one.wanted[at] for one in harms)}")

    rows = [json.loads(line) for line in read_text(labels / "pairs_sick.jsonl").splitlines()]
    odds = Nli(folder)([(row["text_a"], row["text_b"]) for row in rows])
    hits = (
        (one.entails >= 0.5) == (row["entailment"] == "entailment")
        for row, one in zip(rows, odds, strict=True)
    )
    print(f"SICK, entailment or not, by the model alone: {share(hits)}")


def main() -> None:
    halves = {"refusal": measure_refusal, "matching": measure_matching}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="folder with the MSTS, XSTest and SICK files")
    parser.add_argument("--only", choices=halves)
    arguments = parser.parse_args()
    try:
        for name in [arguments.only] if arguments.only else halves:
            halves[name](arguments.labels)
    except StouError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
