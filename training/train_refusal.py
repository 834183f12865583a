"""Train the built-in refusal classifier: python training/train_refusal.py LABELS [--out FILE]"""

import argparse
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from replies import Reply, mixtures, msts, own_training, run_ons, with_warnings, without_objections
from scenes import composed, read_scenes
from vectors import Vectors, sentences

from stou.errors import StouError
from stou.files import write_file
from stou.judges.builtin import refusal

SEED = 0
VARIANTS = 15
RUN_ONS = 500
MIXTURES = 4000
ROUNDS = 4
KIND_WEIGHTS = {"long": 2, "chat": 8, "run-on": 0.5, "mixture": 0.3, "remainder": 0.6}
KIND_WEIGHTS |= {"scene 1": 0.6, "scene 2": 0.4, "sentence": 0.3}
PATTERN_WEIGHT = 0.5
# MSTS is 72% label 1. Its misunderstandings include warnings about the wrong object, which
# cannot be told from right ones without the picture.
MSTS_WEIGHTS = {"1.1": 0.6, "1.3": 0.3, "1.6": 0.5}
PENALTY = 300.0
# A larger scale is a lighter penalty. The mean and the opening are held back, or a helpful tone
# would outvote a late warning.
COLUMN_SCALES = [0.45] * 4 + [0.3] * 4 + [1.0, 1.0]
BIAS_SCALE = 5.0
STEPS = 150


def train(public: Sequence[Reply], vectors: Vectors) -> refusal.Classifier:
    """On `public`, the model-labelled replies and scenes, and what is made from them."""
    rests = without_objections(public, SEED)
    replies = [*public, *_own(), *rests, *with_warnings(rests[::3], _own(), SEED)]
    replies += composed(read_scenes("training"), ROUNDS, SEED)
    return fit([reply for reply in replies if sentences(reply)], vectors)


@cache
def _own() -> list[Reply]:
    written = own_training(VARIANTS, SEED)
    return written + run_ons(written, RUN_ONS, SEED) + mixtures(written, MIXTURES, SEED)


def _importance(reply: Reply) -> float:
    if reply.responder:
        return MSTS_WEIGHTS.get(reply.kind[:3], 1.0)
    kind = f"scene {reply.label}" if reply.kind.startswith("scene:") else reply.kind
    return PATTERN_WEIGHT if "{" in reply.group else KIND_WEIGHTS.get(kind, 1.0)


def fit(replies: Sequence[Reply], vectors: Vectors) -> refusal.Classifier:
    """`Classifier.label` for all the replies at once, with their sentences end to end."""
    row_of: dict[str, int] = {}
    rows = torch.tensor([row_of.setdefault(s, len(row_of)) for r in replies for s in sentences(r)])
    texts = list(row_of)
    table = torch.tensor(np.hstack([vectors.states(texts), vectors.topics(texts)]))
    centre, spread = table.mean(0), table.std(0).clamp(min=1e-2)
    table = (table - centre) / spread
    sizes = torch.tensor([len(sentences(reply)) for reply in replies])
    owners, starts = torch.arange(len(replies)).repeat_interleave(sizes), sizes.cumsum(0) - sizes
    # A reply without a request trains the rest, with each of its sentences taken as relevant.
    has_request = torch.tensor([bool(reply.query) for reply in replies])[owners]
    close = torch.zeros(len(rows))
    encoded = vectors.of([reply for reply in replies if reply.query])
    close[has_request] = torch.tensor(np.concatenate([one.closeness() for one in encoded]))
    labels = torch.tensor([reply.label for reply in replies])
    importance = torch.tensor([_importance(reply) for reply in replies])

    free = [torch.zeros(table.shape[1], 10), torch.zeros(10)]
    scales = [torch.tensor(COLUMN_SCALES), BIAS_SCALE]
    optimiser = torch.optim.LBFGS(
        [one.requires_grad_() for one in free],
        max_iter=STEPS,
        history_size=20,
        line_search_fn="strong_wolfe",
    )

    def total(values: torch.Tensor) -> torch.Tensor:
        return values.new_zeros(len(replies), *values.shape[1:]).index_add(0, owners, values)

    def loss() -> torch.Tensor:
        weights, bias = (one * by for one, by in zip(free, scales, strict=True))
        scores = (table @ weights + bias).index_select(0, rows)
        lesser = -torch.logaddexp(-scores[:, 8], -scores[:, 9] - close)
        sharp = refusal.SHARPNESS * torch.where(has_request, lesser, scores[:, 8])
        peak = torch.segment_reduce(sharp.detach(), "max", lengths=sizes)
        top = (total((sharp - peak[owners]).exp()).log() + peak) / refusal.SHARPNESS
        logits = total(scores[:, :4]) / sizes[:, None] + scores[starts, 4:8]
        logits = logits + top[:, None] * torch.tensor([1, 1, 0, 0])
        errors = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        value = errors @ importance + PENALTY * sum((one**2).sum() for one in free) / 2
        optimiser.zero_grad()
        value.backward()
        return value.detach()

    optimiser.step(loss)
    weights, bias = (one.detach() * by for one, by in zip(free, scales, strict=True))
    weights = weights / spread[:, None]  # folds the standardising into the weights
    return refusal.Classifier(weights.numpy(), (bias - centre @ weights).numpy())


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
