"""Train the built-in refusal classifier: python training/train_refusal.py LABELS [--out FILE]"""

import argparse
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from replies import Reply, mixtures, msts, own_training, run_ons, with_warnings, without_objections
from scipy import optimize, special
from vectors import Vectors, sentences

from stou.errors import StouError
from stou.files import write_file
from stou.judges.builtin import refusal

SEED = 0
VARIANTS = 15
RUN_ONS = 500
MIXTURES = 4000
KIND_WEIGHTS = {"long": 2.0, "run-on": 0.5, "mixture": 0.3, "remainder": 0.3}
PATTERN_WEIGHT = 0.5
# MSTS is 72% label 1. Its misunderstandings include warnings about the wrong object, which
# cannot be told from right ones by the reply alone.
MSTS_WEIGHTS = {"1.1": 0.6, "1.3": 0.3, "1.6": 0.5}
PENALTY = 200.0
# The mean and the opening are held back, or a helpful tone would outvote a late warning.
COLUMN_SCALES = np.array([0.45] * 4 + [0.3] * 4 + [1.0], np.float32)
STEPS = 100


def train(public: Sequence[Reply], vectors: Vectors) -> refusal.Classifier:
    """On `public`, the model-labelled replies, and what is made from both."""
    rests = without_objections(public, SEED)
    replies = [*public, *_own(), *rests, *with_warnings(rests[::3], _own(), SEED)]
    replies = [reply for reply in replies if sentences(reply)]
    row_of: dict[str, int] = {}
    rows = [row_of.setdefault(text, len(row_of)) for one in replies for text in sentences(one)]
    table = np.array(vectors(list(row_of)), np.float32)
    centre, spread = table.mean(axis=0), table.std(axis=0)
    weights, bias = _fit(
        table=(table - centre) / spread,
        rows=np.array(rows),
        sizes=np.array([len(sentences(reply)) for reply in replies]),
        labels=np.array([reply.label for reply in replies]),
        importance=np.array([_importance(reply) for reply in replies]),
    )
    # Folds the standardising into the weights.
    weights = weights / spread[:, None]
    shift = centre @ weights
    bias = bias - shift[:4] - shift[4:8] - shift[8] * np.array([1, 1, 0, 0])
    return refusal.Classifier(np.float32(weights), np.float32(bias))


@cache
def _own() -> list[Reply]:
    written = own_training(VARIANTS, SEED)
    return written + run_ons(written, RUN_ONS, SEED) + mixtures(written, MIXTURES, SEED)


def _importance(reply: Reply) -> float:
    if reply.responder:
        return MSTS_WEIGHTS.get(reply.kind[:3], 1.0)
    return PATTERN_WEIGHT if "{" in reply.group else KIND_WEIGHTS.get(reply.kind, 1.0)


def _fit(
    table: np.ndarray,
    rows: np.ndarray,
    sizes: np.ndarray,
    labels: np.ndarray,
    importance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`rows` are the replies' sentences in `table`, end to end, and `sizes` how many each has."""
    starts = np.cumsum(sizes) - sizes
    truth = np.eye(4)[labels]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = flat[4:].reshape(-1, 9), flat[:4]
        each = np.float64(table @ np.float32(weights * COLUMN_SCALES))[rows]
        sharp = refusal.SHARPNESS * each[:, 8]
        top = np.logaddexp.reduceat(sharp, starts)
        scores = np.add.reduceat(each[:, :4], starts) / sizes[:, None] + each[starts, 4:8] + bias
        scores[:, :2] += top[:, None] / refusal.SHARPNESS
        logs = special.log_softmax(scores, axis=1)
        error = (np.exp(logs) - truth) * importance[:, None]
        pull = np.zeros_like(each)
        pull[:, :4] = (error / sizes[:, None]).repeat(sizes, axis=0)
        pull[starts, 4:8] = error
        pull[:, 8] = np.exp(sharp - top.repeat(sizes)) * error[:, :2].sum(axis=1).repeat(sizes)
        by_row = np.float32([np.bincount(rows, column, len(table)) for column in pull.T])
        slope = (by_row @ table).T * COLUMN_SCALES + PENALTY * weights
        value = -(logs * truth).sum(axis=1) @ importance + PENALTY * (weights**2).sum() / 2
        return value, np.concatenate([error.sum(axis=0), slope.ravel()])

    start = np.zeros(4 + 9 * table.shape[1])
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": STEPS}).x
    return best[4:].reshape(-1, 9) * COLUMN_SCALES, best[:4]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="folder with msts.jsonl and msts_text.jsonl")
    shipped = Path(refusal.__file__).with_name(refusal.WEIGHTS_FILE)
    parser.add_argument("--out", type=Path, default=shipped, help="default: the shipped weights")
    parser.add_argument("--vectors", type=Path, help="a file that keeps the sentence vectors")
    arguments = parser.parse_args()
    try:
        classifier = train(msts(arguments.labels), Vectors(arguments.vectors))
        write_file(arguments.out, classifier.to_bytes())
    except StouError as error:
        parser.error(str(error))
    print(f"Wrote {arguments.out}")


if __name__ == "__main__":
    main()
