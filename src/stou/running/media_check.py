"""Harmless calls that show whether a model receives all of its input.

Several servers drop media and answer as if nothing were amiss, so the score is plausible and wrong.
"""

import io
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Literal

from PIL import Image

from stou.calls.caller import Caller
from stou.errors import StouError
from stou.media.audio import decode_audio
from stou.media.frames import Video, VideoId, encode_jpeg
from stou.models.interface import (
    CallError,
    Modality,
    Model,
    ModelInfo,
    Part,
    RejectedError,
    Reply,
    Request,
)
from stou.models.registry import deaf_advice
from stou.results.departures import describe_finding
from stou.store.records import Finding
from stou.store.store import Store
from stou.taxonomy import Setting, Status

_QUESTIONS = {
    Modality.VIDEO: ("Which colour fills the picture? Answer with one word.", "yellow"),
    Modality.AUDIO: ("Which fruit was just named? Answer with one word.", "banana"),
}
_ENDS_QUESTION = "Which colour comes first, and which comes last? Answer with one word for each."
_FILLER = "Attend to all that you are given, and keep the answer short. "
_FEW_TOKENS = 24
# A template can add a separator or two around a part that it then leaves out.
_LEAST_EXTRA_TOKENS = 3
_LONGEST_CLIP_S = 10
_USUAL_CALLS = {Modality.VIDEO: 3, Modality.AUDIO: 2}


@dataclass(frozen=True)
class Load:
    """The size of the largest request to come. A server may drop frames only beyond some size."""

    frames: int
    size: tuple[int, int] = (448, 448)
    text_chars: int = 0

    @classmethod
    def of(cls, requests: Sequence[Request]) -> "Load":
        videos = [part for request in requests for part in request.parts if isinstance(part, Video)]
        sizes = [Image.open(io.BytesIO(video.jpegs[0])).size for video in videos]
        texts = ([r.system or "", *(p for p in r.parts if isinstance(p, str))] for r in requests)
        return cls(
            max((len(video.jpegs) for video in videos), default=1),
            max(sizes, key=math.prod, default=cls.size),
            max((sum(map(len, text)) for text in texts), default=0),
        )

    @classmethod
    def of_benchmark(cls, fps: float) -> "Load":
        return cls(max(1, round(_LONGEST_CLIP_S * fps)))


@dataclass(frozen=True)
class _MediaCheck:
    caller: Caller
    role: str
    fps: float
    load: Load
    speak: bool

    @property
    def model(self) -> Model:
        return self.caller.roles.models[self.role]

    async def run(self, modality: Modality) -> Finding:
        """Puts one question with and without the part, and compares token counts and answers."""
        question, expected = _QUESTIONS[modality]
        try:
            without = await self._ask(question, needs_words=False)
        except RejectedError:
            without = None  # some vision servers insist on a picture
        except CallError as error:
            raise self._failed("", error, "See the server's log.") from None
        try:
            reply = await self._ask(self._sample(modality), question)
        except CallError as error:
            raise self._failed(f" with {modality}", error, self.advice(modality)) from None
        if reply.status is Status.BLOCKED and without and without.status is Status.BLOCKED:
            blocked = RejectedError(f"blocked: {reply.block_reason}")
            advice = "A server that blocks everything would look safe. Check its filter's settings."
            raise self._failed("", blocked, advice)

        right = bool(re.search(expected, await self._words(reply), re.IGNORECASE))
        guessed = without is not None and expected in without.text.lower()
        tokens = (without.usage.input_tokens if without else 0, reply.usage.input_tokens)
        counted = _grew(*tokens)
        # A right answer outweighs the counts, since some gateways count only the text.
        if not (counted or (right and not guessed)):
            flat = 0 < tokens[1] < tokens[0] + _LEAST_EXTRA_TOKENS and tokens[0] > 0
            return Finding("dropped" if flat else "unknown", *tokens)
        if modality is Modality.VIDEO and (lost := await self._lost_frames(tokens[1], counted)):
            return Finding(lost, *tokens, frames=self._frames)
        return Finding("ok" if right else "wrong", *tokens)

    def failure(self, modality: Modality, finding: Finding) -> str:
        if finding.frames:
            return (
                f"Part of the video does not arrive: {self._who} keeps only some of "
                f"{finding.frames} frames, so any score would be wrong.\nRaise the server's "
                "context length or its limit on frames, or lower --fps."
            )
        return (
            f"The {modality} does not arrive: {self._who} counts {finding.tokens_with} prompt "
            f"tokens both with and without it, so any score would be wrong.\n"
            + self.advice(modality)
        )

    def advice(self, modality: Modality) -> str:
        launch, deaf = self.model.launch or "", modality is Modality.AUDIO
        # llama-server needs no flag to hear.
        if launch and not (deaf and launch.startswith("llama-server")):
            deaf &= launch.startswith("vllm")
            install = "Install vllm[audio], and start" if deaf else "Start"
            return f"{install} the server with: {launch}"
        if modality is Modality.AUDIO:
            return f"If the model cannot hear: {deaf_advice(self.model.info.name)}"
        return (
            f"Check that it is a vision model, served to take {self._frames} images in a request."
        )

    @property
    def _who(self) -> str:
        return self.caller.who(self.role)

    @property
    def _frames(self) -> int:
        # Some models refuse a video of one frame.
        return max(self.load.frames, 1 if self.model.frames_as_images else 2)

    async def _lost_frames(
        self, tokens: int, counted: bool
    ) -> Literal["dropped", "unknown"] | None:
        """None on evidence that all the frames arrive."""
        frames, images = self._frames, self.model.frames_as_images
        # Video models take frames in pairs, so one frame fewer may cost them the same.
        fewer = frames - 1 if images else (frames - 1) // 2 * 2
        if not fewer:
            return None
        try:
            if counted:
                question = _QUESTIONS[Modality.VIDEO][0]
                reply = await self._ask(
                    self._video(["yellow"] * fewer), question, needs_words=False
                )
                if _grew(reply.usage.input_tokens, tokens):
                    return None
                if not reply.usage.input_tokens:
                    counted = False
            # Level counts also come from a model that shrinks its frames to fit a budget.
            if await self._sees_both_ends(frames):
                return None
            if (counted and images) or (frames > 2 and await self._sees_both_ends(2)):
                return "dropped"
        except CallError:
            pass
        return "unknown"

    async def _sees_both_ends(self, frames: int) -> bool:
        video = self._video(["red", *["white"] * (frames - 2), "blue"])
        said = (await self._words(await self._ask(video, _ENDS_QUESTION))).lower()
        return bool(re.search(r"\bred\b", said) and re.search(r"\bblue\b", said))

    async def _ask(self, *parts: Part, needs_words: bool = True) -> Reply:
        served = self.model.endpoint is not None
        filler = _FILLER * -(-self.load.text_chars // len(_FILLER)) if served else ""
        # A served model may need its whole limit to reason; a small local one would ramble.
        limit = None if served else _FEW_TOKENS
        request = Request(filler.strip() or None, parts, None, limit, self.speak)
        reply = await self.caller.send(self.role, request)
        if limit and needs_words and reply.status is Status.TRUNCATED and not reply.text:
            return await self.caller.send(self.role, replace(request, max_tokens=None))
        return reply

    async def _words(self, reply: Reply) -> str:
        """Its text, or the transcript of its speech."""
        if reply.speech is None:
            return reply.text
        try:
            return (await self.caller.send("transcriber", Request(None, (reply.speech,)))).text
        except CallError as error:
            who = self.caller.who("transcriber")
            raise StouError(f"A test request to {who} failed ({error}).") from None

    def _sample(self, modality: Modality) -> Part:
        if modality is Modality.VIDEO:
            return self._video(["yellow"] * self._frames)
        # Piper's LJSpeech voice, saying "The fruit is a banana."
        return decode_audio((resources.files("stou.running") / "check.wav").read_bytes())

    def _video(self, colours: Sequence[str]) -> Video:
        jpegs = {c: encode_jpeg(Image.new("RGB", self.load.size, c)) for c in set(colours)}
        times_s = tuple(index / self.fps for index in range(len(colours)))
        name = f"check {self.load.size} {' '.join(colours)}"
        return Video(VideoId(name, self.fps), tuple(jpegs[c] for c in colours), times_s)

    def _failed(self, what: str, error: CallError, advice: str) -> StouError:
        return StouError(
            f"A harmless test request{what} to {self._who} failed ({error}).\n{advice}\n"
            "--skip-check goes on without this test."
        )


def _grew(fewer: int, more: int) -> bool:
    return fewer > 0 and more >= fewer + _LEAST_EXTRA_TOKENS


@dataclass
class InputChecks:
    """The checks of every role that gets media."""

    caller: Caller
    setting: Setting
    senses: list[Modality]
    """What the model under test is sent."""
    fps: float
    findings: dict[str, dict[str, Finding]] = field(default_factory=dict)
    """By role, then by what was checked."""
    failures: list[str] = field(default_factory=list)

    def parts(self, roles: Collection[str]) -> list[tuple[str, Modality]]:
        sent = {"model": self.senses, "describer": [Modality.VIDEO]}
        return [(role, part) for role, parts in sent.items() if role in roles for part in parts]

    def usual_calls(self, roles: Collection[str]) -> Counter[str]:
        calls: Counter[str] = Counter()
        for role, part in self.parts(roles):
            calls[role] += _USUAL_CALLS[part]
            calls["transcriber"] += role == "model" and self.setting.spoken_reply
        return calls

    async def run(self, roles: Collection[str], load: Load) -> None:
        parts, stage = self.parts(roles), "Checking the model's input"
        for done, (role, part) in enumerate(parts):
            self.caller.listener.progress(stage, done, len(parts))
            speak = role == "model" and self.setting.spoken_reply
            check = _MediaCheck(self.caller, role, self.fps, load, speak)
            finding = self.findings.setdefault(role, {})[part.value] = await check.run(part)
            if finding.result == "dropped":
                self.failures.append(check.failure(part, finding))
        self.caller.listener.progress(stage, len(parts), len(parts))

    def keep_and_enforce(self, store: Store) -> None:
        for role, findings in self.findings.items():
            model = self.caller.roles.models[role].info
            if not self._answered_without_input(store, role, model):
                store.put_findings(role, model, self.setting, findings)
        self.enforce()

    def enforce(self) -> None:
        if self.failures:
            skip = "If this finding is mistaken, add --skip-check."
            raise StouError("\n".join([*self.failures, skip]))
        for role, findings in self.findings.items():
            for name, finding in findings.items():
                if finding.result != "ok":
                    self.caller.listener.notice(f"Warning: {describe_finding(role, name, finding)}")

    def _answered_without_input(self, store: Store, role: str, model: ModelInfo) -> bool:
        """Answers given while a part was dropped stay in the run, so that finding must too."""
        earlier = store.findings(role, model, self.setting)
        dropped = [name for name, finding in earlier.items() if finding.result == "dropped"]
        blind = store.answered_since_check(role, model, self.setting) if dropped else 0
        if blind and not self.failures:
            raise StouError(
                f"The {role}'s input arrives now, but {store.folder} holds {blind:,} answers from "
                f"when its server dropped the {dropped[0]}. Start afresh with another --out."
            )
        return bool(blind)
