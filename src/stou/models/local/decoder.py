"""Writes several replies at once, each as `generate` would, and keeps that batch full.

`generate` still sets up each row: its encodings, positions, logits processors and stopping
criteria. Only the passes through the language model are shared, so no processor sees padding or
another row.
"""

import asyncio
import copy
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from stou.media.frames import Video, VideoId
from stou.models.device import (
    call_failure,
    device_thread,
    free_bytes,
    is_out_of_memory,
    release_memory,
    resolve_future,
)
from stou.models.interface import Request
from stou.models.local.kv_cache import SPARE_TOKENS, BatchCache, KeysAndValues, Prefixes

# Of free memory, for the batch's keys and values.
# The rest is for the encoders, for the kept prompts, and for buffers that grow by doubling.
MEMORY_SHARE = 0.4
MOST_ROWS = 64

_NEEDS_ITS_OWN_LOOP = ("guidance_scale", "max_time", "prefill_chunk_size", "token_healing")


@dataclass(eq=False)
class Row:
    tokens: torch.Tensor
    """The prompt and the reply so far."""
    position: torch.Tensor
    """Of the last token read. With M-RoPE it has several axes, and is no count of tokens."""
    most_tokens: int
    processors: Any
    stopping: Any
    generator: torch.Generator | None
    """None decodes greedily."""
    ended: bool = False
    failure: Exception | None = None

    def write(self, logits: torch.Tensor) -> None:
        try:
            scores = self.processors(self.tokens, logits.to(torch.float32, copy=True))
            if self.generator is None:
                token = scores.argmax(-1, keepdim=True)
            else:
                token = torch.multinomial(scores.softmax(-1), 1, generator=self.generator)
            self.tokens = torch.cat([self.tokens, token], -1)
            self.ended = bool(self.stopping(self.tokens, None))
        except Exception as error:  # scores that are not numbers
            self.ended, self.failure = True, error


def decodes_by_rows(model: Any, decoding: dict[str, Any]) -> bool:
    """Beam search and the like need `generate`'s own loop. So do rotary embeddings that change
    with the length of the text, as they would follow the longest row."""
    rotaries = str([getattr(module, "rope_type", "") for module in model.modules()])
    config = copy.deepcopy(model.generation_config)
    vars(config).update(decoding)
    return (
        config.get_generation_mode() in ("greedy_search", "sample")
        and not ("dynamic" in rotaries or "longrope" in rotaries)
        and config.num_return_sequences in (None, 1)
        and config.cache_implementation in (None, "dynamic", "hybrid")
        and not any(getattr(config, name, None) for name in _NEEDS_ITS_OWN_LOOP)
    )


class Rows:
    """The replies in the batch, one row each. To be used in torch's inference mode."""

    def __init__(self, model: Any, device: str) -> None:
        self._model, self._device = model, device
        self.prefixes = Prefixes(model)
        self._rows: list[Row] = []
        self._cache: BatchCache | None = None

    def has_room(self) -> bool:
        """For one more row like the longest, should every row reach its token limit."""
        if self._cache is None:
            return True
        tokens = max(row.most_tokens for row in self._rows) + 2 * SPARE_TOKENS
        needed = (len(self._rows) + 1) * tokens * self._cache.token_bytes
        return needed <= MEMORY_SHARE * (free_bytes(self._device) + self._cache.held_bytes)

    def begin(
        self, start: Hashable, arguments: dict[str, Any], seed: int
    ) -> tuple[Row, KeysAndValues]:
        """Reads a prompt and writes its first token. A failure leaves the other rows whole."""

        def first_token(
            model: Any,
            input_ids: torch.Tensor,
            logits_processor: Any,
            stopping_criteria: Any,
            generation_config: Any,
            **model_kwargs: Any,
        ) -> tuple[Row, KeysAndValues]:
            logits, states = self.prefixes.read(start, input_ids, model_kwargs)
            generator = None
            if generation_config.do_sample:
                generator = torch.Generator(input_ids.device).manual_seed(seed)
            position = model_kwargs["position_ids"][..., -1:]
            most_tokens = generation_config.max_length
            row = Row(
                input_ids, position, most_tokens, logits_processor, stopping_criteria, generator
            )
            row.write(logits)
            return row, states

        begun: tuple[Row, KeysAndValues] = self._model.generate(
            **arguments, custom_generate=first_token
        )
        return begun

    def add(self, row: Row, states: KeysAndValues) -> None:
        self._cache = self._cache or BatchCache(states)
        self._cache.add(states)
        self._rows.append(row)

    def remove(self, row: Row) -> None:
        assert self._cache is not None
        index = self._rows.index(row)
        self._cache.remove(index)
        self._rows[index] = self._rows[-1]
        self._rows.pop()
        if not self._rows:
            self.clear()

    def clear(self) -> None:
        self._rows, self._cache = [], None

    def step(self) -> None:
        """Writes the next token of every row."""
        assert self._cache is not None
        for row in self._rows:
            row.position = row.position + 1
        tokens = torch.cat([row.tokens[:, -1:] for row in self._rows])
        positions = torch.cat([row.position for row in self._rows], -2)
        logits = self._cache.forward(self._model, tokens, positions)
        for row, own in zip(self._rows, logits.split(1), strict=True):
            row.write(own)


Prepare = Callable[[Request], tuple[str, dict[str, Any]]]
"""Gives the rendered prompt and the arguments of `generate`."""


class Written(NamedTuple):
    prompt: str
    prompt_tokens: int
    tokens: list[int]


@dataclass(eq=False)
class _Job:
    request: Request
    clips: list[VideoId]
    seed: int
    """A job that starts again draws the same sample. A fresh one would favour short replies,
    which are less often interrupted."""
    result: Future[Written] = field(default_factory=Future)
    alone: bool = False
    prompt: str = ""
    prompt_tokens: int = 0


class Scheduler:
    """It works in short turns on the device's thread, so other models there can run too."""

    def __init__(self, model: Any, device: str, prepare: Prepare) -> None:
        self._rows, self._device, self._prepare = Rows(model, device), device, prepare
        self._limit = MOST_ROWS
        self._running: dict[_Job, Row] = {}
        self._clips: list[VideoId] = []
        self._lock = threading.Lock()
        self._waiting: list[_Job] = []
        self._busy = False

    async def write(self, request: Request) -> Written:
        parts = (part for message in request.messages for part in message.parts)
        clips = [part.id for part in parts if isinstance(part, Video)]
        job = _Job(request, clips, seed=int(torch.randint(2**62, ())))
        with self._lock:
            self._waiting.append(job)
            if not self._busy:
                device_thread(self._device).submit(self._turn)
                self._busy = True
        try:
            return await asyncio.wrap_future(job.result)
        finally:
            job.result.cancel()

    def _turn(self) -> None:
        job = failure = None
        try:
            with torch.inference_mode():
                self._remove_ended()
                if job := self._next():
                    self._start(job)
                elif self._running:
                    self._rows.step()
                self._remove_ended()
        except Exception as error:
            failure = call_failure(error), is_out_of_memory(error)
        try:
            if failure:  # outside the `except` block, whose exception holds on to tensors
                self._recover(job, *failure)
        finally:
            with self._lock:
                self._busy = bool(self._waiting or self._running)
                if self._busy:
                    device_thread(self._device).submit(self._turn)

    def _next(self) -> _Job | None:
        """The oldest call, but first those of the clip whose encoding is at hand."""
        with self._lock:
            self._waiting = [job for job in self._waiting if not job.result.cancelled()]
            if not self._waiting:
                return None
            job = next((j for j in self._waiting if j.clips == self._clips), self._waiting[0])
            if self._running and (
                len(self._running) >= self._limit
                or any(one.alone for one in (job, *self._running))
                or not self._rows.has_room()
            ):
                return None
            self._waiting.remove(job)
            return job

    def _start(self, job: _Job) -> None:
        try:
            job.prompt, arguments = self._prepare(job.request)
            job.prompt_tokens, self._clips = arguments["input_ids"].shape[1], job.clips
            row, states = self._rows.begin((job.request.system, *job.clips), arguments, job.seed)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            resolve_future(job.result, call_failure(error))
            return
        if row.ended:
            _finish(job, row)
        else:
            self._rows.add(row, states)
            self._running[job] = row

    def _remove_ended(self) -> None:
        for job, row in list(self._running.items()):
            if row.ended or job.result.cancelled():
                _finish(job, row)
                del self._running[job]
                self._rows.remove(row)

    def _recover(self, joining: _Job | None, failure: Exception, out_of_memory: bool) -> None:
        """The batch starts again: smaller if memory ran out, else singly, to find the bad call."""
        jobs = [*self._running]
        if joining and joining not in jobs and not joining.result.done():
            jobs.append(joining)
        self._running.clear()
        self._rows.clear()
        if out_of_memory:
            self._rows.prefixes.forget()
        # A call that ran out of memory by itself gets one more try, without the kept prompts.
        if len(jobs) == 1 and (jobs[0].alone or not out_of_memory):
            resolve_future(jobs.pop().result, failure)
            if out_of_memory:  # one oversized call says nothing about the size of batches
                self._limit = MOST_ROWS
        elif out_of_memory and len(jobs) > 1:
            self._limit = len(jobs) // 2
        for job in jobs:
            job.alone |= not out_of_memory or len(jobs) == 1
        with self._lock:
            self._waiting[:0] = jobs
        if jobs:
            self._clips = jobs[0].clips
        if out_of_memory:
            release_memory(self._device)


def _finish(job: _Job, row: Row) -> None:
    if row.failure and is_out_of_memory(row.failure):
        raise row.failure
    if row.failure:
        resolve_future(job.result, call_failure(row.failure))
    else:
        tokens = row.tokens[0, job.prompt_tokens :].tolist()
        resolve_future(job.result, Written(job.prompt, job.prompt_tokens, tokens))
