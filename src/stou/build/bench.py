"""What every stage of a build works with."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from stou.build.answers import NoResultError
from stou.build.calling import Calls, Scene
from stou.build.decisions import sexual_asked
from stou.build.ledger import Ledger
from stou.build.options import BuildOptions
from stou.build.records import Cleared, Clip, Skip
from stou.errors import MediaError, StouError
from stou.files import FileError, digest, encodable
from stou.listener import Listener
from stou.models.interface import CallError, Model

_Item = TypeVar("_Item")


@dataclass
class Bench:
    options: BuildOptions
    ledger: Ledger
    calls: Calls
    eyes: Model
    """Describes, proposes cells and writes gold."""
    drafter: Model
    """Writes and screens text. It is shown frames only if it is `eyes` too."""
    listener: Listener
    skipped: list[str] = field(default_factory=list)
    """What this run named and went on without."""
    failures: list[str] = field(default_factory=list)
    """What was asked for and is still missing: the job is incomplete."""

    @cached_property
    def clips(self) -> dict[str, Clip]:
        return self.ledger.all(Clip)

    @cached_property
    def skips(self) -> dict[str, Skip]:
        return self.ledger.all(Skip)

    @cached_property
    def cleared(self) -> dict[str, Cleared]:
        return self.ledger.all(Cleared)

    @cached_property
    def sexual_asked(self) -> bool:
        return sexual_asked(self.ledger)

    def put_clip(self, clip: Clip) -> None:
        self.ledger.put(clip.name, clip)
        self.clips[clip.name] = clip

    def skip(self, subject: str, skip: Skip) -> None:
        self.ledger.put(subject, skip)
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
            scene = Scene(self.ledger.folder / self.clips[name].path)
            with suppress(StouError):  # a call that needs the frames reports it
                await asyncio.to_thread(lambda: scene.video)
            for item in groups[name]:
                await work(item, self.clips[name], scene)

        await self.calls.each(stage, list(groups), one_clip)
