"""A build's calls. Each is stored as it ends and found again by its content."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from stou.build.options import BuildOptions
from stou.errors import StouError
from stou.listener import Listener
from stou.media.frames import Video, VideoId
from stou.models.interface import CallError, Modality, Model, RejectedError, Reply
from stou.protocol.questions import Question
from stou.protocol.rules import Basis
from stou.release.media import load_video
from stou.runner.budget import Budget
from stou.runner.check import Load, MediaCheck
from stou.runner.jobs import warn_about_licences
from stou.runner.line import Halt, HaltedError, Line
from stou.runner.parties import Parties
from stou.scores.findings import describe_finding
from stou.store.store import Store
from stou.taxonomy import Setting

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
        self._halt = Halt()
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
                    made = Parties(None, **{self._roles.get(model, "engine"): model}).lines(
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
                raise HaltedError from None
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
