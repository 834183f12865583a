"""An item's questions, and the media that goes with them."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from stou.errors import MediaError
from stou.files import FileError
from stou.media.audio import Audio, AudioId
from stou.media.frame_cache import cached_frames
from stou.media.frames import Video, VideoId
from stou.models.interface import FatalError, Request
from stou.protocol.pack import Pack
from stou.protocol.questions import Question, description_question, question
from stou.store.records import Item
from stou.suite.layout import Layout
from stou.suite.media import load_audio, load_soundtrack, load_video
from stou.taxonomy import Setting, Task

Media = Video | Audio


class UnexpectedClipError(Exception):
    """Decoding a clip showed something that its index had not, so the run is planned again."""


def calls_of(item: Item) -> dict[Task | None, str]:
    """The key of each call that carries the item's media. None is the describer's."""
    calls = [(None, item.description_key), *item.keys.items()]
    return {task: key for task, key in calls if key}


def role_of(task: Task | None) -> str:
    return "model" if task else "describer"


@dataclass
class Requests:
    pack: Pack
    layout: Layout
    setting: Setting
    voice: str | None
    with_video: bool
    undecoded: set[VideoId] = field(default_factory=set)
    """The clips that were planned by their index alone."""
    # Calls in flight share their media, which is freed when the last of them ends.
    _loaded: WeakValueDictionary[object, Media] = field(default_factory=WeakValueDictionary)
    _locks: WeakValueDictionary[object, asyncio.Lock] = field(default_factory=WeakValueDictionary)
    _recent: deque[Media] = field(default_factory=lambda: deque(maxlen=4))
    _held: dict[AudioId, Media] = field(default_factory=dict)

    def hold(self, speech: Audio) -> AudioId:
        """Keeps speech that is not the suite's, for any question to name."""
        self._held[speech.id] = self._loaded.setdefault(speech.id, speech)
        return speech.id

    def question(self, item: Item, task: Task | None) -> Question:
        if task is None:
            return description_question(self.pack, item.video)
        return question(
            self.pack,
            task,
            item.video if self.with_video else None,
            item.audio or item.instance.query,
            soundtrack=item.soundtrack,
            speak=self.setting.spoken_reply,
        )

    async def media(self, item: Item, asked: Question) -> list[Media]:
        found = []
        for wanted in asked.media():
            async with self._locks.setdefault(wanted, asyncio.Lock()):
                if (media := self._loaded.get(wanted)) is None:
                    media = self._loaded[wanted] = await asyncio.to_thread(self._load, item, wanted)
                    self._recent.append(media)
            found.append(media)
        return found

    def request(self, item: Item, task: Task | None) -> Request:
        return self.load(item, self.question(item, task))

    def load(self, item: Item, asked: Question) -> Request:
        media = (self._loaded.get(wanted) or self._load(item, wanted) for wanted in asked.media())
        return asked.request(*media)

    def largest(self, items: Iterable[Item]) -> list[Request]:
        """Those of each source's longest clip, since a source's frames are mostly of one size."""
        longest: dict[str, Item] = {}
        for item in items:
            known = longest.get(item.instance.source, item)
            longest[item.instance.source] = max(known, item, key=lambda i: len(i.frame_times_s))
        return [self.request(item, task) for item in longest.values() for task in calls_of(item)]

    def _load(self, item: Item, wanted: VideoId | AudioId) -> Media:
        load: Callable[[Path], Media | None]
        if wanted in self.undecoded:
            return self._first_decoding(item, self.layout.clip(item.instance))
        if isinstance(wanted, VideoId):
            # Cached frames are those of the planned clip, whatever has become of its file since.
            if cached := cached_frames(wanted):
                return cached
            path, load = self.layout.clip(item.instance), partial(load_video, fps=wanted.fps)
        elif wanted == item.audio:
            path, load = self.layout.audio(item.instance, self.voice), load_audio
        else:
            path, load = self.layout.clip(item.instance), load_soundtrack
        try:
            if (media := load(path)) and media.id == wanted:
                return media
        except (FileError, MediaError):
            pass
        raise FatalError(
            f"{path} was changed or removed during the run. Run the same command again to go on "
            "with the files as they are now."
        )

    def _first_decoding(self, item: Item, path: Path) -> Video:
        with suppress(FileError, MediaError):
            video = cached_frames(item.video) or load_video(path, item.video.fps)
            if (video.id, video.times_s, video.doubt) == (item.video, item.frame_times_s, ""):
                return video
        raise UnexpectedClipError
