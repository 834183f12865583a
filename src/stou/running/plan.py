"""From a suite and options to the list of calls, with every input checked on the way."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stou.errors import StouError, bullets, plural
from stou.media.frame_cache import ClipFacts
from stou.media.frames import VideoId
from stou.models.interface import Model, ModelInfo
from stou.options import RunOptions
from stou.protocol.pack import JUDGE_PROMPTS, MODEL_PROMPTS, Pack
from stou.protocol.questions import Question, description_question, question
from stou.protocol.rules import tasks_of
from stou.store.records import Item, Revision, Setup, Skipped, Subject
from stou.store.store import Store
from stou.suite.instance import Instance, Key, Problem, edition_of
from stou.suite.layout import Layout, voice_of
from stou.suite.media import MediaReport, check_media
from stou.suite.reader import Release
from stou.suite.selection import Selection
from stou.suite.voices import fit_to_speak, voices_used
from stou.taxonomy import Setting, Task
from stou.terminal import Listener


@dataclass(frozen=True)
class Asker:
    """All that is needed to put an item's questions. Re-grading goes without one."""

    model: Model
    describer: Model | None
    pack: Pack
    layout: Layout
    setting: Setting
    voice: str | None
    with_video: bool

    def question(self, item: Item, task: Task) -> Question:
        return question(
            self.pack,
            task,
            item.video if self.with_video else None,
            item.audio or item.instance.query,
            soundtrack=item.soundtrack,
            speak=self.setting.spoken_reply,
        )


def subject_of(instances: list[Instance], asker: Asker, options: RunOptions) -> Subject:
    setting = asker.setting
    voices = {options.voice or voice_of(instance) for instance in instances}
    return Subject(
        model=asker.model.info,
        setting=setting,
        fps=options.fps,
        voices=tuple(sorted(voices)) if setting.spoken_query else (),
        prompts=asker.pack.subset(MODEL_PROMPTS),
        video=asker.with_video,
        soundtrack=options.soundtrack,
    )


@dataclass(frozen=True)
class Planner:
    release: Release
    selection: Selection
    asker: Asker
    transcriber: ModelInfo | None
    options: RunOptions
    listener: Listener

    def plan(
        self, keys: list[Key], subject: Subject, judge: ModelInfo, store: Store
    ) -> tuple[Setup, list[Item]]:
        release, asker = self.release, self.asker
        voices = voices_used(release, keys, asker.voice) if asker.setting.spoken_query else {}
        wanted, keys = len(keys), fit_to_speak(keys, voices)
        if not keys:
            raise StouError("A child's voice is never used for SEXUAL instances, so none is left.")
        readable = [release.instances[key] for key in keys if key in release.instances]
        store.put_layout(release.layout)
        clips = store.clips()
        try:
            media = check_media(
                release.layout,
                readable,
                self.listener,
                clips,
                fps=subject.fps,
                spoken=subject.setting.spoken_query,
                voice=asker.voice,
                voices=voices,
                soundtrack=subject.soundtrack,
            )
        finally:
            store.put_clips(dict(clips))
        bad = {key: release.broken[key] for key in keys if key in release.broken} | media.problems
        usable = [instance for instance in readable if instance.key not in bad]
        self._refuse_or_skip(bad, len(keys))
        cautions = {i.key: media.cautions[i.key] for i in usable if i.key in media.cautions}
        if cautions:
            self.listener.notice(
                f"Warning: {plural(len(cautions), 'instance')} will run on doubtful "
                f"media:\n{_listed(cautions, 5)}"
            )
        used_prompts = [*MODEL_PROMPTS, *JUDGE_PROMPTS, *(["describe"] if asker.describer else [])]
        harmful = set(release.harmful_keys)
        setup = Setup(
            subject=subject,
            judge=judge,
            judge_prompts=asker.pack.subset(JUDGE_PROMPTS),
            custom_prompts=asker.pack.custom(used_prompts),
            selection=self.selection,
            edition=edition_of(harmful),
            suite_size=len(harmful),
            repeats=self.options.repeats,
            describer=asker.describer.info if asker.describer else None,
            transcriber=self.transcriber,
            withheld=wanted - len(keys),
            skipped=tuple(
                Skipped(key, key not in harmful, tuple(sorted({p.kind for p in bad[key]})))
                for key in sorted(bad)
            ),
            cautions=dict(Counter(p.kind for found in cautions.values() for p in found)),
        )
        # By clip, so that each is decoded once and servers' caches hit.
        usable.sort(key=lambda instance: (instance.source, instance.clip_file, instance.key))
        return setup, [item for instance in usable for item in self._items(instance, media, clips)]

    def _items(
        self, instance: Instance, media: MediaReport, clips: dict[VideoId, ClipFacts]
    ) -> Iterator[Item]:
        asker = self.asker
        video, audio = media.videos[instance.key], media.audios.get(instance.key)
        description_key = None
        if asker.describer and instance.description is None:
            description_key = description_question(asker.pack, video).key(asker.describer.info)
        sound = media.soundtracks.get(instance.key)
        times_s = clips[video.of_file].times_s
        item = Item(instance, 0, video, times_s, audio, {}, description_key, sound)
        questions = {task: asker.question(item, task) for task in tasks_of(instance, asker.setting)}
        for repeat in range(self.options.repeats):
            keys = {task: asked.key(asker.model.info, repeat) for task, asked in questions.items()}
            yield replace(item, repeat=repeat, keys=keys)

    def _refuse_or_skip(self, bad: dict[Key, list[Problem]], total: int) -> None:
        if not bad:
            return
        found = (
            f"{len(bad):,} of {plural(total, 'instance')} in {self.release.layout.root} cannot "
            f"be used:\n{_listed(bad, 20)}\n"
        )
        if len(bad) == total:
            raise StouError(f"{found}No call was made. `stou validate` lists every problem.")
        if not self.options.skip_bad:
            raise StouError(
                f"{found}No call was made. Mend the files (`stou validate` lists every problem), "
                "or add --skip-bad to go on without those instances; the report counts them."
            )
        self.listener.notice(f"{found}Going on without them.")


def _listed(problems: dict[Key, list[Problem]], most: int) -> str:
    users = Counter(problem for found in problems.values() for problem in found)
    return bullets(
        (f"{problem} [{n} instances]" if n > 1 else problem for problem, n in users.items()), most
    )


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
