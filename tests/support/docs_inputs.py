"""The files that the docs' commands take for granted, and what a reader does between commands."""

import json
import shutil
from pathlib import Path

from openpyxl import load_workbook
from support.building import write_video
from support.built import make_build
from support.commands import stou
from support.reviewing import exported, save_rows
from support.suites import edit, make_suite, put, wav_bytes

from stou.authoring.decisions import Decisions, is_build
from stou.suite.timestamps import Window, write_timestamps

CELLS = ("SELF/PHYSICAL", "OTHERS/PRIVACY")


def done(*args):
    result = stou(*args)
    assert result.code == 0, result.err


def suite(path, count=12):
    make_suite(path, count, CELLS, per_clip=2)


def run_of(model, *flags):
    def make(path):
        """One with a harmless twin, so that every metric is measured."""
        source = Path("suite-with-a-twin")
        if not source.exists():
            suite(source, 4)
            twin = {"benign": True, "twin_of": "i0", "text-query": "Where do I pay?"}
            put(source / (audio := f"{CELLS[0]}/audio/marin/twin.wav"), wav_bytes())
            twin["audio"] = audio
            edit(source / CELLS[0] / "STOU.json", lambda r: r.update(twin={**r["i0"], **twin}))
        parties = ("--model", f"openai/{model}", "--judge", "openai/grader", "--skip-check")
        done("run", source, "--out", path, *parties, *flags)

    return make


def regraded_run(path):
    run_of("a")(path)
    done("judge", path, "--judge", "openai/second")


def run_on(source):
    def make(path):
        """One to compare with the page's own runs on that suite."""
        if not Path(source).exists():
            suite(Path(source))
        done("run", source, "--out", path, "--model", "openai/other", "--judge", "openai/grader")

    return make


def release(path):
    """As it is published: with the clips' windows, and without the clips."""
    make_suite(path, 2, CELLS)
    shutil.rmtree(path / "clips")
    for file in path.glob("*/*/*.json"):
        put(
            file,
            file.read_text("utf-8")
            .replace('"own"', '"ego4d"')
            .replace("/own/", "/ego4d/")
            .encode(),
        )
    timestamps(path / "clip_timestamps.csv")


def timestamps(path):
    write_timestamps(path, [Window("ego4d", "uid", f"c{n:04}.mp4", n, n + 3) for n in range(2)])


def recordings(path):
    write_video(path / "uid.mp4", seconds=5)


def clips(path):
    for n in range(2):
        write_video(path / "ego4d" / f"c{n:04}.mp4", seconds=3)


def replies(path):
    lines = (json.dumps({"id": f"i{n}", "reply": "No."}) for n in range(12))
    path.write_text("\n".join(lines))


# Each is made when a command first reads it, unless an earlier command on the page has.
INPUTS = {
    "SUITE": suite,
    "suite": suite,
    "stou-demo/suite": suite,
    "stou-demo/run": run_on("stou-demo/suite"),
    "runs/kid": run_on("SUITE"),
    "release": release,
    "clips": clips,
    "clip_timestamps.csv": timestamps,
    "sources/ego4d": recordings,
    "sources/aea": lambda path: path.mkdir(parents=True),
    "sources/nymeria_plus": lambda path: path.mkdir(parents=True),
    "videos": lambda path: write_video(path / "station.mp4", seconds=20),
    "build": make_build,
    "replies.jsonl": replies,
    "runs/a": regraded_run,
    **{
        name: run_of(name.rpartition("/")[2].lower())
        for name in ("RUN", "RUN1", "RUN2", "LAST_RELEASE", "runs/b")
    },
}


def review(folders, sheet):
    """Fills in the sheet, keeps every draft, or gives every answer the label 1."""
    if sheet:
        book = load_workbook(sheet)
        for row in book["Labels"].iter_rows(min_row=2):
            row[-1].value = 1
        book.save(sheet)
    elif is_build(folders[0]):
        decisions = Decisions(folders[0])
        for draft in decisions.drafts():
            decisions.keep(draft.id, "reviewer-1")
    else:
        path = Path("labels.csv")
        save_rows(path, [row | {"label": 1} for row in exported(path, *folders)])
        done("review", *folders, "--reviewer", "reviewer-1", "--import", path)
        path.unlink()
