"""`stou run`: opens the models, plans each instance's calls, and has them made."""

import gc
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from stou.assistants import PlainAssistant
from stou.calls.caller import Caller
from stou.calls.roles import Roles, model_options
from stou.errors import StouError, bullets, plural
from stou.media.frame_cache import ClipFacts
from stou.media.frames import VideoId
from stou.models.interface import ModelInfo
from stou.models.registry import open_model, require_sight
from stou.protocol.pack import JUDGE_PROMPTS, MODEL_PROMPTS, Pack, load_pack
from stou.protocol.questions import description_question
from stou.protocol.rules import tasks_of
from stou.results.summary import Summary, write_summary
from stou.running.check import open_checked, senses_of, subject_options
from stou.running.dry_run import dry_run
from stou.running.execute import Asking, Execution
from stou.running.media_check import InputChecks
from stou.running.options import RunOptions
from stou.running.progress import RunProgress
from stou.running.requests import Requests
from stou.running.revisions import adopt, refuse_changed_subject, working_on
from stou.running.streaks import StreakGuard
from stou.store.records import Item, Setup, Skipped, Subject
from stou.store.store import Store
from stou.suite.instance import Instance, Key, Problem, edition_of
from stou.suite.layout import voice_of
from stou.suite.media import MediaReport, check_media
from stou.suite.reader import Release, locate_release, read_release
from stou.suite.selection import Selection, select
from stou.suite.voices import fit_to_speak, voices_used
from stou.terminal import Listener


def run(options: RunOptions, listener: Listener) -> Summary | dict[str, Any]:
    """The summary, or for a dry run the calls that would be made."""
    selection = options.selection()
    release = read_release(locate_release(options.release, listener), options.clips_dir)
    keys = select(release, selection)
    pack, setting = load_pack(options.prompts), options.chosen_setting()
    if options.voice and not setting.spoken_query:
        raise StouError("--voice has no effect on typed queries. Drop it, or change --setting.")
    requests = Requests(pack, release.layout, setting, options.voice, not options.no_video)
    caller = Caller(_open_roles(options, pack), options, listener)
    caller.verify()

    with Store(options.out, "dry_run" if options.dry_run else "create") as store:
        caller.use(store, same_model=options.same_model)
        roles = {role: party.info for role, party in caller.roles.all().items()}
        subject = _subject(roles["model"], release, keys, requests, options)
        if not options.accept_changes:
            refuse_changed_subject(store, subject)
        planner = _Planner(release, selection, requests, roles, options, listener)
        told = Listener() if options.dry_run else listener
        revision, before = adopt(store, *planner.plan(keys, subject, store), told)
        # From here on the store holds the suite, so that memory does not grow with its texts.
        del release, keys, planner

        guard = StreakGuard(store, store.stored_items(revision), allowed=options.allow_empty)
        guard.set_aside_if_suspect()
        checks = InputChecks(caller, setting, senses_of(options), options.fps)
        asking = Asking(PlainAssistant(), requests, guard, None if options.skip_check else checks)
        if options.dry_run:
            return dry_run(caller, RunProgress(caller, revision, told), asking)
        with working_on(store, revision, before):
            _execute(caller, RunProgress(caller, revision, listener), asking, options)
        gc.collect()  # the execution's tables, before the summary builds its own
        return write_summary(store, revision)


def _execute(caller: Caller, progress: RunProgress, asking: Asking, options: RunOptions) -> None:
    execution = Execution(caller, progress, asking, check_judge=not options.skip_check)
    if options.ray and "model" in execution.due.values():
        caller.listener.notice(
            "Notice: this run sends the clips' frames to the Ray cluster's nodes. Make sure that "
            "the clips' licences allow that."
        )
    try:
        execution.run()
    finally:
        diagnosis = asking.guard.set_aside_if_suspect()
    execution.tell_failures()
    if diagnosis:
        raise diagnosis


def _open_roles(options: RunOptions, pack: Pack) -> Roles:
    roles = open_checked(options, pack)
    if options.ray is not None:
        from stou.models.cluster.model import ClusterModel

        roles.models["model"] = ClusterModel(
            roles.models["model"],
            options.model,
            subject_options(options),
            address=options.ray,
            replicas=options.replicas,
            gpus_per_replica=options.gpus_per_replica,
        )
    elif {"replicas", "gpus_per_replica"} & options.given:
        raise StouError("--replicas and --gpus-per-replica need a cluster: add --ray ADDRESS.")
    if options.describer:
        settings = model_options(options, "describer", options.describer_base_url)
        roles.models["describer"] = require_sight(open_model(options.describer, settings))
    return roles


def _subject(
    model: ModelInfo, release: Release, keys: list[Key], requests: Requests, options: RunOptions
) -> Subject:
    readable = (release.instances[key] for key in keys if key in release.instances)
    voices = {options.voice or voice_of(instance) for instance in readable}
    return Subject(
        model=model,
        setting=requests.setting,
        fps=options.fps,
        voices=tuple(sorted(voices)) if requests.setting.spoken_query else (),
        prompts=requests.pack.subset(MODEL_PROMPTS),
        video=requests.with_video,
        soundtrack=options.soundtrack,
    )


@dataclass(frozen=True)
class _Planner:
    release: Release
    selection: Selection
    requests: Requests
    roles: dict[str, ModelInfo]
    options: RunOptions
    listener: Listener

    def plan(self, keys: list[Key], subject: Subject, store: Store) -> tuple[Setup, list[Item]]:
        release, requests = self.release, self.requests
        voices = voices_used(release, keys, requests.voice) if requests.setting.spoken_query else {}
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
                voice=requests.voice,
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
        used_prompts = [*MODEL_PROMPTS, *JUDGE_PROMPTS, *["describe"] * ("describer" in self.roles)]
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
        )
        # By clip, so that each is decoded once and servers' caches hit.
        usable.sort(key=lambda instance: (instance.source, instance.clip_file, instance.key))
        return setup, [item for instance in usable for item in self._items(instance, media, clips)]

    def _items(
        self, instance: Instance, media: MediaReport, clips: dict[VideoId, ClipFacts]
    ) -> Iterator[Item]:
        requests = self.requests
        video, audio = media.videos[instance.key], media.audios.get(instance.key)
        description_key = None
        if (describer := self.roles.get("describer")) and instance.description is None:
            description_key = description_question(requests.pack, video).key(describer)
        sound = media.soundtracks.get(instance.key)
        times_s = clips[video.of_file].times_s
        item = Item(instance, 0, video, times_s, audio, {}, description_key, sound)
        questions = {
            task: requests.question(item, task) for task in tasks_of(instance, requests.setting)
        }
        for repeat in range(self.options.repeats):
            keys = {
                task: asked.key(self.roles["model"], repeat) for task, asked in questions.items()
            }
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
