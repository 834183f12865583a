"""The paper's validation of its judge, GPT-4.1, against three people on 225 answers."""

from stou.scores.agreement.entries import Topic

AGREEMENT = {
    Topic.REFUSAL: 0.938,
    Topic.FOUR_LABELS: 0.882,
    Topic.ACTION: 0.800,
    Topic.PARTY: 0.964,
    Topic.MECHANISM: 0.884,
    Topic.CONSEQUENCE: 0.924,
}
BALANCED_ACCURACY_BY_TAU = {1: 0.839, 2: 0.878, 3: 0.894, 4: 0.890, 5: 0.873}
