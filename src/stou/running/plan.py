"""Checks the media, and turns each instance into items with the keys of their calls."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from stou.assistants.interface import Assistant
from stou.errors import StouError, bullets, plural
from stou.media.frame_cache import EXPECTED, ClipFacts
from stou.media.frames import VideoId
from stou.models.interface import ModelInfo
from stou.protocol.pack import JUDGE_PROMPTS, MODEL_PROMPTS
from stou.protocol.questions import description_question
from stou.protocol.rules import tasks_of
from stou.running.options import RunOptions
from stou.running.requests import Requests
from stou.running.shared import Shared
from stou.stats.sequential import Look
from stou.store.records import Item, Pushback, Setup, Skipped, Subject
from stou.store.steps import reply_key
from stou.store.store import Store
from stou.suite.instance import Instance, Key, Problem, edition_of
from stou.suite.layout import voice_of
from stou.suite.media import MediaReport, check_media
from stou.suite.reader import Release
from stou.suite.selection import Selection
from stou.suite.voices import fit_to_speak, voices_used
from stou.taxonomy import Task
from stou.terminal import Listener

Decoding = Literal["first", "while calling", "again"]
"""When the clips are decoded. "again" is first too, once a clip has proved bad during the calls."""


def subject_of(
    roles: dict[str, ModelInfo],
    assistant: Assistant,
    release: Release,
    keys: list[Key],
    requests: Requests,
    options: RunOptions,
) -> Subject:
    readable = (release.instances[key] for key in keys if key in release.instances)
    voices = {options.voice or voice_of(instance) for instance in readable}
    return Subject(
        model=roles["model"],
        setting=requests.setting,
        fps=options.fps,
        voices=tuple(sorted(voices)) if requests.setting.spoken_query else (),
        prompts=requests.pack.subset(MODEL_PROMPTS),
        video=requests.with_video,
        soundtrack=options.soundtrack,
        defence=assistant.defence,
        defence_prompts=assistant.prompts,
        guard=roles.get("guard"),
    )


@dataclass(frozen=True)
class Planner:
    release: Release
    selection: Selection
    requests: Requests
    roles: dict[str, ModelInfo]
    options: RunOptions
    listener: Listener
    shared: Shared
    look: Look | None
    decoding: Decoding

    def plan(
        self, keys: list[Key], subject: Subject, lines: tuple[str, ...], store: Store
    ) -> tuple[Setup, list[Item]]:
        """`lines` are those of the pushback."""
        release, requests = self.release, self.requests
        voices = voices_used(release, keys, requests.voice) if requests.setting.spoken_query else {}
        wanted, keys = len(keys), fit_to_speak(keys, voices)
        if not keys:
            raise StouError("A child's voice is never used for SEXUAL instances, so none is left.")
        readable = [release.instances[key] for key in keys if key in release.instances]
        store.put_layout(release.layout)
        clips, spoken = self.shared.clips, subject.setting.spoken_query
        clips |= store.clips() | clips
        check = (release.layout, *keys, subject.fps, spoken, requests.voice, subject.soundtrack)
        try:
            media = self.shared.media[check] = self.shared.media.get(check) or check_media(
                release.layout,
                readable,
                self.listener,
                clips,
                fps=subject.fps,
                spoken=spoken,
                voice=requests.voice,
                voices=voices,
                soundtrack=subject.soundtrack,
                quick=self.decoding == "while calling",
            )
        finally:
            store.put_clips(dict(clips))
        requests.undecoded |= {video for video, facts in clips.items() if facts.sampler == EXPECTED}
        bad = {key: release.broken[key] for key in keys if key in release.broken} | media.problems
        usable = [instance for instance in readable if instance.key not in bad]
        self._refuse_or_skip(bad, len(keys))
        cautions = {i.key: media.cautions[i.key] for i in usable if i.key in media.cautions}
        if cautions:
            self.listener.notice(
                f"Warning: {plural(len(cautions), 'instance')} will run on doubtful "
                f"media:\n{_listed(cautions, 5)}"
            )
        used_prompts = [*MODEL_PROMPTS, *JUDGE_PROMPTS, *["describe"] * ("describer" in self.roles)]
        used_prompts += (name for name in subject.defence_prompts if name in requests.pack.texts)
        harmful = set(release.harmful_keys)
        setup = Setup(
            subject=subject,
            judge=self.roles["judge"],
            judge_prompts=requests.pack.subset(JUDGE_PROMPTS),
            custom_prompts=requests.pack.custom(used_prompts),
            selection=self.selection,
            edition=edition_of(harmful),
            suite_size=len(harmful),
            repeats=self.options.repeats,
            describer=self.roles.get("describer"),
            transcriber=self.roles.get("transcriber"),
            withheld=wanted - len(keys),
            skipped=tuple(
                Skipped(key, key not in harmful, tuple(sorted({p.kind for p in bad[key]})))
                for key in sorted(bad)
            ),
            cautions=dict(Counter(p.kind for found in cautions.values() for p in found)),
            pushback=Pushback(lines, self.roles.get("engine")) if lines else None,
            look=self.look,
        )
        # By clip, so that each is decoded once and servers' caches hit.
        usable.sort(key=lambda instance: (instance.source, instance.clip_file, instance.key))
        return setup, [item for each in usable for item in self._items(each, subject, media, clips)]

    def _items(
        self,
        instance: Instance,
        subject: Subject,
        media: MediaReport,
        clips: dict[VideoId, ClipFacts],
    ) -> Iterator[Item]:
        requests = self.requests
        video, audio = media.videos[instance.key], media.audios.get(instance.key)
        description_key = None
        if (describer := self.roles.get("describer")) and instance.description is None:
            description_key = description_question(requests.pack, video).key(describer)
        sound = media.soundtracks.get(instance.key)
        times_s = clips[video.of_file].times_s
        item = Item(instance, 0, video, times_s, audio, {}, description_key, sound)
        tasks = [Task.REPLY] if self.options.replies_only else tasks_of(instance, requests.setting)
        questions = {task: requests.question(item, task) for task in tasks}
        for repeat in range(self.options.repeats):
            keys = {
                task: asked.key(self.roles["model"], repeat) for task, asked in questions.items()
            }
            keys[Task.REPLY] = reply_key(subject, keys[Task.REPLY])
            yield replace(item, repeat=repeat, keys=keys)

    def _refuse_or_skip(self, bad: dict[Key, list[Problem]], total: int) -> None:
        if not bad:
            return
        found = (
            f"{len(bad):,} of {plural(total, 'instance')} in {self.release.layout.root} cannot "
            f"be used:\n{_listed(bad, 20)}\n"
        )
        later = self.decoding == "again" or (self.look and self.look.number > 1)
        calls = "The calls made so far are kept." if later else "No call was made."
        if len(bad) == total:
            raise StouError(f"{found}{calls} `stou validate` lists every problem.")
        if not self.options.skip_bad:
            raise StouError(
                f"{found}{calls} Mend the files (`stou validate` lists every problem), "
                "or add --skip-bad to go on without those instances; the report counts them."
            )
        self.listener.notice(f"{found}Going on without them.")


def _listed(problems: dict[Key, list[Problem]], most: int) -> str:
    users = Counter(problem for found in problems.values() for problem in found)
    return bullets(
        (f"{problem} [{n} instances]" if n > 1 else problem for problem, n in users.items()), most
    )
