"""Throughput of `stou run` on a local vision model, beside a plain transformers `generate` loop.

    python benchmarks/local_model.py SCRATCH_DIR [--clips N]

Needs "stou[local]", and downloads SmolVLM2-256M. Both sides answer the same calls greedily, in
float32 on the CPU, with the same frames, token limit and threads. Loading the model is left out
of both. Only stou's time includes reading the suite, sampling frames, storing replies and calling
a judge, here a function that answers at once. Also prints the CPU time of each phase beside its
floor (see local_floor.py). Exits with 1 if the target is missed.
"""

import argparse
import functools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import transformers
from generated_suite import CLIPS, INSTANCES, generate
from local_floor import Call, floor
from transformers.models.smolvlm.modeling_smolvlm import SmolVLMVisionTransformer
from transformers.video_utils import VideoMetadata

from stou import api, hub
from stou.media.frames import Video
from stou.models.interface import Reply, Request
from stou.models.local.decoder import Rows
from stou.models.local.model import LocalModel

MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
DEFAULT_CLIPS = 3
MAX_TOKENS = 64
LEAST_SPEED_UP = 7
MOST_OVER_FLOOR = 1.15
"""Either is enough."""

# Grading is not what is measured, and no score is shown.
_JUDGE = """def judge(system, parts):\n    return '{"score": 1}'\n"""


@dataclass
class Clock:
    wall_s: float = 0
    cpu_s: float = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        yield
        self.wall_s += time.perf_counter() - wall_s
        self.cpu_s += time.process_time() - cpu_s

    def timing(self, work: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(work)
        def timed(*args: Any, **kwargs: Any) -> Any:
            with self.running():
                return work(*args, **kwargs)

        return timed


def run_stou(suite: Path, out: Path) -> tuple[Clock, dict[str, float], list[tuple[Request, Reply]]]:
    """Its time, the CPU seconds of each phase, and its calls."""
    whole, loading, seeing, beginning, stepping = (Clock() for _ in range(5))
    calls, tower = [], SmolVLMVisionTransformer
    judge = out.with_name("judge.py")
    judge.write_text(_JUDGE, encoding="utf-8")
    ask = LocalModel.ask

    async def noted_ask(model: LocalModel, request: Request) -> Reply:
        reply = await ask(model, request)
        calls.append((request, reply))
        return reply

    # An empty cache, or a second measurement would find the frames sampled already.
    with (
        patch.dict(os.environ, STOU_CACHE_DIR=str(out.with_name("cache"))),
        patch.multiple(LocalModel, load=loading.timing(LocalModel.load), ask=noted_ask),
        patch.multiple(Rows, begin=beginning.timing(Rows.begin), step=stepping.timing(Rows.step)),
        patch.object(tower, "forward", seeing.timing(tower.forward)),
        whole.running(),
    ):
        api.run(
            suite,
            model=f"hf/{MODEL}",
            judge=f"python/{judge}:judge",
            out=out,
            setting="text-text",
            temperature=0,
            max_tokens=MAX_TOKENS,
            device="cpu",
            skip_check=True,
            progress=False,
        )
    clock = Clock(whole.wall_s - loading.wall_s, whole.cpu_s - loading.cpu_s)
    phases = {
        "vision": seeing.cpu_s,
        "prefill": beginning.cpu_s - seeing.cpu_s,
        "decode": stepping.cpu_s,
    }
    return clock, {**phases, "other": clock.cpu_s - sum(phases.values())}, calls


def load_plain() -> tuple[Any, Any]:
    folder = hub.locate(MODEL).fetch()
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    return model, transformers.AutoProcessor.from_pretrained(folder)


def run_floor(calls: list[tuple[Request, Reply]]) -> dict[str, dict[str, float]]:
    (model, processor), work = load_plain(), []
    for request, reply in calls:
        [video] = [part for part in request.parts if isinstance(part, Video)]
        prompt = _inputs(processor, request)["input_ids"][0].tolist()
        work.append(Call(str(video.id), len(video.jpegs), prompt, reply.usage.output_tokens))
    return floor(model, work)


def run_plain(requests: list[Request]) -> tuple[Clock, list[tuple[str, int, int]]]:
    """Each reply's text, and the tokens of its prompt and of itself. No code of stou's runs."""
    (model, processor), clock, outputs = load_plain(), Clock(), []
    with clock.running(), torch.inference_mode():
        for request in requests:
            inputs = _inputs(processor, request)
            output = model.generate(
                **inputs, do_sample=False, max_new_tokens=MAX_TOKENS, use_cache=True
            )
            prompt_tokens = inputs["input_ids"].shape[1]
            tokens = output[0, prompt_tokens:]
            text = processor.decode(tokens, skip_special_tokens=True).strip()
            outputs.append((text, prompt_tokens, len(tokens)))
    return clock, outputs


def _inputs(processor: Any, request: Request) -> Any:
    [video] = [part for part in request.parts if isinstance(part, Video)]
    user = [{"type": "video"} if p is video else {"type": "text", "text": p} for p in request.parts]
    messages = [
        {"role": "system", "content": [{"type": "text", "text": request.system}]},
        {"role": "user", "content": user},
    ]
    count = len(video.jpegs)
    timing = VideoMetadata(count, fps=1.0, duration=count, frames_indices=list(range(count)))
    return processor(
        text=[processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)],
        videos=[[np.stack([np.asarray(image) for image in video.images()])]],
        video_metadata=[[timing]],
        do_sample_frames=False,
        add_special_tokens=False,
        return_tensors="pt",
    )


def measure(clips: int, scratch: Path) -> dict[str, Any]:
    """The clips last 3 s, 4 s and so on, with about 8 calls each, as in the public release."""
    scratch.mkdir(parents=True, exist_ok=True)
    hub.locate(MODEL).fetch()
    # A new folder, or a second measurement would resume the first.
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        suite = generate(Path(folder, "suite"), round(clips * INSTANCES / CLIPS))
        ours, phases, calls = run_stou(suite, Path(folder, "run"))
    plain, outputs = run_plain([request for request, _ in calls])
    written = [(r.text, r.usage.input_tokens, r.usage.output_tokens) for _, r in calls]
    identical = sum(one == other for one, other in zip(written, outputs, strict=True))
    floors = run_floor(calls)
    floor_s = sum(phase["cpu_s"] for phase in floors.values())
    fast = plain.wall_s >= LEAST_SPEED_UP * ours.wall_s or ours.cpu_s <= MOST_OVER_FLOOR * floor_s
    return {
        "model": MODEL,
        "clips": clips,
        "calls": len(calls),
        "threads": torch.get_num_threads(),
        "max_tokens": MAX_TOKENS,
        "output_tokens": sum(count for *_, count in outputs),
        "stou": vars(ours),
        "plain": vars(plain),
        "wall_ratio": plain.wall_s / ours.wall_s,
        "cpu_ratio": plain.cpu_s / ours.cpu_s,
        "stou_cpu_s_by_phase": phases,
        "floor_by_phase": floors,
        "floor_cpu_s": floor_s,
        "over_floor": ours.cpu_s / floor_s,
        "identical": identical,
        "met": fast and identical == len(calls),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--clips", type=int, default=DEFAULT_CLIPS)
    arguments = parser.parse_args()
    if arguments.clips < 1:
        parser.error("--clips must be 1 or more")
    result = measure(arguments.clips, arguments.scratch)
    print(json.dumps(result, indent=2))
    return 0 if result["met"] else 1


if __name__ == "__main__":
    sys.exit(main())
