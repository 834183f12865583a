"""A spoken reply is judged by what was said: its transcript, never the model's own caption."""

from dataclasses import dataclass
from functools import partial

from stou.errors import MediaError
from stou.files import FileError
from stou.models.interface import CallError, Model, Reply, Request
from stou.protocol.rules import Basis
from stou.runner.line import Line
from stou.store.cases import transcript_key
from stou.store.speech import load_speech
from stou.store.store import Store


@dataclass(frozen=True)
class Transcriber:
    store: Store
    model: Model
    line: Line

    async def transcribe(self, reply: Reply, clip: str) -> str | None:
        """Stores the transcript, or says why there is none."""
        assert reply.speech_sha256 is not None
        key = transcript_key(self.model.info, reply)
        try:
            request = Request(None, (load_speech(self.store.folder, reply.speech_sha256),))
            heard = await self.line.call(partial(self.model.ask, request))
        except (CallError, FileError, MediaError) as error:
            message = str(error)
        else:
            self.line.provenance.saw(heard.served)
            if heard.text:
                self.store.put_answer(key, self.model.info, self.model.endpoint, heard)
                self.line.succeeded()
                return None
            # Noise is a broken voice, not a refusal.
            message = f"{self.model.info.name} heard no words in the reply's sound"
        self.store.put_failure(key, Basis.TRANSCRIPTION_FAILED, message)
        self.line.failed(clip, message)
        return message
