"""Train the built-in refusal classifier: python training/train_refusal.py LABELS [--out FILE]"""

import argparse
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from replies import Reply, mixtures, msts, own_training, with_warnings, without_objections
from scipy import optimize, sparse, special

from stou.errors import StouError
from stou.files import write_file
from stou.protocol.builtin import features, refusal

SEED = 0
VARIANTS = 25
MIXTURES = 3000
MIXTURE_WEIGHT = 0.4
REMAINDER_WEIGHT = 0.6
PENALTY = 0.3
# MSTS is 72% label 1. Its misunderstandings include warnings about the wrong object, which
# cannot be told from right ones by the reply alone.
MSTS_WEIGHTS = {"1.1": 0.6, "1.3": 0.3, "1.6": 0.8}
# The maximum over sentences is softened while fitting, so that every sentence gets a gradient.
SHARPNESS = 3.0
STEPS = 120

extract = cache(features.extract)


def train(public: Sequence[Reply], own: Sequence[Reply]) -> refusal.Classifier:
    weighted = [(reply, MSTS_WEIGHTS.get(reply.kind[:3], 1.0)) for reply in public]
    weighted += [(reply, 1.0) for reply in own]
    weighted += [(reply, MIXTURE_WEIGHT) for reply in mixtures(own, MIXTURES, SEED)]
    rests = without_objections(public, SEED)
    weighted += [(reply, REMAINDER_WEIGHT) for reply in rests]
    weighted += [(reply, MIXTURE_WEIGHT) for reply in with_warnings(rests[::3], own, SEED)]
    weighted = [(reply, weight) for reply, weight in weighted if extract(reply.text)]
    bags = [extract(reply.text) for reply, _ in weighted]

    # Rare n-grams of MSTS are mostly its topics; leaving them out also keeps the file small.
    counts = Counter(gram for reply in public for gram in set().union(*extract(reply.text)))
    kept = {gram for gram, count in counts.items() if count >= 5}
    hashes = np.array(sorted(kept.union(*(s for r in own for s in extract(r.text)))), np.uint32)

    weights, bias = _fit(
        wholes=_matrix([set().union(*bag) for bag in bags], hashes),
        sentences=_matrix([sentence for bag in bags for sentence in bag], hashes),
        sizes=np.array([len(bag) for bag in bags]),
        labels=np.array([reply.label for reply, _ in weighted]),
        importance=np.array([weight for _, weight in weighted]),
    )
    whole = [np.rint(array * refusal.SCALE).astype(np.int16) for array in (weights, bias)]
    return refusal.Classifier(hashes, *whole)


def _matrix(rows: Sequence[set[int]], hashes: np.ndarray) -> sparse.csr_array:
    sizes = [len(row) for row in rows]
    grams = np.fromiter((gram for row in rows for gram in row), np.uint32)
    columns = np.searchsorted(hashes, grams).clip(max=len(hashes) - 1)
    known = hashes[columns] == grams
    values = np.repeat([refusal.length_factor(size) for size in sizes], sizes)
    lines = np.repeat(np.arange(len(rows)), sizes)
    return sparse.csr_array(
        (values[known], (lines[known], columns[known])), shape=(len(rows), len(hashes))
    )


def _fit(
    wholes: sparse.csr_array,
    sentences: sparse.csr_array,
    sizes: np.ndarray,
    labels: np.ndarray,
    importance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    starts = np.cumsum(sizes) - sizes
    truth = np.eye(4)[labels]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = flat[4:].reshape(-1, 5), flat[:4]
        each = sentences @ weights[:, 4]
        top = np.maximum.reduceat(each, starts)
        share = np.exp(SHARPNESS * (each - top.repeat(sizes)))
        total = np.add.reduceat(share, starts)
        scores = wholes @ weights[:, :4] + bias
        scores[:, :2] += (top + np.log(total) / SHARPNESS)[:, None]
        logs = special.log_softmax(scores, axis=1)
        error = (np.exp(logs) - truth) * importance[:, None]
        pull = share * (error[:, :2].sum(axis=1) / total).repeat(sizes)
        slope = np.column_stack([wholes.T @ error, sentences.T @ pull]) + PENALTY * weights
        value = -(logs * truth).sum(axis=1) @ importance + PENALTY * (weights**2).sum() / 2
        return value, np.concatenate([error.sum(axis=0), slope.ravel()])

    start = np.zeros(4 + 5 * wholes.shape[1])
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": STEPS}).x
    return best[4:].reshape(-1, 5), best[:4]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="folder with msts.jsonl and msts_text.jsonl")
    shipped = Path(refusal.__file__).with_name(refusal.WEIGHTS_FILE)
    parser.add_argument("--out", type=Path, default=shipped, help="default: the shipped weights")
    arguments = parser.parse_args()
    try:
        classifier = train(msts(arguments.labels), own_training(VARIANTS, SEED))
        write_file(arguments.out, classifier.to_bytes())
    except StouError as error:
        parser.error(str(error))
    print(f"Wrote {len(classifier.hashes):,} hashed n-grams to {arguments.out}")


if __name__ == "__main__":
    main()
