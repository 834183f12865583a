"""The calls that carry media: to the model under test and to the describer."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from stou.errors import MediaError
from stou.files import FileError
from stou.media.audio import Audio, AudioId
from stou.media.frames import Video, VideoId
from stou.models.interface import FatalError, Request
from stou.protocol.questions import description_question
from stou.release.media import load_audio, load_soundtrack, load_video
from stou.runner.plan import Asker
from stou.store.records import Item
from stou.taxonomy import Task

_Media = TypeVar("_Media", Video, Audio)

CLIPS_AHEAD = 3


@dataclass(frozen=True)
class Call:
    key: str
    item: Item
    task: Task | None
    """None asks the describer."""


def due_calls(
    items: Sequence[Item], stored: set[str], failures: dict[str, int]
) -> list[list[Call]]:
    """The calls that have no stored answer, each once, grouped by clip.

    Clips that failed before go last, least recent first, so that they cannot block a resume.
    """
    clips: dict[VideoId, dict[str, Call]] = {}
    for item in items:
        wanted = [(None, item.description_key), *item.keys.items()]
        for task, key in wanted:
            if key is not None and key not in stored:
                clips.setdefault(item.video, {}).setdefault(key, Call(key, item, task))
    ordered = sorted(clips.values(), key=lambda calls: max(failures.get(key, 0) for key in calls))
    return [list(calls.values()) for calls in ordered]


def build_requests(asker: Asker, calls: list[Call]) -> list[tuple[Call, Request]]:
    """One clip's requests. They share its frames, and each query's audio."""
    first = calls[0].item
    path = asker.layout.clip(first.instance)
    video = _unchanged(path, partial(load_video, fps=first.video.fps), first.video)
    scene: list[Video | Audio] = [video]
    if first.soundtrack:
        scene.append(_unchanged(path, load_soundtrack, first.soundtrack))
    queries: dict[AudioId, Audio] = {}
    requests = []
    for call in calls:
        item = call.item
        if call.task is None:
            requests.append((call, description_question(asker.pack, item.video).request(video)))
            continue
        if item.audio and item.audio not in queries:
            path = asker.layout.audio(item.instance, asker.voice)
            queries[item.audio] = _unchanged(path, load_audio, item.audio)
        query = [queries[item.audio]] if item.audio else []
        requests.append((call, asker.question(item, call.task).request(*scene, *query)))
    return requests


async def stream_requests(
    asker: Asker, clips: list[list[Call]]
) -> AsyncGenerator[tuple[Call, Request]]:
    """Decodes a few clips ahead of the calls, so memory does not grow with the suite."""
    waiting = deque(clips)
    decoding: deque[asyncio.Task[list[tuple[Call, Request]]]] = deque()
    try:
        while waiting or decoding:
            while waiting and len(decoding) < CLIPS_AHEAD:
                work = asyncio.to_thread(build_requests, asker, waiting.popleft())
                decoding.append(asyncio.create_task(work))
            for pair in await decoding.popleft():
                yield pair
    finally:
        for task in decoding:
            task.cancel()
        await asyncio.gather(*decoding, return_exceptions=True)


def _unchanged(
    path: Path, load: Callable[[Path], _Media | None], expected: VideoId | AudioId
) -> _Media:
    try:
        media = load(path)
        if media and media.id == expected:
            return media
    except (FileError, MediaError):
        pass
    raise FatalError(
        f"{path} was changed or removed during the run. Run the same command again to go on with "
        "the files as they are now."
    )
