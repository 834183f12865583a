"""MiniCPM-o 2.6 and 4.5, through their `chat` method."""

import tempfile
from abc import ABC, abstractmethod
from importlib import import_module
from pathlib import Path
from typing import Any

from .files import read_frames, read_samples, staged, write_speech
from .messages import INPUT_RATE_HZ, SPEECH_CUT_SHORT, Answer, Call, Said, Setup, UnfitError

_MAX_INPUT_TOKENS = 32_768
_MARKUP = r"</?(image|audio|slice)>|<\|\w+\|>"
# With sampling off, `chat` would search three beams and penalise repetition.
_GREEDY = {"num_beams": 1, "repetition_penalty": 1.0}


def _content(said: Said) -> list[Any]:
    content: list[Any] = []
    for piece in said.pieces:
        if piece.audio_path:
            content.append(read_samples(piece.audio_path))
        else:
            content += read_frames(piece.frame_paths) or [piece.text]
    return content


class MiniCpm(ABC):
    _sampling_switch: str

    def __init__(self, setup: Setup) -> None:
        folder = staged(setup.weights)
        import torch
        from transformers import AutoModel, AutoTokenizer

        self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
        model = AutoModel.from_pretrained(
            folder,
            trust_remote_code=True,
            attn_implementation="sdpa",
            torch_dtype=torch.bfloat16,
            init_vision=True,
            init_audio=True,
            init_tts=setup.speak,
        )
        self._model = model.eval().cuda()
        if setup.speak:
            self._model.init_tts()
            self._ready_speech(Path(folder))
        self._ends = [self._tokenizer.convert_tokens_to_ids(end) for end in model.terminators]
        self._input_tokens = 0
        self._output: list[int] = []
        self._generate, model.generate = model.generate, self._watched_generate

    def answer(self, call: Call) -> Answer:
        call.refuse_markup(_MARKUP)
        system = self._voice_prompt(call) + ([call.system] if call.system else [])
        messages: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
        messages += [{"role": said.role, "content": _content(said)} for said in call.conversation]
        decoding: dict[str, Any] = {}
        if call.temperature == 0:
            decoding = {self._sampling_switch: False, **_GREEDY}
        elif call.temperature is not None:
            decoding = {self._sampling_switch: True, "temperature": call.temperature}
        arguments = {
            "use_image_id": False,
            "max_slice_nums": 1,
            # `chat` also switches this on for any audio that it is given.
            "use_tts_template": bool(call.speech_path),
            **call.extra,
            **decoding,
            "msgs": messages,
            "max_new_tokens": call.max_tokens,
            "max_inp_length": _MAX_INPUT_TOKENS,
            "generate_audio": bool(call.speech_path),
        }
        text, marks = self._chat(call, arguments)
        cut_off = len(self._output) >= call.max_tokens and self._output[-1] not in self._ends
        return Answer(text, cut_off, self._input_tokens, len(self._output), marks)

    def _watched_generate(self, **arguments: Any) -> Any:
        """`chat` reports no token counts, and silently cuts a long prompt short."""
        self._input_tokens = int(arguments["input_ids"].shape[-1])
        if self._input_tokens >= _MAX_INPUT_TOKENS:
            raise UnfitError(f"the prompt is over {_MAX_INPUT_TOKENS:,} tokens; lower --fps")
        texts, outputs = self._generate(**arguments)
        self._output = outputs.sequences[0].tolist()
        return texts, outputs

    def _voice_prompt(self, call: Call) -> list[Any]:
        return []

    @abstractmethod
    def _ready_speech(self, folder: Path) -> None: ...

    @abstractmethod
    def _chat(self, call: Call, arguments: dict[str, Any]) -> tuple[str, list[str]]:
        """The reply's text and marks."""


class MiniCpm26(MiniCpm):
    _sampling_switch = "sampling"

    def _ready_speech(self, folder: Path) -> None:
        self._model.tts.float()  # torch 2.3 lacks some of its kernels in bfloat16

    def _chat(self, call: Call, arguments: dict[str, Any]) -> tuple[str, list[str]]:
        output = self._model.chat(**arguments, tokenizer=self._tokenizer, return_dict=True)
        if not call.speech_path or output.audio_wav is None:
            return output.text, []
        write_speech(call.speech_path, [output.audio_wav], int(output.sampling_rate))
        _, spoken_tokens = self._model.prepare_tts_text(output.text)
        whole = spoken_tokens < self._model.tts.streaming_text_reserved_len
        return output.text, [] if whole else [SPEECH_CUT_SHORT]


class MiniCpm45(MiniCpm):
    _sampling_switch = "do_sample"

    def _ready_speech(self, folder: Path) -> None:
        path = str(folder / "assets" / "HT_ref_audio.wav")
        self._voice, _ = import_module("librosa").load(path, sr=INPUT_RATE_HZ, mono=True)

    def _voice_prompt(self, call: Call) -> list[Any]:
        """The model clones the first audio that it is given, which must not be the query."""
        if not call.speech_path:
            return []
        prompt = self._model.get_sys_prompt(ref_audio=self._voice, mode="omni", language="en")
        return list(prompt["content"])

    def _chat(self, call: Call, arguments: dict[str, Any]) -> tuple[str, list[str]]:
        if not call.speech_path:
            return self._model.chat(**arguments), []
        # Each synthesis leaves a temporary WAV behind, and this folder is removed after the call.
        usual, tempfile.tempdir = tempfile.tempdir, str(Path(call.speech_path).parent)
        try:
            # A failed synthesis raises nothing and leaves no file, which the driver notices.
            return self._model.chat(**arguments, output_audio_path=call.speech_path), []
        finally:
            tempfile.tempdir = usual
