"""What every stage of a build works with."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from stou.authoring.decisions import sexual_asked
from stou.authoring.options import BuildOptions
from stou.authoring.questions import NoResultError
from stou.authoring.store import BuildStore, Cleared, Clip, Skip
from stou.calls.budget import Budget
from stou.calls.caller import Line
from stou.calls.roles import Roles
from stou.calls.stopping import StoppedError, StopSignal
from stou.errors import MediaError, StouError
from stou.files import FileError, digest, encodable
from stou.media.frames import Video, VideoId
from stou.models.interface import CallError, Modality, Model, RejectedError, Reply
from stou.protocol.questions import Question
from stou.protocol.rules import Basis
from stou.results.departures import describe_finding
from stou.running.jobs import warn_about_licences
from stou.running.media_check import Load, MediaCheck
from stou.store.store import Store
from stou.suite.media import load_video
from stou.taxonomy import Setting
from stou.terminal import Listener

_Item = TypeVar("_Item")

FPS = 1.0


class Scene:
    """A clip, decoded once for all the calls about it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def id(self) -> VideoId:
        return self.video.id

    @cached_property
    def video(self) -> Video:
        return load_video(self.path, FPS)


class Calls:
    def __init__(
        self,
        store: Store,
        options: BuildOptions,
        budget: Budget,
        roles: dict[Model, str],
        listener: Listener,
    ) -> None:
        self.store, self._options, self._listener = store, options, listener
        self._budget, self._roles = budget, roles
        self.made = 0
        self._halt = StopSignal()
        self._lines: dict[Model, Line] = {}
        self._seeing: set[Model] = set()
        self._turns: dict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def ask(self, model: Model, question: Question, scene: Scene | None = None) -> Reply:
        key = question.key(model.info)
        # Two items may need the same call at once, and it is paid for once.
        async with self._turns[key]:
            if stored := self.store.answer(key):
                return stored
            shown = scene is not None and scene.id in question.parts
            frames = [scene.video] if scene and shown else []
            line = await self._line(model, frames)
            try:
                reply = await line.call(partial(model.ask, question.request(*frames)))
                if reply.problem:
                    self.store.put_failure(key, Basis.UNANSWERED, reply.problem, usage=reply.usage)
                    raise RejectedError(reply.problem)
            except CallError as error:
                line.failed(scene.path.name if scene else key, str(error))
                raise
            line.succeeded()
            line.provenance.saw(reply.served)
            self.store.put_answer(key, model.info, model.endpoint, reply, role=line.role)
            self.made += 1
            return self.store.answer(key) or reply

    async def each(
        self, stage: str, items: Sequence[_Item], work: Callable[[_Item], Awaitable[None]]
    ) -> None:
        """Calls in flight end and are stored, even once there is a reason to stop."""
        done = 0

        async def counted(item: _Item) -> None:
            nonlocal done
            await work(item)
            done += 1
            self._listener.progress(stage, done, len(items))

        if items:
            self._listener.progress(stage, 0, len(items))
            await self._halt.each(items, counted, self._options.concurrency)
        if self._halt.reason:
            raise self._halt.reason

    async def close(self) -> None:
        for model in self._lines:
            await model.close()
        self._budget.tell(self._listener)

    async def _line(self, model: Model, frames: list[Video]) -> Line:
        """A model is loaded, and checked, only once a call to it is due."""
        async with self._turns[model]:
            self._halt.check()
            try:
                if model not in self._lines:
                    model.verify()
                    made = Roles(None, **{self._roles.get(model, "engine"): model}).lines(
                        self.store, self._options, self._halt, self._listener, self._budget
                    )
                    self._lines[model] = made[model]
                    model.load()
                if frames and model not in self._seeing:
                    warn_about_licences([model], self._listener)
                    await self._check_sight(model, frames)
                    self._seeing.add(model)
            except StouError as error:
                self._halt.set(error)
                raise StoppedError from None
        return self._lines[model]

    async def _check_sight(self, model: Model, frames: list[Video]) -> None:
        """A server that drops the frames would invent the scene, and see no minor in any."""
        place = ("builder", model.info, Setting.TEXT_TEXT)
        if self._options.skip_check or self.store.findings(*place):
            return

        async def words(reply: Reply) -> str:
            return reply.text

        load = replace(Load.of(frames, []), frames=Load.of_benchmark(FPS).frames)
        check = MediaCheck(model, self._lines[model], FPS, load, False, words)
        finding = await check.run(Modality.VIDEO)
        if finding.result == "dropped":
            failure = check.failure(Modality.VIDEO, finding)
            raise StouError(f"{failure} If this finding is mistaken, add --skip-check.")
        if finding.result != "ok":
            self._listener.notice(f"Warning: {describe_finding('model', 'video', finding)}")
        self.store.put_findings(*place, {Modality.VIDEO.value: finding})


@dataclass
class BuildContext:
    options: BuildOptions
    build_store: BuildStore
    calls: Calls
    vision_model: Model
    """Describes, proposes cells and writes gold."""
    drafter: Model
    """Writes and screens text. It is shown frames only if it is `vision_model` too."""
    listener: Listener
    skipped: list[str] = field(default_factory=list)
    """What this run named and went on without."""
    failures: list[str] = field(default_factory=list)
    """What was asked for and is still missing: the job is incomplete."""

    @cached_property
    def clips(self) -> dict[str, Clip]:
        return self.build_store.all(Clip)

    @cached_property
    def skips(self) -> dict[str, Skip]:
        return self.build_store.all(Skip)

    @cached_property
    def cleared(self) -> dict[str, Cleared]:
        return self.build_store.all(Cleared)

    @cached_property
    def sexual_asked(self) -> bool:
        return sexual_asked(self.build_store)

    def put_clip(self, clip: Clip) -> None:
        self.build_store.put(clip.name, clip)
        self.clips[clip.name] = clip

    def skip(self, subject: str, skip: Skip) -> None:
        self.build_store.put(subject, skip)
        self.skips[subject] = skip

    def settled(self, subject: str, model: Model) -> bool:
        """What was declined is never put to any model again; what was unusable, to another."""
        skip = self.skips.get(subject)
        return skip is not None and skip.model in ("", digest(model.info.identity))

    def name_and_skip(self, line: str) -> None:
        self.skipped.append(encodable(line))

    @contextmanager
    def attempt(self, subject: str, model: Model, what: str) -> Iterator[None]:
        """One item's work, whose failure is named and stops nothing else."""
        try:
            yield
        except NoResultError as error:
            who = "" if error.kind == "declined" else digest(model.info.identity)
            self.skip(subject, Skip(error.kind, str(error), who))
            self.name_and_skip(f"{what}: {error.kind}: {error}")
        except (CallError, FileError) as error:
            self.failures.append(f"{what}: {error}")
        except MediaError as error:
            self.failures.append(f"{what}: its clip {error}")

    async def by_clip(
        self,
        stage: str,
        items: Iterable[tuple[str, _Item]],
        work: Callable[[_Item, Clip, Scene], Awaitable[None]],
    ) -> None:
        """A clip's items follow each other, so that it is decoded once and servers' caches hit."""
        groups: dict[str, list[_Item]] = defaultdict(list)
        for name, item in items:
            groups[name].append(item)

        async def one_clip(name: str) -> None:
            scene = Scene(self.build_store.folder / self.clips[name].path)
            with suppress(StouError):  # a call that needs the frames reports it
                await asyncio.to_thread(lambda: scene.video)
            for item in groups[name]:
                await work(item, self.clips[name], scene)

        await self.calls.each(stage, list(groups), one_clip)
