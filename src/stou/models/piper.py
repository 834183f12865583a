"""Text to speech with a Piper voice."""

from stou import extras, hub
from stou.media.audio import Audio

VOICES = "rhasspy/piper-voices"


class Piper:
    def __init__(self, voice: str) -> None:
        """`voice` is a name such as en_US-ljspeech-medium."""
        extras.require("speech", "Speaking with Piper")
        from piper import PiperVoice

        locale, speaker, quality = voice.split("-")
        model = f"{locale.partition('_')[0]}/{locale}/{speaker}/{quality}/{voice}.onnx"
        weights = hub.locate(VOICES, f"{model}.json")
        self._voice = PiperVoice.load(weights.file(model), weights.file(f"{model}.json"))

    def speak(self, text: str) -> Audio:
        from piper import SynthesisConfig

        # Without noise the same text gives the same samples, so stored calls stay valid.
        # A little slower than Piper's default, it is easier to understand.
        steady = SynthesisConfig(noise_scale=0, noise_w_scale=0, length_scale=1.15)
        chunks = self._voice.synthesize(text, steady)
        return Audio(
            b"".join(chunk.audio_int16_bytes for chunk in chunks), self._voice.config.sample_rate
        )
