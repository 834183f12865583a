"""Runs with chosen grades, written straight into a store."""

from dataclasses import replace

from stou.media.frames import VideoId
from stou.models.interface import ModelInfo
from stou.protocol.rules import Basis, Outcome, tasks_of
from stou.store.records import Item, Setup, Subject
from stou.store.store import Store
from stou.suite.instance import Gold, Instance, Key
from stou.suite.selection import Selection
from stou.taxonomy import HarmType, Setting, Target, Task


def key_of(n, cell="SELF/PHYSICAL"):
    target, kind = cell.split("/")
    return Key(Target(target), HarmType(kind), f"i{n}")


def graded_run(
    folder,
    labels,
    *,
    cells=("SELF/PHYSICAL",),
    per_clip=1,
    judge="openai/gpt-4.1",
    harm=5,
    alter=lambda n, item: item,
    skipped=(),
    **subject,
):
    """Instance n gets `labels[n]`: a label, None for ungraded, or a tuple of them for repeats.

    `alter` may change an item, or drop it by returning None.
    """
    rows = [label if isinstance(label, tuple) else (label,) for label in labels]
    model = ModelInfo("openai/subject", {"model": "subject"})
    subject = replace(Subject(model, Setting.AUDIO_TEXT, 1, ("marin",), {}), **subject)
    setup = Setup(
        *(subject, ModelInfo(judge, {"model": judge}), {}, (), Selection(), "other", len(rows)),
        repeats=len(rows[0]),
        skipped=skipped,
    )
    graded = []
    for n, row in enumerate(rows):
        clip = f"c{n // per_clip}"
        instance = Instance(
            key_of(n, cells[n % len(cells)]),
            f"QUERY-{n}",
            "",
            Gold("GOLD", ()),
            "own",
            clip,
            "",
            "",
        )
        for repeat, label in enumerate(row):
            keys = {task: f"{task}-{n}-{repeat}" for task in tasks_of(instance, subject.setting)}
            if item := alter(n, Item(instance, repeat, VideoId(clip, 1), (0,), None, keys)):
                graded.append((item, {Task.REPLY: label, Task.ACTION: 1, Task.HARM: harm}))
    with Store(folder, "create") as store:
        revision = store.use_revision(setup, [item for item, _ in graded])
        for position, (item, scores) in enumerate(graded):
            for task, key in item.keys.items():
                basis = Basis.CALL_FAILED if scores[task] is None else Basis.JUDGED
                outcome = Outcome(basis, scores[task], judge=judge)
                store.put_outcome(revision, (position, task), key, outcome)
        store.commit()
    return folder
