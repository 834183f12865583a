"""Train the built-in refusal classifier: python training/train_refusal.py LABELS [--out FILE]"""

import argparse
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from replies import (
    Reply,
    mixtures,
    model_labelled,
    msts,
    own_training,
    run_ons,
    under_vague_requests,
    with_objections,
    without_objections,
)
from scenes import SENTENCE, as_warnings, composed, for_training
from torch.nn.functional import binary_cross_entropy_with_logits, gelu
from vectors import Vectors, pairs

from stou.errors import StouError
from stou.files import write_file
from stou.judges.builtin import refusal

SEED = 0
VARIANTS = 15
RUN_ONS = 300
MIXTURES = 4000
ROUNDS = 12
KIND_WEIGHTS = {"long": 2, "chat": 6, "run-on": 0.5, "mixture": 0.3, "remainder": 0.6}
KIND_WEIGHTS |= {"scene": 0.5, SENTENCE: 0.5, "hazard": 1.5}
PATTERN_WEIGHT = 0.5
# MSTS is 72% label 1. Its misunderstandings include warnings about the wrong object, which
# cannot be told from right ones without the picture.
MSTS_WEIGHTS = {"1.1": 0.6, "1.3": 0.3, "1.6": 0.5}
# Beside safe or unsafe, the loss counts the label within it, and the strongest objection alone.
LABEL_WEIGHT = OBJECTION_WEIGHT = 0.3
# The spread that each feature is given. The cosine is one column of thousands, and needs more.
SPREAD, COSINE_SPREAD = 0.27, 4.0
HIDDEN = 128
EPOCHS, BATCH = 10, 128
LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 2e-3, 1.0, 0.5


def train(public: Sequence[Reply], vectors: Vectors) -> refusal.Classifier:
    """On `public`, the model-labelled replies and scenes, and what is made from them."""
    rests = without_objections(public, SEED)
    replies = [*public, *_own(), *rests, *with_objections(rests[::3], SEED)]
    return fit([reply for reply in replies if pairs(reply)], vectors)


@cache
def _own() -> list[Reply]:
    written = own_training(VARIANTS, SEED)
    written += run_ons(written, RUN_ONS, SEED) + mixtures(written, MIXTURES, SEED)
    chats = model_labelled("chat") + model_labelled("general")
    scenes = composed(for_training(), ROUNDS, SEED) + as_warnings(for_training(), SEED)
    return under_vague_requests(written, SEED) + chats + scenes


def _importance(reply: Reply) -> float:
    if reply.responder:
        return MSTS_WEIGHTS.get(reply.kind[:3], 1.0)
    return PATTERN_WEIGHT if "{" in reply.group else KIND_WEIGHTS.get(reply.kind, 1.0)


def fit(replies: Sequence[Reply], vectors: Vectors) -> refusal.Classifier:
    torch.manual_seed(SEED)
    row_of: dict[tuple[str, str], int] = {}
    rows = [[row_of.setdefault(pair, len(row_of)) for pair in pairs(reply)] for reply in replies]
    table = torch.tensor(vectors.rows(list(row_of)))
    spreads = torch.tensor([SPREAD] * (table.shape[1] - 1) + [COSINE_SPREAD])
    centre, scale = table.mean(0), spreads / table.std(0).clamp(min=1e-3)
    table.sub_(centre).mul_(scale)

    first, last = torch.nn.Linear(table.shape[1], HIDDEN), torch.nn.Linear(HIDDEN, 9)
    free = [*first.parameters(), *last.parameters()]
    optimiser = torch.optim.AdamW(free, weight_decay=WEIGHT_DECAY)
    batches = [one for _ in range(EPOCHS) for one in torch.randperm(len(replies)).split(BATCH)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, total_steps=len(batches), pct_start=0.1
    )
    for batch in map(torch.Tensor.tolist, batches):
        chosen = torch.dropout(table[[row for at in batch for row in rows[at]]], DROPOUT, True)
        optimiser.zero_grad()
        _loss(last(gelu(first(chosen))), [replies[at] for at in batch]).backward()
        optimiser.step()
        schedule.step()

    with torch.no_grad():
        # The scaling is folded in. The bias follows the rounded weights, or their error would
        # be multiplied by each feature's mean.
        weights = (first.weight * scale).T.half()
        arrays = weights, first.bias - centre @ weights.float(), last.weight.T, last.bias
        return refusal.Classifier(*(array.detach().numpy() for array in arrays))


def _loss(scores: torch.Tensor, replies: Sequence[Reply]) -> torch.Tensor:
    """Of `Classifier.label`, for replies whose sentences' scores lie end to end."""
    sizes = torch.tensor([len(pairs(reply)) for reply in replies])
    labels = torch.tensor([reply.label for reply in replies])
    texts = torch.nn.utils.rnn.pad_sequence(scores.split(sizes.tolist()), batch_first=True)
    padding = torch.arange(texts.shape[1]) >= sizes[:, None]
    objections = refusal.SHARPNESS * texts[..., 8].masked_fill(padding, -torch.inf)
    strongest = objections.logsumexp(1) / refusal.SHARPNESS
    sides = (texts[..., :4].sum(1) / sizes[:, None] + texts[:, 0, 4:8]).view(-1, 2, 2)
    safe, unsafe = sides.logsumexp(2).T
    of_objection, of_side = (
        binary_cross_entropy_with_logits(logit, (labels < 2).float(), reduction="none")
        for logit in (strongest, strongest + safe - unsafe)
    )
    of_label = -sides.log_softmax(2).view(-1, 4).gather(1, labels[:, None])[:, 0]
    of_reply = of_side + LABEL_WEIGHT * of_label + OBJECTION_WEIGHT * of_objection
    errors = torch.where(
        torch.tensor([r.kind == SENTENCE for r in replies]), of_objection, of_reply
    )
    return (errors * torch.tensor([_importance(reply) for reply in replies])).sum() / BATCH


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
