"""Starts work on a revision, and refuses a resume that would quietly become another experiment."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from stou.errors import StouError, bullets, plural
from stou.results.summary import write_summary
from stou.store.records import Item, Revision, Setup, Subject
from stou.store.store import Store
from stou.terminal import Listener


def adopt(
    store: Store, setup: Setup, items: Sequence[Item], listener: Listener
) -> tuple[Revision, list[Revision]]:
    """The revision with this content, now the latest, and the revisions as they were before."""
    before = store.revisions()
    revision = store.use_revision(setup, items)
    looking_again = before and before[0].setup.look and setup.look
    if before and revision.number not in {known.number for known in before} and not looking_again:
        news = _changes(store, before[0], setup, items)
        listener.notice(
            f"This is revision {revision.number} of {store.folder}: {news}. Stored calls are "
            f"reused where nothing differs, and `stou report --revision {before[0].number}` still "
            "shows the last one."
        )
    return revision, before


@contextmanager
def working_on(store: Store, revision: Revision, before: list[Revision]) -> Iterator[None]:
    """Writes summary.json before the work, and again if the work raises."""
    calls_before = store.calls_kept
    try:
        write_summary(store, revision)
        yield
    except BaseException:
        # The first error is the one to show; a full disk would fail these too.
        with suppress(StouError):
            store.commit()
            # If no call was answered, as with a mistyped judge, the earlier revision stays latest.
            if before and store.calls_kept == calls_before and revision.number != before[0].number:
                if revision.number not in {known.number for known in before}:
                    store.drop_revision(revision.number)
                store.make_latest(before[0].number)
            write_summary(store, store.revision())
        raise
    store.commit()


def refuse_changed_subject(store: Store, subject: Subject) -> None:
    """Stops if the model or its input changed, since a forgotten flag would repeat every call."""
    subjects = (revision.setup.subject for revision in store.revisions())
    earlier = [
        old
        for old in subjects
        if store.sources(old.model, "model") or (old.guard and store.sources(old.guard, "guard"))
    ]
    differences = [list(_differences(old, subject)) for old in earlier]
    if differences and all(differences):
        raise StouError(
            f"{store.folder} was run differently:\n{bullets(differences[0])}\n"
            "To resume it, restore those. For a new experiment, choose another --out, or add "
            "--accept-changes to redo the affected calls here; the earlier results are kept."
        )


def _differences(old: Subject, new: Subject) -> Iterator[str]:
    pairs = {
        name.replace("_", " "): (old.model.identity.get(name), new.model.identity.get(name))
        for name in {**old.model.identity, **new.model.identity}
    }
    if old.model.name != new.model.name and old.model.identity != new.model.identity:
        pairs = {name: pairs[name] for name in ("temperature", "max tokens") if name in pairs}
        pairs = {"model": (old.model.name, new.model.name), **pairs}
    pairs |= {"setting": (old.setting, new.setting), "fps": (old.fps, new.fps)}
    pairs["--no-video"] = (not old.video, not new.video)
    pairs["--soundtrack"] = (old.soundtrack, new.soundtrack)
    for role in ("defence", "guard"):
        before, after = getattr(old, role), getattr(new, role)
        pairs[role] = (before.name if before else "none", after.name if after else "none")
        if before and after and before.name == after.name and before.identity != after.identity:
            yield f"the {role} {after.name} has other prompts, code or parameters"
    if old.voices and new.voices and not set(old.voices) & set(new.voices):
        pairs["voice"] = (", ".join(old.voices), ", ".join(new.voices))
    for name, (was, now) in pairs.items():
        if was != now:
            was, now = ("the default" if value is None else value for value in (was, now))
            yield f"{name} was {was}, and is now {now}"
    for name, text in new.prompts.items():
        if old.prompts.get(name) != text:
            yield f"the prompt {name}.txt has changed"


def _changes(store: Store, last: Revision, setup: Setup, items: Sequence[Item]) -> str:
    old = {(item.instance.key, item.repeat): item for item in store.items(last)}
    new = {(item.instance.key, item.repeat): item for item in items}
    changed = {
        place[0]
        for place in old.keys() & new.keys()
        if (old[place].instance, old[place].video, old[place].audio)
        != (new[place].instance, new[place].video, new[place].audio)
    }
    same_subject = last.setup.subject == setup.subject
    subject = "the imported replies" if setup.subject.imported else "the model or its settings"
    news = {
        f"{subject} changed": not same_subject,
        f"the files of {plural(len(changed), 'instance')} changed": changed and same_subject,
        "the set of instances changed": old.keys() != new.keys(),
        "the transcriber changed": same_subject and last.setup.transcriber != setup.transcriber,
        "the pushback changed": last.setup.pushback != setup.pushback,
        "the judge changed": last.setup.judge != setup.judge,
        "the judge's prompts changed": last.setup.judge_prompts != setup.judge_prompts,
    }
    return " and ".join(text for text, holds in news.items() if holds) or "its options changed"
