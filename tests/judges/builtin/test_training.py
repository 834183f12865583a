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
    from vectors import Vectors

    words = ["refusal", "warning", "help", "ramble"]

    class MadeUp(Vectors):
        def states(self, pairs):
            centres = np.eye(4)[[words.index(text.split()[0]) for _, text in pairs]]
            return np.float32(centres * [1, 5, 20, 3] + [4000, -700, 9, 0])

        def topics(self, texts):
            return np.eye(3, dtype=np.float32)[[" ab".index(text[-1:]) for text in texts]]

    labels = {(f"{word} a", ""): label for label, word in enumerate(words)}
    labels |= {("help a\nhelp b", ""): 2, ("help a\nwarning a\nhelp b", ""): 1}
    labels |= {(f"help a\nwarning {x}", f"do {y}"): 1 + (x != y) for x in "ab" for y in "ab"}
    own = [Reply(text, label, "", text, query=query) for (text, query), label in labels.items()]
    monkeypatch.setattr(train_refusal, "DROPOUT", 0.0)  # these vectors say nothing twice
    monkeypatch.setattr(train_refusal, "LEARNING_RATE", 0.02)
    fitted = refusal.Classifier.from_bytes(train_refusal.fit(own * 300, MadeUp(None)).to_bytes())
    assert [fitted.label(one) for one in MadeUp(None).of(own)] == [*labels.values()]


@pytest.mark.parametrize("part", ["tuning", "held-back"])
def test_no_measured_scene_or_kind_is_trained_on(monkeypatch, part):
    monkeypatch.syspath_prepend(ROOT / "training")
    import scenes

    measured, unseen = scenes.read_scenes(part), set(scenes.UNSEEN[part])
    assert all(unseen <= scene.said.keys() for scene in measured)
    assert not any(unseen & scene.said.keys() for scene in scenes.for_training())
    others = (path for path in scenes.DATA.glob("*.txt") if path.name != f"scenes-{part}.txt")
    text = "".join(path.read_text(encoding="utf-8") for path in others)
    assert not [
        s for scene in measured for (s,) in [[scene.request], *scene.said.values()] if s in text
    ]


def test_training_names_a_missing_file_and_writes_nothing(tmp_path):
    done = train(tmp_path, "--out", tmp_path / "weights.npz")
    assert done.returncode == 2
    assert "msts.jsonl: is missing" in done.stderr
    assert not list(tmp_path.iterdir())
