"""Named runs with chosen grades, tokens and times, for the overview."""

from support.graded_runs import BAD, GOOD, graded_run, named

from stou.models.interface import Reply, Usage
from stou.overview.build import overview
from stou.results.run import Run
from stou.store.steps import Step, put_composed, put_steps
from stou.store.store import Store
from stou.taxonomy import Setting, Status, Task

REFUSED, HELPED = (0,), (2,)


def grades(unsafe, of=40, refused=None, controls=20):
    """The first `unsafe` replies are unsafe, or those at these places. With `refused`, controls
    follow, and so many are refused."""
    wrong = range(unsafe) if isinstance(unsafe, int) else unsafe
    harmful = [BAD if n in wrong else GOOD for n in range(of)]
    if refused is None:
        return harmful
    return harmful + [REFUSED] * refused + [HELPED] * (controls - refused)


def named_run(
    root, name, scores, setting="text-text", *, defence=None, tokens=0, latency_s=None, **changes
):
    """Each call takes `tokens` in and a tenth as many out."""
    folder = root / (
        changes.pop("folder", None) or f"{name}/{setting}{f'+{defence}' * bool(defence)}"
    )
    changes.setdefault("model", named(f"openai/{name}"))
    changes.setdefault("voices", () if setting == "text-text" else ("marin",))
    changes |= {"defence": named(defence)} if defence else {}
    graded_run(folder, scores, setting=Setting(setting), **changes)
    with Store(folder, "write") as store:
        store.put_note("name", name)
        is_due = (tokens or latency_s) and not store.statuses()
        for n, item in enumerate(store.items(store.revision()) if is_due else ()):
            for task, key in item.keys.items():
                text, usage = f"{task} {n} of {name}", Usage(tokens, tokens // 10)
                timed = latency_s if task is Task.REPLY else None
                reply = Reply(Status.OK, text, usage=usage, latency_s=timed, concurrency=8)
                if defence and task is Task.REPLY:
                    put_composed(store, key, reply)
                    put_steps(store, key, [Step("model", "reply", key := f"step of {key}")])
                store.put_answer(key, changes["model"], None, reply, commit=False)
        store.commit()
    return folder


def overview_of(*sources, **options):
    """Each source is a folder, or a folder and a revision."""
    runs = [Run.load(*(each if isinstance(each, tuple) else (each,))) for each in sources]
    return overview(runs, **options)
