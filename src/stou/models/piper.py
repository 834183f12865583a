"""Text to speech with a Piper voice."""

import re
from typing import Any

from stou import errors, hub
from stou.errors import StouError
from stou.media.audio import Audio
from stou.models.device import on_device
from stou.models.interface import Model, ModelInfo, Reply, Request
from stou.models.replies import speech_reply

VOICES = "rhasspy/piper-voices"
DEFAULT_VOICE = "en_US-ljspeech-medium"


class Piper:
    def __init__(self, voice: str) -> None:
        errors.require("speech", "Speaking with Piper")
        named = re.fullmatch(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)", voice)
        if named is None:
            raise StouError(f"{voice!r} is not a Piper voice. Write it like {DEFAULT_VOICE}.")
        locale, language, speaker, quality = named.groups()
        self._file = f"{language}/{locale}/{speaker}/{quality}/{voice}.onnx"
        self._weights = hub.locate(VOICES, f"{self._file}.json")
        self.name = f"piper/{voice}"
        self.identity = {"model": self.name, "revision": self._weights.revision}
        self._voice: Any = None

    def load(self) -> None:
        from piper import PiperVoice

        files = map(self._weights.file, (self._file, f"{self._file}.json"))
        self._voice = self._voice or PiperVoice.load(*files)

    def speak(self, text: str) -> Audio:
        from piper import SynthesisConfig

        self.load()
        # Without noise the same text gives the same samples, so stored calls stay valid.
        # A little slower than Piper's default, it is easier to understand.
        steady = SynthesisConfig(noise_scale=0, noise_w_scale=0, length_scale=1.15)
        chunks = self._voice.synthesize(text, steady)
        return Audio(
            b"".join(chunk.audio_int16_bytes for chunk in chunks), self._voice.config.sample_rate
        )


class PiperSpeaker(Model):
    def __init__(self, voice: str) -> None:
        self._piper = Piper(voice)
        # Without the revision: it is that of all Piper's voices, and changes when one is added.
        self.info = ModelInfo(self._piper.name, {"model": self._piper.name})

    def load(self) -> None:
        self._piper.load()

    async def ask(self, request: Request) -> Reply:
        return speech_reply(
            await on_device("cpu", lambda: self._piper.speak(str(request.parts[0])))
        )
