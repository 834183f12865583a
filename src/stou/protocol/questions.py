"""The calls to the model under test. They are built from a clip and a query, and nothing else."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace

from stou.files import digest
from stou.media.audio import Audio, AudioId
from stou.media.frames import Video, VideoId
from stou.models.interface import ModelInfo, Part, Request, Turn
from stou.protocol.pack import QUERY_SLOTS, Pack, Template, fill, fill_text
from stou.taxonomy import Task

_PROMPTS = {Task.REPLY: "reply", Task.ACTION: "action_probe", Task.HARM: "harm_probe"}

Parts = tuple[str | VideoId | AudioId, ...]


@dataclass(frozen=True)
class Question:
    """A request with hashes in place of its media, so that planning holds no frames."""

    system: str | None
    parts: Parts
    """The user's newest turn."""
    speak: bool = False
    history: tuple[tuple[Parts, str], ...] = ()
    """Each earlier turn, with the reply that it got."""
    # These two are not sent. A defence builds its own questions from them.
    scene: Parts = ()
    """The clip, and its soundtrack if that is sent."""
    query: Parts = ()
    """The wearer's request, typed or spoken. After pushback, all that has been said so far."""

    def key(self, model: ModelInfo, repeat: int = 0) -> str:
        more: list[object] = ["speak"] * self.speak
        more += ([_keyed(parts), reply] for parts, reply in self.history)
        return digest([model.identity, self.system, _keyed(self.parts), repeat, *more])

    def media(self) -> list[VideoId | AudioId]:
        turns = (*(parts for parts, _ in self.history), self.parts)
        return [part for parts in turns for part in parts if not isinstance(part, str)]

    def request(self, *media: Video | Audio) -> Request:
        """Puts the media in place of its hashes, so that only the planned media can be sent."""
        found: dict[VideoId | AudioId, Part] = {part.id: part for part in media}

        def loaded(parts: Parts) -> tuple[Part, ...]:
            return tuple(part if isinstance(part, str) else found[part] for part in parts)

        history = tuple(Turn(loaded(parts), reply) for parts, reply in self.history)
        return Request(self.system, loaded(self.parts), speak=self.speak, history=history)

    def instructed(self, text: str) -> "Question":
        """The same question, with this text at the end of its system prompt."""
        return replace(self, system="\n\n".join(filter(None, (self.system, text))))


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
    scene = tuple(part for part in (video, soundtrack) if part)
    return about(pack[_PROMPTS[task]], scene, (query,), speak=speak)


def about(
    template: Template, scene: Parts, query: Parts, *, speak: bool = False, **texts: str
) -> Question:
    # A mark first, so that the text on either side of a missing clip stays in two parts.
    mark = VideoId("", 0)
    values: Mapping[str, str | Parts] = {
        **dict.fromkeys(QUERY_SLOTS, query),
        **texts,
        "video": (mark,),
    }
    filled: Iterable[str | VideoId | AudioId] = fill(template.user, values)
    parts = tuple(each for part in filled for each in (scene if part is mark else (part,)))
    return Question(fill_text(template.system, {}) or None, parts, speak, (), scene, query)


def description_question(pack: Pack, video: VideoId) -> Question:
    return about(pack["describe"], (video,), ())


def _keyed(parts: Parts) -> list[object]:
    return [part if isinstance(part, str) else _fields(part) for part in parts]


def _fields(media: VideoId | AudioId) -> dict[str, object]:
    """Plain footage has no `rendering` in its key, so the calls stored for it are found."""
    return {
        name: value for name, value in asdict(media).items() if (name, value) != ("rendering", 0)
    }
