"""Stops a resume that would quietly become another experiment, or mix two models' answers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from stou.errors import StouError, bullets, plural
from stou.files import digest
from stou.models.interface import FatalError, ModelInfo
from stou.models.plugin_source import OTHER_FILES, last_edit_s
from stou.store.records import Item, Revision, Setup, Subject
from stou.store.store import Store


def refuse_changed_subject(store: Store, subject: Subject) -> None:
    """Nothing stale would be used, but a forgotten flag would pay for the whole run again."""
    subjects = (revision.setup.subject for revision in store.revisions())
    earlier = [old for old in subjects if store.sources(old.model, "model")]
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
    if old.voices and new.voices and not set(old.voices) & set(new.voices):
        pairs["voice"] = (", ".join(old.voices), ", ".join(new.voices))
    for name, (was, now) in pairs.items():
        if was != now:
            was, now = ("the default" if value is None else value for value in (was, now))
            yield f"{name} was {was}, and is now {now}"
    for name, text in new.prompts.items():
        if old.prompts.get(name) != text:
            yield f"the prompt {name}.txt has changed"


def describe_changes(store: Store, last: Revision, setup: Setup, items: Sequence[Item]) -> str:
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
        "the judge changed": last.setup.judge != setup.judge,
        "the judge's prompts changed": last.setup.judge_prompts != setup.judge_prompts,
    }
    return " and ".join(text for text, holds in news.items() if holds) or "its options changed"


def stored_identity(store: Store, model: ModelInfo, role: str, *, same_model: bool) -> ModelInfo:
    """A plug-in's identity as this store knows it.

    Format 1 hashed only the file that defines the function. Its calls are handed to the first
    version of the other files that is no newer than those calls, or that the user vouches for.
    """
    if (files := model.identity.get(OTHER_FILES)) is None:
        return model
    old = replace(model, identity={k: v for k, v in model.identity.items() if k != OTHER_FILES})
    note, began = f"files of {digest(old.identity)}", store.first_call(old, role)
    if began and store.note(note) is None:
        if last_edit_s(files) > datetime.fromisoformat(began).timestamp() + 1 and not same_model:
            raise StouError(
                f"A file that {model.name} is named in or imports is newer than its results in "
                f"{store.folder}. If it gives the same answers, add --same-model. If not, give it "
                f"a label of its own, as in '{model.name.partition('#')[0]}#new', or choose "
                "another --out."
            )
        store.put_note(note, files)
    return old if store.note(note) == files else model


class Provenance:
    """A new checkpoint often keeps the old name, so where answers come from is watched too."""

    def __init__(
        self,
        sources: set[tuple[str | None, str | None]],
        model: ModelInfo,
        endpoint: str | None,
        *,
        same_model: bool,
    ) -> None:
        self.model, self._same_model = model, same_model
        self._versions = {served for _, served in sources if served}
        endpoints = {known for known, _ in sources if known}
        if endpoints and endpoint not in endpoints:
            self._ask(f"came from {', '.join(sorted(endpoints))}, and now it is at {endpoint}")

    def saw(self, served: str | None) -> None:
        if served and self._versions and served not in self._versions:
            known = ", ".join(sorted(self._versions))
            self._ask(f"came from version {known}, and now {served} answers")
        if served:
            self._versions.add(served)

    def _ask(self, change: str) -> None:
        if not self._same_model:
            name = self.model.name
            raise FatalError(
                f"This run's results of {name} {change}. Is it the same model? If so, add "
                f"--same-model. If not, give it a label of its own, as in "
                f"'{name.partition('#')[0]}#new', or start a new run with another --out."
            )
