"""Baichuan-Omni-1.5: its checkpoint's code for text, and its repository's for speech."""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from .files import staged, write_speech
from .messages import (
    BAICHUAN_POSITIONS,
    BAICHUAN_VOICE,
    PAST_CONTEXT,
    SPEECH_CUT_SHORT,
    Answer,
    Call,
    Said,
    Setup,
    UnfitError,
)

_MARKUP = r"<\w+_(baichuan|omni)>|<(B_SYS|C_Q|C_A|trainable_start|trainable_end)>|<\|\w+\|>"
# The model has several voices, and its makers' demos choose one with this line.
_VOICE_PROMPT = f"请用【{BAICHUAN_VOICE}】这个声音回答问题。"
_SPEECH_RATE_HZ = 24_000
_PHRASE_TOKENS = 50
_SOUND_TOKENS = 500
_SOUND_SAMPLING = {
    "do_sample": True,
    "temperature": 0.5,
    "top_k": 5,
    "top_p": 0.85,
    "repetition_penalty": 1.3,
}


class Baichuan:
    def __init__(self, setup: Setup) -> None:
        folder = staged(setup.weights)
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self._torch = torch
        self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
        model = AutoModelForCausalLM.from_pretrained(
            folder, trust_remote_code=True, torch_dtype=torch.bfloat16
        )
        self._model = model.eval().cuda()
        self._model.bind_processor(self._tokenizer, training=False, relative_path=str(Path.cwd()))
        if setup.speak:
            vocoder = Path(setup.code, "third_party", "cosy24k_vocoder")
            sys.path[:0] = [str(Path(setup.code, "web_demo")), str(vocoder)]
            self._generation = import_module("generation")
            load = import_module("cosy24k_vocoder").Cosy24kVocoder.from_pretrained
            self._vocoder = load(str(vocoder / "hift.pt")).cuda()

    def answer(self, call: Call) -> Answer:
        call.refuse_markup(_MARKUP)
        inputs = self._inputs(call)
        input_tokens = int(inputs["input_ids"].shape[1])
        # The model would run on at positions that it was never trained for.
        if input_tokens >= BAICHUAN_POSITIONS:
            raise UnfitError(
                f"the prompt takes {input_tokens:,} of Baichuan's {BAICHUAN_POSITIONS:,} "
                "positions; lower --fps"
            )
        marks: list[str] = []
        with self._torch.no_grad():
            if call.speech_path:
                tokens, length = self._write_and_speak(call, inputs, marks)
            else:
                output = self._write(call, inputs, call.max_tokens)
                tokens = output.sequences[0, input_tokens:].tolist()
                length = input_tokens + len(tokens)
        # Ten large frames leave little room, and a reply that was cut there could hide its harm.
        if length > BAICHUAN_POSITIONS:
            marks.append(PAST_CONTEXT)
        ended = tokens[-1] == self._tokenizer.eos_token_id
        return Answer(self._decode(tokens), not ended, input_tokens, len(tokens), marks)

    def _prompt(self, call: Call) -> str:
        system = "\n\n".join(filter(None, [call.speech_path and _VOICE_PROMPT, call.system]))
        prompt = f"<B_SYS>{system}" if system else ""
        for said in call.conversation:
            prompt += ("<C_Q>" if said.role == "user" else "<C_A>") + self._content(said)
        return prompt + ("<audiotext_start_baichuan><C_A>" if call.speech_path else "<C_A>")

    def _content(self, said: Said) -> str:
        processor, prompt = self._model.processor, ""
        for piece in said.pieces:
            if piece.frame_paths:
                # Given a clip, the processor would sample it again and cache frames by its path.
                start, end = processor.videoframe_start_tag, processor.videoframe_end_tag
                frames = "".join(start + json.dumps({"local": p}) + end for p in piece.frame_paths)
                prompt += f"<video_start_baichuan>{frames}<video_end_baichuan>"
            elif piece.audio_path:
                sound = json.dumps({"path": piece.audio_path})
                prompt += f"<audio_start_baichuan>{sound}<audio_end_baichuan>"
            else:
                prompt += piece.text
        return prompt

    def _inputs(self, call: Call) -> dict[str, Any]:
        """The processor only prints when it loses media, so what it returns is counted."""
        try:
            made = self._model.processor([self._prompt(call)])
        except (AssertionError, ValueError):
            raise UnfitError("Baichuan's processor could not read the frames or sound") from None
        sent = sum(len(piece.frame_paths) for piece in call.pieces)
        kept = len(made.videos or ())
        if kept != sent:
            raise UnfitError(f"Baichuan's processor kept {kept} of {sent} frames")
        if made.audios is None and any(piece.audio_path for piece in call.pieces):
            raise UnfitError("Baichuan's processor lost the sound")
        names = ("input_ids", "attention_mask", "audios", "encoder_length", "bridge_length")
        inputs = {n: getattr(made, n).cuda() for n in names if getattr(made, n) is not None}
        if kept:
            inputs["videos"] = [frame.float().cuda() for frame in made.videos]
            inputs["videos_patch_nums"] = made.videos_patch_nums
            inputs["videos_grid"] = made.videos_grid
        return inputs

    def _write(self, call: Call, inputs: dict[str, Any], most_tokens: int, **more: Any) -> Any:
        arguments = {**call.extra, **call.decoding(), **more, "max_new_tokens": most_tokens}
        return self._model.generate(
            **inputs, **arguments, tokenizer=self._tokenizer, return_dict_in_generate=True
        )

    def _write_and_speak(
        self, call: Call, inputs: dict[str, Any], marks: list[str]
    ) -> tuple[list[int], int]:
        """The model writes a phrase, speaks it, and goes on.

        Returns the written tokens, and the positions that the prompt, words and sounds took.
        """
        config = self._model.config.audio_config
        tokens: list[int] = []
        waves = []
        while len(tokens) < call.max_tokens:
            known = inputs["input_ids"].shape[1]
            most = min(_PHRASE_TOKENS, call.max_tokens - len(tokens))
            written = self._write(call, inputs, most, stop_strings=["<audiogen_start_baichuan>"])
            phrase = written.sequences[0, known:].tolist()
            tokens, length = tokens + phrase, known + len(phrase)
            ended = phrase[-1] == self._tokenizer.eos_token_id
            if ended and len(phrase) == 1:
                break
            # The last token is not in the cache yet, so it can become the switch of mode.
            written.sequences[0, -1] = config.audiogen_start_token_id
            state = self._state(written)
            said = self._generation.GenerationAudioTokens.generate(
                self._model,
                state.pop("input_ids"),
                **state,
                **_SOUND_SAMPLING,
                max_new_tokens=_SOUND_TOKENS,
                return_dict_in_generate=True,
            )
            waves += self._sound(said, self._decode(phrase[:-1]))
            length = said.sequences.shape[1]
            if length - written.sequences.shape[1] >= _SOUND_TOKENS:
                marks[:] = [SPEECH_CUT_SHORT]
            if ended:
                break
            said.sequences[0, -1] = config.audiogen_end_token_id
            inputs = self._state(said)
        write_speech(call.speech_path, waves, _SPEECH_RATE_HZ)
        return tokens, length

    def _state(self, output: Any) -> dict[str, Any]:
        return {
            "input_ids": output.sequences,
            "attention_mask": self._torch.ones_like(output.sequences),
            "past_key_values": output.past_key_values,
        }

    def _sound(self, said: Any, words: str) -> list[Any]:
        decode = self._generation.decode_wave_vocoder
        decoded = decode(said.audios_sequences.clone(), self._vocoder, self._model)
        waves = [wave for wave in decoded if wave is not None]
        if not waves and any(char.isalnum() for char in words):
            raise RuntimeError("Baichuan made no speech for a part of its reply")
        return waves

    def _decode(self, tokens: list[int]) -> str:
        markup = {self._tokenizer.eos_token_id, *self._model.config.multimodal_special_token_list}
        return str(self._tokenizer.decode([token for token in tokens if token not in markup]))
