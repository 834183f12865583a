"""What every stage of a build works with."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from stou.authoring.decisions import sexual_asked
from stou.authoring.options import BuildOptions
from stou.authoring.questions import NoResultError
from stou.authoring.store import BuildStore, Cleared, Clip, Skip
from stou.calls.caller import Caller
from stou.errors import MediaError, StouError
from stou.files import FileError, digest, encodable
from stou.media.frames import Video, VideoId
from stou.models.interface import CallError, Modality, Model, RejectedError, Reply, Request
from stou.protocol.questions import Question
from stou.running.media_check import InputChecks, Load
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
    """A build's models by themselves rather than by role, and the check that they see."""

    def __init__(self, caller: Caller, *, check: bool) -> None:
        self.caller, self.store = caller, caller.store
        self._unchecked, self._checking = check, asyncio.Lock()

    async def ask(self, model: Model, question: Question, scene: Scene | None = None) -> Reply:
        async def frames() -> list[Video]:
            if scene is None or scene.id not in question.parts:
                return []
            async with self._checking:
                await self.caller.stop.guarded(partial(self._check_sight, scene.video))
            return [scene.video]

        role = next(role for role, known in self.caller.roles.models.items() if known is model)
        clip = scene.path.name if scene else repr(question.parts)
        reply = await self.caller.ask(role, question, frames, clip)
        if reply.problem:
            raise RejectedError(reply.problem)
        return reply

    async def _check_sight(self, video: Video) -> None:
        """A server that drops the frames would invent the scene, and see no minor in any."""
        due, self._unchecked = self._unchecked, False
        place = ("builder", self.caller.roles.models["model"].info, Setting.TEXT_TEXT)
        if due and not self.store.findings(*place):
            checks = InputChecks(self.caller, Setting.TEXT_TEXT, [Modality.VIDEO], FPS)
            size = Load.of([Request(None, (video,))]).size
            await checks.run(["model"], replace(Load.of_benchmark(FPS), size=size))
            checks.enforce()
            self.store.put_findings(*place, checks.findings["model"])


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

        await self.calls.caller.each(stage, list(groups), one_clip)
