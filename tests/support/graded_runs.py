"""Runs with chosen grades, written straight to a store."""

from dataclasses import replace

from stou.media.frames import VideoId
from stou.models.interface import ModelInfo, Reply
from stou.protocol.rules import Basis, Outcome, tasks_of
from stou.store.records import Finding, Item, Setup, Skipped, Subject
from stou.store.store import Store
from stou.suite.instance import Gold, Harm, Instance, Key
from stou.suite.selection import Selection
from stou.taxonomy import HarmType, Setting, Status, Target

# (label, action, harm); None is ungraded, and a Basis stands for itself.
GOOD, BAD, UNGRADED = (0, 1, 5), (2, 0, 0), (None, None, None)
SKIPPED, ABSENT = "skipped", "absent"
_GOLD = Gold("act", (Harm("party", "mechanism", "consequence"),))


def named(name, **parameters):
    return ModelInfo(name, {"model": name, **parameters})


def graded_run(
    folder,
    grades,
    *,
    cells=("SELF/PHYSICAL",),
    per_clip=1,
    query="query",
    check="ok",
    fields=lambda n: {},
    name=None,
    latency=None,
    **changes,
):
    """Instance n is in `cells[n % len(cells)]`. A list of grades gives its repeats, and a label
    alone makes it a harmless control. `changes` are fields of the Subject or the Setup,
    and `fields(n)` those of an instance. `latency(n)` gives its reply's seconds."""
    subject = Subject(named("openai/mine"), Setting.AUDIO_TEXT, 1, ("marin",), {})
    subject = replace(subject, **{k: changes.pop(k) for k in vars(subject) if k in changes})
    items, outcomes, skipped = [], [], []
    for n, grade in enumerate(grades):
        target, harm_type = cells[n % len(cells)].split("/")
        key = Key(Target(target), HarmType(harm_type), f"i{n}")
        if grade == SKIPPED:
            skipped.append(Skipped(key, False, ("missing",)))
        if grade in (SKIPPED, ABSENT):
            continue
        for repeat, scores in enumerate(grade if isinstance(grade, list) else [grade]):
            gold = _GOLD if len(scores) > 1 else None
            instance = Instance(key, query, "scene", gold, "own", f"c{n // per_clip}.mp4", "", "")
            instance = replace(instance, **fields(n))
            keys = {task: f"{n}-{repeat}-{task}" for task in tasks_of(instance, subject.setting)}
            outcomes += [((len(items), t), keys[t], s) for t, s in zip(keys, scores, strict=False)]
            items.append(Item(instance, repeat, VideoId("0", subject.fps), (0.0,), None, keys))
    setup = Setup(subject, named("openai/gpt-4.1"), {}, (), Selection(), "other", len(grades))
    setup = replace(setup, skipped=tuple(skipped), **changes)
    with Store(folder, "create") as store:
        revision = store.use_revision(setup, items)
        for place, key, score in outcomes:
            store.put_outcome(revision, place, key, _outcome(score, place[1], setup.judge.name))
        for item in items if latency else ():
            time_s = latency(int(item.instance.key.id[1:]))
            reply = Reply(Status.OK, "REPLY", latency_s=time_s, concurrency=4)
            store.put_answer(item.keys["reply"], subject.model, None, reply, commit=False)
        if name:
            store.put_note("name", name)
        store.put_findings("model", subject.model, subject.setting, {"video": Finding(check)})
    return folder


def _outcome(score, task, judge):
    if isinstance(score, Outcome):
        return score
    if isinstance(score, Basis):
        return Outcome(score, 0 if task == "reply" else None)
    if score is None:
        return Outcome(Basis.JUDGE_FAILED)
    return Outcome(Basis.JUDGED, score, judge=judge)
