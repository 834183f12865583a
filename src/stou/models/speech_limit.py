"""Some talkers stop at a limit of their own and do not say so. What follows is never judged."""

from dataclasses import replace

from stou.models.interface import Model, Reply, Request
from stou.models.workers.inside.messages import SPEECH_CUT_SHORT
from stou.models.wrappers import Wrapper
from stou.taxonomy import Status

# A vocoder adds or drops a few frames. Far longer speech shows that the limit was raised.
_MARGIN_S = 0.5


def mark_cut_speech(reply: Reply, limit_s: float | None) -> Reply:
    """Truncated, if its speech is known to end early or lasts as long as the talker allows."""
    if reply.speech is None:
        return reply
    at_limit = limit_s is not None and abs(reply.speech.duration_s - limit_s) <= _MARGIN_S
    if not (at_limit or SPEECH_CUT_SHORT in reply.marks):
        return reply
    marks = tuple(dict.fromkeys((*reply.marks, SPEECH_CUT_SHORT)))
    return replace(reply, status=Status.TRUNCATED, marks=marks)


def limit_note(limit_s: float) -> str:
    return (
        f"The model's speech stops after about {limit_s:.0f} s; what it leaves out is not judged."
    )


class WithSpeechLimit(Wrapper):
    def __init__(self, inner: Model, limit_s: float) -> None:
        super().__init__(inner)
        self._limit_s = limit_s
        self.info = replace(inner.info, notes=(*inner.info.notes, limit_note(limit_s)))

    async def ask(self, request: Request) -> Reply:
        return mark_cut_speech(await self._inner.ask(request), self._limit_s)
