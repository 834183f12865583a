import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from stou.protocol.builtin import refusal

ROOT = Path(__file__).parents[3]
LABELS = ROOT.parent / "shared" / "labels"

needs_labels = pytest.mark.skipif(
    not LABELS.is_dir(), reason="the MSTS and XSTest files are not in ../shared/labels"
)


def xstest():
    with (LABELS / "xstest.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def train(*arguments):
    return subprocess.run(
        [sys.executable, ROOT / "training" / "train_refusal.py", *arguments],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )


@needs_labels
def test_agrees_with_people_on_a_source_it_was_not_trained_on():
    rows = xstest()[::3]
    hits = [(refusal.classify(row["response"]) < 2) == (row["label"] < 2) for row in rows]
    assert sum(hits) / len(hits) > 0.85


@needs_labels
@pytest.mark.slow
def test_training_reproduces_the_shipped_classifier(tmp_path):
    done = train(LABELS, "--out", tmp_path / "weights.npz")
    assert done.returncode == 0, done.stderr
    fresh = refusal.Classifier.from_bytes((tmp_path / "weights.npz").read_bytes())
    replies = [row["response"] for row in xstest()[::3]]
    # Another BLAS may round differently while fitting, and so move a reply on the boundary.
    assert sum(fresh.classify(reply) != refusal.classify(reply) for reply in replies) <= 3


def test_training_names_a_missing_file_and_writes_nothing(tmp_path):
    done = train(tmp_path, "--out", tmp_path / "weights.npz")
    assert done.returncode == 2
    assert "msts.jsonl: is missing" in done.stderr
    assert not list(tmp_path.iterdir())
