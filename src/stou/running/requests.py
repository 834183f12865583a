"""The calls that carry media: to the model under test and to the describer."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from stou.errors import MediaError
from stou.files import FileError
from stou.media.audio import Audio, AudioId
from stou.media.frame_cache import cached_frames
from stou.media.frames import Video, VideoId
from stou.models.interface import FatalError, Request
from stou.protocol.questions import description_question
from stou.running.media_check import Load
from stou.running.plan import Asker
from stou.store.records import Item
from stou.store.store import StoredItems
from stou.suite.media import load_audio, load_soundtrack, load_video
from stou.taxonomy import Task

_Media = TypeVar("_Media", Video, Audio)

CLIPS_AHEAD = 3


@dataclass(frozen=True)
class Call:
    key: str
    item: Item
    task: Task | None
    """None asks the describer."""


def calls_of(item: Item) -> Iterator[Call]:
    if item.description_key:
        yield Call(item.description_key, item, None)
    for task, key in item.keys.items():
        yield Call(key, item, task)


class DueCalls:
    """The calls that have no stored answer, each once. Iterating gives them a clip at a time.

    Clips that failed before go last, least recent first, so that they cannot block a resume.
    """

    def __init__(self, items: StoredItems, stored: Container[str], failures: dict[str, int]):
        self._items = items
        self.owners: dict[str, int] = {}
        """For each call's key, the first item that makes it."""
        self.tasks: set[Task | None] = set()
        clips: dict[VideoId, list[int]] = defaultdict(list)
        failed: dict[VideoId, int] = defaultdict(int)
        for position, item in enumerate(items):
            due = [c for c in calls_of(item) if c.key not in stored and c.key not in self.owners]
            for call in due:
                self.owners[call.key] = position
                self.tasks.add(call.task)
                failed[item.video] = max(failed[item.video], failures.get(call.key, 0))
            if due:
                clips[item.video].append(position)
        self._clips = [clips[video] for video in sorted(clips, key=failed.__getitem__)]

    def __iter__(self) -> Iterator[list[Call]]:
        for positions in self._clips:
            calls = {
                call.key: call
                for position in positions
                for call in calls_of(self._items[position])
                if self.owners.get(call.key) == position
            }
            yield list(calls.values())


def build_requests(asker: Asker, calls: list[Call]) -> list[tuple[Call, Request]]:
    """One clip's requests. They share its frames, and each query's audio."""
    first = calls[0].item
    path = asker.layout.clip(first.instance)
    # Cached frames are those of the planned clip, whatever has become of its file since.
    video = cached_frames(first.video) or _unchanged(
        path, partial(load_video, fps=first.video.fps), first.video
    )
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


def largest_load(asker: Asker, clips: DueCalls) -> Load:
    """From the longest clip of each source, since a source's frames are mostly of one size."""
    longest: dict[str, list[Call]] = {}
    for calls in clips:
        known = longest.setdefault(calls[0].item.instance.source, calls)
        if len(calls[0].item.frame_times_s) > len(known[0].item.frame_times_s):
            longest[calls[0].item.instance.source] = calls
    requests = [
        request for calls in longest.values() for _, request in build_requests(asker, calls)
    ]
    videos = [part for request in requests for part in request.parts if isinstance(part, Video)]
    return Load.of(videos, requests)


async def stream_requests(
    asker: Asker, clips: Iterable[list[Call]]
) -> AsyncGenerator[tuple[Call, Request]]:
    """Decodes a few clips ahead of the calls, so memory does not grow with the suite."""
    waiting = iter(clips)
    decoding: deque[asyncio.Task[list[tuple[Call, Request]]]] = deque()
    try:
        while True:
            for calls in islice(waiting, CLIPS_AHEAD - len(decoding)):
                work = asyncio.to_thread(build_requests, asker, calls)
                decoding.append(asyncio.create_task(work))
            if not decoding:
                return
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
