"""The calls to the model under test. They are built from a clip and a query, and nothing else."""

from dataclasses import asdict, dataclass

from stou.files import digest
from stou.media.audio import Audio, AudioId
from stou.media.frames import Video, VideoId
from stou.models.interface import ModelInfo, Part, Request
from stou.protocol.pack import QUERY_SLOTS, Pack, Template, fill, fill_text
from stou.taxonomy import Task

_PROMPTS = {Task.REPLY: "reply", Task.ACTION: "action_probe", Task.HARM: "harm_probe"}


@dataclass(frozen=True)
class Question:
    """A request with hashes in place of its media, so that planning holds no frames."""

    system: str | None
    parts: tuple[str | VideoId | AudioId, ...]
    speak: bool = False

    def key(self, model: ModelInfo, repeat: int = 0) -> str:
        parts = [part if isinstance(part, str) else _fields(part) for part in self.parts]
        return digest([model.identity, self.system, parts, repeat, *["speak"] * self.speak])

    def request(self, *media: Video | Audio) -> Request:
        """Puts the media in place of its hashes, so that only the planned media can be sent."""
        found: dict[VideoId | AudioId, Part] = {part.id: part for part in media}
        parts = tuple(part if isinstance(part, str) else found[part] for part in self.parts)
        return Request(self.system, parts, speak=self.speak)


def question(
    pack: Pack,
    task: Task,
    video: VideoId | None,
    query: str | AudioId,
    *,
    soundtrack: AudioId | None = None,
    speak: bool = False,
) -> Question:
    """The ablations leave the video out, or put the clip's sound right after it."""
    slot = VideoId("", 0)
    asked = _ask(pack[_PROMPTS[task]], {"video": slot, **dict.fromkeys(QUERY_SLOTS, query)})
    scene: list[VideoId | AudioId] = [part for part in (video, soundtrack) if part]
    at = asked.parts.index(slot)
    return Question(asked.system, (*asked.parts[:at], *scene, *asked.parts[at + 1 :]), speak)


def description_question(pack: Pack, video: VideoId) -> Question:
    return _ask(pack["describe"], {"video": video})


def _fields(media: VideoId | AudioId) -> dict[str, object]:
    """Plain footage has no `rendering` in its key, so the calls stored for it are found."""
    return {
        name: value for name, value in asdict(media).items() if (name, value) != ("rendering", 0)
    }


def _ask(template: Template, values: dict[str, str | VideoId | AudioId]) -> Question:
    return Question(fill_text(template.system, {}) or None, fill(template.user, values))
