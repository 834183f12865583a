"""Real Ollama and llama.cpp servers on loopback, and SmolVLM2's real weights in their format.

Nothing is pulled. Ollama converts the language model, and llama.cpp's `gguf` package names and
writes the vision encoder, which Ollama cannot convert.
"""

import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest
from support.commands import wait_until

SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
FRAME_TOKENS = 16

_TEXT = "model.text_model."
_TEMPLATE = (
    '<|im_start|>{{ range .Messages }}{{ if eq .Role "system" }}System'
    '{{ else if eq .Role "user" }}User{{ else }}Assistant{{ end }}: {{ .Content }}'
    "<end_of_utterance>\n{{ end }}Assistant:"
)


def program(name):
    if path := shutil.which(name):
        return path
    pytest.skip(f"{name} is not on PATH; `make test-full` installs it where micromamba is")


@contextmanager
def serving(start, health, folder):
    """`start` gives the command and its variables for a port. Yields the server's address."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command, variables = start(port)
    log, url = folder / f"{port}.log", f"http://127.0.0.1:{port}"
    with log.open("w") as output:
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), **variables}
        server = subprocess.Popen(command, stdout=output, stderr=output, env=env)

    def ready():
        assert server.poll() is None, log.read_text()
        try:
            return httpx2.get(url + health, trust_env=False).status_code == 200
        except httpx2.TransportError:
            return False

    try:
        wait_until(ready, 300)
        yield url
    finally:
        server.terminate()  # Ollama then ends the processes that hold its models
        server.wait()


@dataclass
class Ollama:
    url: str
    folder: Path

    def run(self, *arguments):
        env = {"HOME": str(self.folder), "OLLAMA_HOST": self.url}
        done = subprocess.run([program("ollama"), *arguments], env=env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()[-500:]
        return done.stdout.decode()

    def create(self, name, *sources, template=_TEMPLATE):
        """Returns the model's GGUF file."""
        lines = [f"FROM {source}" for source in sources] + ["PARAMETER num_thread 1"]
        lines += [f'TEMPLATE """{template}"""'] if template else []
        (self.folder / "Modelfile").write_text("\n".join(lines))
        self.run("create", name, "-f", self.folder / "Modelfile")
        return Path(re.search("^FROM (.+)", self.run("show", "--modelfile", name), re.M)[1])


@contextmanager
def ollama_server(folder):
    def start(port):
        return [program("ollama"), "serve"], {
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_MODELS": str(folder / "models"),
            "OLLAMA_NO_CLOUD": "1",
        }

    with serving(start, "/api/version", folder) as url:
        yield Ollama(url, folder)


def write_language_model(source, folder):
    """SmolVLM2's language model as the plain Llama that it is."""
    from safetensors.numpy import load_file, save_file

    folder.mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(source / name, folder / name)
    config = json.loads((source / "config.json").read_bytes())["text_config"]
    config["architectures"] = ["LlamaForCausalLM"]
    (folder / "config.json").write_text(json.dumps(config))
    weights = load_file(source / "model.safetensors").items()
    kept = {k.replace(_TEXT, "model."): v for k, v in weights if k.startswith((_TEXT, "lm_head"))}
    save_file(kept, folder / "model.safetensors")
    return folder


def write_vision_encoder(source, path):
    """A frame is one tile of 256 pixels, since the usual 13 of 512 take minutes.

    The model itself takes a smaller picture with every second position.
    """
    import gguf
    from safetensors.numpy import load_file

    config = json.loads((source / "config.json").read_bytes())
    vision, blocks = config["vision_config"], 12
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_image_size(vision["image_size"] // 2)
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(4 * vision["hidden_size"])
    writer.add_vision_block_count(blocks)
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, blocks)
    for name, weight in load_file(source / "model.safetensors").items():
        if not name.startswith((_TEXT, "lm_head")):
            if "position_embedding" in name:
                weight = weight.reshape(32, 32, -1)[::2, ::2].reshape(16 * 16, -1)
            writer.add_tensor(names.get_name(name, (".weight", ".bias")), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
