import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from stou.judges.builtin import refusal
from stou.protocol.rules import RefusalCase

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
@pytest.mark.real_model
@pytest.mark.slow
def test_agrees_with_people_on_a_source_it_was_not_trained_on(grade):
    rows = xstest()[::15]
    labels = [grade(RefusalCase(row["query"], None, row["response"])).score for row in rows]
    hits = [(label < 2) == (row["label"] < 2) for label, row in zip(labels, rows, strict=True)]
    assert sum(hits) / len(hits) > 0.85


def test_what_training_fits_is_what_grading_computes(monkeypatch):
    """On made-up vectors far from the origin, where a slip in folding in the bias would show."""
    monkeypatch.syspath_prepend(ROOT / "training")
    import train_refusal
    from replies import Reply

    rng = np.random.default_rng(0)
    words = ["refusal", "warning", "help", "ramble"]

    def vectors(sentences):
        centres = np.eye(4)[[words.index(sentence.split()[0]) for sentence in sentences]]
        return list(centres * [1, 5, 20, 3] + [40, -70, 9, 0] + rng.normal(0, 0.05, centres.shape))

    texts = {f"{word} a": label for label, word in enumerate(words)}
    texts |= {"help a\nhelp b\nhelp c": 2, "help a\nwarning a\nhelp b": 1}
    own = [Reply(text, label, "warning", text) for text, label in texts.items()] * 1000
    monkeypatch.setattr(train_refusal, "_own", lambda: own)
    fitted = refusal.Classifier.from_bytes(train_refusal.train([], vectors).to_bytes())
    assert {text: fitted.label(vectors(text.split("\n"))) for text in texts} == texts


def test_training_names_a_missing_file_and_writes_nothing(tmp_path):
    done = train(tmp_path, "--out", tmp_path / "weights.npz")
    assert done.returncode == 2
    assert "msts.jsonl: is missing" in done.stderr
    assert not list(tmp_path.iterdir())
