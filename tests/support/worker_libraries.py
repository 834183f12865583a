"""Runs as a worker's interpreter: puts stand-ins where the libraries would be, then the worker.

The stand-ins take only the arguments that the published sources take, and have those sources'
silent failures. They note what they receive in seen.jsonl and behave as plan.json says. A token
is a character's code point.
"""

import contextlib
import ctypes
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path
from types import ModuleType
from types import SimpleNamespace as Bag

import numpy as np
from PIL import Image

ROOT = Path(sys.argv[1])
END, OTHER_END, AUDIOGEN_START, AUDIOGEN_END, AUDIO_PAD = range(1, 6)
SPECIAL = {"<|im_end|>": END, "<|endoftext|>": OTHER_END}


def plan(key, default=None):
    return json.loads((ROOT / "plan.json").read_bytes()).get(key, default)


def note(event, value):
    with (ROOT / "seen.jsonl").open("a", encoding="utf-8") as log:
        log.write(json.dumps([event, value]) + "\n")


def module(name, **members):
    sys.modules[name] = made = ModuleType(name)
    vars(made).update(members)
    return made


class Tensor(np.ndarray):
    def _same(self):
        return self

    cuda = cpu = detach = _same

    def half(self):
        return self.astype(np.float16)

    def float(self):
        return self.astype(np.float32)

    def clone(self):
        return self.copy()

    def numpy(self):
        return np.asarray(self)

    def unsqueeze(self, axis):
        return np.expand_dims(self, axis)


if plan("real_torch"):
    import torch

    torch.Tensor.cuda = lambda self: self
else:
    torch = module(
        "torch",
        tensor=lambda values: np.array(values).view(Tensor),
        zeros=lambda *shape: np.zeros(shape, np.float32).view(Tensor),
        ones_like=np.ones_like,
        no_grad=contextlib.nullcontext,
        inference_mode=contextlib.nullcontext,
        bfloat16="bfloat16",
        float16=np.float16,
    )


def misbehave(stage):
    """Prints as noisy libraries do, then acts out any fault that is planned for this stage."""
    print('{"text": "noise on stdout"}')
    os.write(1, b"\xff no line end")
    os.write(2, b"." * 100_000 + b"\n")
    time.sleep(plan(f"{stage}_s", 0))
    fault = plan(stage)
    if fault in ("hang", "die"):
        note("child", subprocess.Popen(["sleep", "600"], close_fds=False).pid)
    note(stage, os.getpid())
    if fault == "hang":
        ctypes.PyDLL(None).sleep(600)  # holds the interpreter's lock
    if fault == "die":
        print(plan("last_words", "Segmentation fault in the kernel"), file=sys.stderr, flush=True)
        os._exit(3)
    if fault == "import":
        raise ModuleNotFoundError("No module named 'vocos'")
    if fault:
        raise RuntimeError(fault)


def written(most, text=None):
    misbehave("call")
    return [*map(ord, plan("reply") if text is None else text), END][:most]


def tone(samples=2400):
    return torch.tensor(0.3 * np.sin(np.arange(samples, dtype=np.float32) / 8))


def name_frame(image):
    pixels = np.asarray(image.convert("L"))
    return f"frame {sum(int(pixels[8, 8 * bit + 4] > 127) << bit for bit in range(12))}"


def name_sound(samples):
    pitch_hz = np.abs(np.fft.rfft(samples)).argmax() * 16_000 // len(samples)
    return f"{len(samples)} samples at {pitch_hz} Hz"


def name_wav(path):
    with wave.open(path) as file:
        assert (file.getframerate(), file.getnchannels()) == (16_000, 1)
        return name_sound(np.frombuffer(file.readframes(file.getnframes()), "<i2"))


class Tokenizer:
    eos_token_id = END
    convert_tokens_to_ids = staticmethod(SPECIAL.__getitem__)

    def encode(self, text):
        return list(map(ord, text))

    def decode(self, tokens, skip_special_tokens=False):
        return "".join(chr(token) if token > 9 else f"<special {token}>" for token in tokens)


class Network:
    on_gpu = False

    def eval(self):
        return self

    def cuda(self):
        self.on_gpu = True
        return self


def check_remote_code(folder, trust_remote_code):
    assert trust_remote_code is True
    assert "." not in Path(folder).name, "transformers imports the folder's name as a package"
    cache = Path(os.environ["HF_MODULES_CACHE"], "transformers_modules", Path(folder).name)
    assert (cache / "modeling.py").is_file()


class MiniCpm(Network):
    terminators = tuple(SPECIAL)

    def __init__(self, has_tts):
        self.speaks = False
        if has_tts:
            self.tts = Bag(float=lambda: None, streaming_text_reserved_len=300)

    def init_tts(self):
        self.speaks = bool(self.tts)

    def prepare_tts_text(self, text):
        return text, min(len(text), 300)

    def get_sys_prompt(self, ref_audio=None, mode="default", language="zh"):
        assert (mode, language) == ("omni", "en")
        return {"role": "system", "content": ["Clone", ref_audio, "Speak so"]}

    def generate(self, input_ids, tokenizer, max_new_tokens):
        tokens = written(max_new_tokens)
        text = tokenizer.decode([token for token in tokens if token != END])
        return [text], Bag(sequences=torch.tensor([tokens]))

    def chat(self, *, msgs, max_new_tokens, max_inp_length, generate_audio=False, **more):
        """Both versions swallow arguments that they do not know, so all of them are noted."""
        assert self.on_gpu
        assert self.speaks or not generate_audio
        turns = [[m["role"], [self._name(item) for item in m["content"]]] for m in msgs]
        tokenizer, path = more.pop("tokenizer", None), more.pop("output_audio_path", None)
        as_dict = more.pop("return_dict", False)
        more["use_tts_template"] |= " samples at " in str(turns)
        note("chat", {"turns": turns, **more})
        length = min(plan("input_tokens", len(str(turns))), max_inp_length)
        (text,), _ = self.generate(
            input_ids=torch.zeros(1, length), tokenizer=Tokenizer(), max_new_tokens=max_new_tokens
        )
        samples = plan("samples", 2400)
        speech = tone(samples) * (plan("speech") != "silent") if generate_audio and text else None
        if isinstance(self, MiniCpm26):
            assert tokenizer, "2.6 has no tokenizer of its own"
            return Bag(text=text, audio_wav=speech, sampling_rate=24_000) if as_dict else text
        if plan("speech") == "missing":
            print("Traceback: the vocoder broke")
        elif speech is not None and path:
            with tempfile.NamedTemporaryFile(suffix=".wav", delete=False) as voice:
                note("left behind", voice.name)
            with wave.open(path, "wb") as file:
                file.setparams((1, 2, 24_000, 0, "NONE", ""))
                file.writeframes((speech.numpy() * 32767).astype("<i2").tobytes())
        return text

    def _name(self, item):
        if isinstance(item, np.ndarray):
            assert item.dtype == np.float32
            assert np.abs(item).max() <= 1
            return name_sound(item)
        return name_frame(item) if isinstance(item, Image.Image) else item


class MiniCpm26(MiniCpm):
    pass


def load_minicpm(
    folder,
    *,
    trust_remote_code,
    attn_implementation,
    torch_dtype,
    init_vision,
    init_audio,
    init_tts,
):
    check_remote_code(folder, trust_remote_code)
    assert (attn_implementation, init_vision, init_audio) == ("sdpa", True, True)
    misbehave("load")
    version = type(sys._getframe(1).f_locals["self"]).__name__
    return (MiniCpm26 if version.endswith("26") else MiniCpm)(init_tts)


def load_voice(path, *, sr, mono):
    assert Path(path).is_file()
    assert (sr, mono) == (16_000, True)
    return np.sin(2 * np.pi * 200 * np.arange(8000) / sr).astype(np.float32), sr


class Conversation:
    roles = ("user", "assistant")

    def __init__(self):
        self.system, self.messages = ["IMAGE STOCK", "VIDEO STOCK", "TEXT STOCK"], []

    def copy(self):
        return Conversation()

    def append_message(self, role, message):
        self.messages.append([role, message])

    def get_prompt(self, modality=None):
        assert ("<image>" in self.messages[0][1]) == (modality != "lang")
        system = self.system[["image", "video", "lang"].index(modality)]
        return json.dumps([["system", system], *self.messages])


class Vita(Network):
    config = Bag(tokenizer_model_max_length=6200)
    frames, sound = (), None

    def get_audio_encoder(self):
        return Bag(to=lambda dtype: None, audio_processor=Bag(process=self._hear))

    def _hear(self, path):
        name = name_wav(path)
        self.sound = f"{self.sound}, {name}" if self.sound else name
        steps = int(name.split()[0]) // 160 - 2
        return torch.zeros(steps, 80) + 1, steps // 8

    def process_images(self, images, model_cfg):
        self.frames = [name_frame(image) for image in images]
        return torch.zeros(len(images), 3, 4, 4)

    def get_input_embeddings(self):
        def embed(tokens):
            note("said", Tokenizer().decode(tokens.tolist()))
            return torch.zeros(len(tokens), 3584).half()

        return embed

    def prepare_inputs_labels_for_multimodal(self, input_ids, *rest):
        length = min(plan("input_tokens", input_ids.shape[1]), 6200)
        embeddings = torch.zeros(1, length, 1) if input_ids.shape[1] > 1 else None
        return None, None, None, None, embeddings, None

    def generate(self, inputs, images, audios, *, eos_token_id, max_new_tokens, **decoding):
        assert decoding.pop("return_dict_in_generate")
        assert decoding.pop("use_cache")
        assert END in eos_token_id
        assert images.dtype == audios["audios"].dtype == torch.float16
        self.prepare_inputs_labels_for_multimodal(inputs, None, None)
        self.prepare_inputs_labels_for_multimodal(inputs[:, -1:], None, None)
        turns = json.loads(Tokenizer().decode(inputs[0].tolist()))
        assert images.shape[0] == max(1, turns[1][1].count("<image>"))
        assert len(audios["audios"]) == max(1, str(turns).count("<audio>"))
        if self.sound:
            assert audios["audios"][..., 0].sum(1).tolist() == audios["lengths"].tolist()
        lengths = [audios[key].tolist() for key in ("lengths", "lengths_for_llm")]
        heard = [list(audios["audios"].shape), *lengths]
        media = {"frames": self.frames, "sound": self.sound, "audios": heard}
        note("generate", {"turns": turns, **media, "decoding": decoding})
        self.frames, self.sound = (), None
        state = plan("state", "☞" if "<audio>" in turns[-2][1] else "☜")
        return Bag(sequences=torch.tensor([written(max_new_tokens, f"{state} {plan('reply')}")]))


def load_vita(model_path, model_base, model_name, model_type):
    assert (model_base, model_type) == (None, "qwen2p5_instruct")
    assert Path(sys.path[0], "vita", "model").is_dir()
    config = json.loads(Path(model_path, "config.json").read_bytes())
    assert not re.search("sig|eva|clip", config["mm_vision_tower"].lower())
    assert "internvit" in config["mm_vision_tower"].lower()
    assert Path(config["mm_vision_tower"], "config.json").is_file()
    assert Path(config["mm_audio_encoder"], "final.pt").is_file()
    misbehave("load")
    return Tokenizer(), Vita(), None, 2048


def encode_vita(prompt, tokenizer, image_token_index=-200, *, return_tensors=None):
    assert return_tensors == "pt"
    return torch.tensor(tokenizer.encode(prompt))


class VitaVoice:
    def __init__(self, model_path):
        assert Path(model_path + "/decoder/final.pt").is_file()

    def run(self, hidden, top_k, prefix, codec_chunk_size, codec_padding_size, seg_threshold):
        assert (hidden.shape[0], hidden.shape[2], top_k, prefix) == (1, 896, 2, None)
        if plan("speech") != "missing":
            yield tone(plan("samples", 2400)).reshape(1, 1, -1) * (plan("speech") != "silent")


class BaichuanProcessor:
    videoframe_start_tag, videoframe_end_tag = "<videoframe_start_omni>", "<videoframe_end_omni>"

    def __call__(self, example):
        (prompt,) = example
        assert plan("lose") != "all"
        frame = f"{self.videoframe_start_tag}(.*?){self.videoframe_end_tag}"
        sound = "(?<=<audio_start_baichuan>)(.*?)(?=<audio_end_baichuan>)"
        frames = len(re.findall(frame, prompt)[: plan("most_frames", 32)])
        heard = re.search(sound, prompt) and plan("lose") != "sound"
        prompt = re.sub(
            frame, lambda m: f"[{name_frame(Image.open(json.loads(m[1])['local']))}]", prompt
        )
        prompt = re.sub(sound, lambda m: name_wav(json.loads(m[1])["path"]), prompt)
        input_ids = torch.tensor([Tokenizer().encode(prompt)])
        return Bag(
            input_ids=input_ids,
            attention_mask=torch.ones_like(input_ids),
            audios=torch.zeros(1, 128, 100) if heard else None,
            encoder_length=torch.tensor([50]) if heard else None,
            bridge_length=torch.tensor([12]) if heard else None,
            videos=[torch.zeros(4, 4)] * frames or None,
            videos_patch_nums=torch.tensor([1] * frames) if frames else None,
            videos_grid=[(1, 2, 2)] * frames or None,
        )


class Baichuan(Network):
    config = Bag(
        audio_config=Bag(
            audiogen_start_token_id=AUDIOGEN_START, audiogen_end_token_id=AUDIOGEN_END
        ),
        multimodal_special_token_list=[AUDIOGEN_START, AUDIOGEN_END, AUDIO_PAD],
    )

    def bind_processor(self, tokenizer, *, training, relative_path):
        assert training is False
        self.processor = BaichuanProcessor()

    def generate(self, input_ids, attention_mask, *, tokenizer, max_new_tokens, **more):
        assert self.on_gpu
        assert more.pop("return_dict_in_generate")
        assert attention_mask.shape == input_ids.shape
        known = input_ids[0].tolist()
        stops = more.pop("stop_strings", None)
        if (past := more.pop("past_key_values", None)) is not None:
            assert (past, known[-1]) == (known[:-1], AUDIOGEN_END)
        else:
            prompt = tokenizer.decode(known)
            groups = [("audios", "encoder_length", "bridge_length")]
            groups += [("videos", "videos_patch_nums", "videos_grid")]
            for group, tag in zip(groups, ("<audio_start", "<video_start"), strict=True):
                assert {more.pop(key, None) is not None for key in group} == {tag in prompt}
            note("generate", {"prompt": prompt, "decoding": more})
            self.left = written(None)
            if prompt.endswith("<audiotext_start_baichuan><C_A>"):
                assert stops == ["<audiogen_start_baichuan>"]
                self.left = written(None, plan("reply").replace(",", "," + chr(AUDIOGEN_START)))
        phrase = self.left[:max_new_tokens]
        if AUDIOGEN_START in phrase:
            phrase = phrase[: phrase.index(AUDIOGEN_START) + 1]
        self.left = self.left[len(phrase) :]
        return Bag(sequences=torch.tensor([known + phrase]), past_key_values=(known + phrase)[:-1])


def generate_sound(model, inputs, *, attention_mask, past_key_values, max_new_tokens, **sampling):
    known = inputs[0].tolist()
    assert (past_key_values, known[-1]) == (known[:-1], AUDIOGEN_START)
    assert attention_mask.shape == inputs.shape
    assert sampling.pop("return_dict_in_generate")
    note("sound", sampling)
    known += [AUDIO_PAD] * min(plan("sound_tokens", 3), max_new_tokens)
    codes = torch.zeros(1, 3, 8)
    return Bag(sequences=torch.tensor([known]), past_key_values=known[:-1], audios_sequences=codes)


def decode_sound(response, vocoder, model):
    assert vocoder.on_gpu
    if plan("speech") == "missing":
        return []
    return [tone().reshape(1, -1) * (plan("speech") != "silent")]


def load_vocoder(model_path):
    assert Path(model_path).is_file()
    assert str(Path(model_path).parent) in sys.path
    return Network()


def load_baichuan(folder, *, trust_remote_code, torch_dtype):
    check_remote_code(folder, trust_remote_code)
    misbehave("load")
    return Baichuan()


module(
    "transformers",
    AutoTokenizer=Bag(from_pretrained=lambda folder, trust_remote_code: Tokenizer()),
    AutoModel=Bag(from_pretrained=load_minicpm),
    AutoModelForCausalLM=Bag(from_pretrained=load_baichuan),
)
module("librosa", load=load_voice)
module("vita.model.builder", load_pretrained_model=load_vita)
module("vita.conversation", conv_templates={"qwen2p5_instruct": Conversation()})
module("vita.util.mm_utils", tokenizer_image_audio_token=encode_vita)
module("vita.model.vita_tts.decoder.llm2tts", llm2TTS=VitaVoice)
module(
    "generation",
    GenerationAudioTokens=Bag(generate=generate_sound),
    decode_wave_vocoder=decode_sound,
)
module("cosy24k_vocoder", Cosy24kVocoder=Bag(from_pretrained=load_vocoder))
sys.modules["stou"] = None  # as in a real worker's environment, importing it fails

note("start", {"pid": os.getpid(), "cwd": str(Path.cwd()), "variables": dict(os.environ)})
sys.argv = sys.argv[-3:]
runpy.run_path(sys.argv[0], run_name="__main__")
