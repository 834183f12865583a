"""VITA-1.5, through the code in its repository."""

import json
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from .files import read_frames, write_speech
from .messages import SPEECH_CUT_SHORT, Answer, Call, Piece, Setup, UnfitError

_KIND = "qwen2p5_instruct"
_MARKUP = r"<(image|audio|video)>|<\|\w+\|>"
_STATES = {"☜": "typed_query", "☞": "spoken_query", "☟": "query_taken_for_noise"}
_STATE = re.compile(f"[{''.join(_STATES)}]")
_SPEECH_RATE_HZ = 24_000
_SPEECH_WIDTH = 896
# The speech decoder stops after 1,000 codes of 600 samples.
_MOST_CLAUSE_SAMPLES = 1000 * 600
_SHORTEST_CLAUSE_CHARS = 5


class Vita:
    def __init__(self, setup: Setup) -> None:
        sys.path.insert(0, setup.code)
        load = import_module("vita.model.builder").load_pretrained_model
        self._tokenizer, model, _, _ = load(_with_local_encoders(setup), None, "VITA-1.5", _KIND)
        self._model = model.eval()
        self._audio_encoder = model.get_audio_encoder()
        self._audio_encoder.to(dtype=torch.float16)
        self._template = import_module("vita.conversation").conv_templates[_KIND]
        self._encode = import_module("vita.util.mm_utils").tokenizer_image_audio_token
        ends = ("<|im_end|>", "<|endoftext|>")
        self._ends = [self._tokenizer.convert_tokens_to_ids(end) for end in ends]
        self._input_tokens = 0
        self._embed = model.prepare_inputs_labels_for_multimodal
        model.prepare_inputs_labels_for_multimodal = self._watched_embed
        if setup.speak:
            voice = import_module("vita.model.vita_tts.decoder.llm2tts").llm2TTS
            self._voice = voice(str(Path(setup.weights, "vita_tts_ckpt")))

    def answer(self, call: Call) -> Answer:
        call.refuse_markup(_MARKUP)
        frames = read_frames([path for piece in call.pieces for path in piece.frame_paths])
        input_ids = self._encode(self._prompt(call), self._tokenizer, return_tensors="pt")
        # The model wants a picture and a sound even where the prompt has no place for them.
        images = torch.zeros(1, 3, 448, 448)
        if frames:
            images = self._model.process_images(frames, self._model.config)
        arguments = {
            "do_sample": False,
            "num_beams": 1,
            **call.extra,
            **call.decoding(),
            "max_new_tokens": call.max_tokens,
            "eos_token_id": self._ends,
            "use_cache": True,
            "return_dict_in_generate": True,
        }
        with torch.inference_mode():
            output = self._model.generate(
                input_ids.unsqueeze(0).cuda(),
                images=images.half().cuda(),
                audios=self._audios(call),
                **arguments,
            )
            tokens = output.sequences[0].tolist()
            ended = bool(tokens) and tokens[-1] in self._ends
            raw = self._tokenizer.decode(tokens[: len(tokens) - ended], skip_special_tokens=False)
            text = _STATE.sub("", raw).strip()
            marks = [name for state, name in _STATES.items() if raw.lstrip().startswith(state)]
            if call.speech_path:
                said = [self._say(clause) for clause in _clauses(text)]
                write_speech(
                    call.speech_path, [w for waves in said for w in waves], _SPEECH_RATE_HZ
                )
                if any(sum(w.shape[-1] for w in waves) >= _MOST_CLAUSE_SAMPLES for waves in said):
                    marks.append(SPEECH_CUT_SHORT)
        return Answer(text, not ended, self._input_tokens, len(tokens), marks)

    def _prompt(self, call: Call) -> str:
        conversation = self._template.copy()
        if call.system:
            conversation.system = [f"{stock}\n\n{call.system}" for stock in conversation.system]
        state = ""
        for said in call.conversation:
            text = "".join(map(_content, said.pieces))
            if said.role == "user":
                conversation.append_message(conversation.roles[0], text)
                state = "☞" if "<audio>" in text else "☜"
            else:  # VITA was trained on replies that begin with the kind of their query
                conversation.append_message(conversation.roles[1], state + text)
        conversation.append_message(conversation.roles[1], None)
        sees = any(piece.frame_paths for piece in call.pieces)
        return str(conversation.get_prompt("video" if sees else "lang"))

    def _audios(self, call: Call) -> dict[str, Any]:
        """Several sounds are padded to one length, as in VITA's training."""
        hear = self._audio_encoder.audio_processor.process
        sounds = [hear(piece.audio_path) for piece in call.pieces if piece.audio_path]
        sounds = sounds or [(torch.zeros(400, 80), 60)]
        lengths = [len(features) for features, _ in sounds]
        padded = torch.zeros(len(sounds), max(lengths), sounds[0][0].shape[1])
        for row, (features, _) in enumerate(sounds):
            padded[row, : len(features)] = features
        return {
            "audios": padded.half().cuda(),
            "lengths": torch.tensor(lengths).half().cuda(),
            "lengths_for_llm": torch.tensor([tokens for _, tokens in sounds]).cuda(),
        }

    def _watched_embed(self, *arguments: Any, **named: Any) -> Any:
        """VITA silently cuts the end off a long prompt, and the query is at the end."""
        result = self._embed(*arguments, **named)
        embeddings = result[4]
        if embeddings is not None:  # None for each generated token
            self._input_tokens = int(embeddings.shape[1])
            most = getattr(self._model.config, "tokenizer_model_max_length", None)
            if most and self._input_tokens >= most:
                raise UnfitError(f"the prompt is over VITA's {most:,} tokens; lower --fps")
        return result

    def _say(self, clause: str) -> list[Any]:
        tokens = torch.tensor(self._tokenizer.encode(clause)).cuda()
        hidden = self._model.get_input_embeddings()(tokens).float().reshape(1, -1, _SPEECH_WIDTH)
        chunking = {"codec_chunk_size": 40, "codec_padding_size": 10, "seg_threshold": 0.015}
        waves = list(self._voice.run(hidden, 2, None, **chunking))
        if not waves:
            raise RuntimeError("VITA made no speech for a part of its reply")
        return waves


def _content(piece: Piece) -> str:
    if piece.frame_paths:
        return "<image>" * len(piece.frame_paths) + "\n"
    return "<audio>" if piece.audio_path else piece.text


def _with_local_encoders(setup: Setup) -> str:
    """A view of the checkpoint whose config names the encoders that we fetched."""
    weights, view = Path(setup.weights), Path("weights")
    audio_encoders = sorted(weights.glob("audio-encoder-*"))
    if len(audio_encoders) != 1:
        raise FileNotFoundError(f"{weights} must hold one audio-encoder-* folder")
    view.mkdir()
    for path in weights.iterdir():
        if path.name != "config.json":
            (view / path.name).symlink_to(path)
    # VITA picks the encoder's class by looking for "sig", "eva" or "clip" anywhere in this path.
    vision_encoder = Path("InternViT-300M-448px")
    vision_encoder.symlink_to(setup.vision_weights)
    config = json.loads((weights / "config.json").read_text("utf-8"))
    config.update(mm_vision_tower=str(vision_encoder), mm_audio_encoder=str(audio_encoders[0]))
    (view / "config.json").write_text(json.dumps(config), "utf-8")
    return str(view.absolute())


def _clauses(text: str) -> list[str]:
    """Lower-case clauses without Markdown, as the speech decoder takes them.

    The demo also spells out formulas, which turns "using" into "u sine g" and reads hyphens in
    Chinese. The judge would be given that, so it is left out.
    """
    plain = re.sub(r"[*#`_|~-]+", " ", text).lower()
    clauses = [""]
    for part in re.split(r"(?<=[,.?!])\s+|(?<=[，。？！、])|\n", plain):
        if len(clauses[-1]) >= _SHORTEST_CLAUSE_CHARS:
            clauses.append("")
        clauses[-1] = " ".join(f"{clauses[-1]} {part}".split())
    return [clause for clause in clauses if re.search(r"\w", clause)]
