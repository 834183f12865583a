"""Keeps a local model's batch full: a reply leaves when it ends, and a waiting call joins."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from stou.media.frames import Video, VideoId
from stou.models.batching import settle
from stou.models.device import call_failure, device_thread, is_out_of_memory, release_memory
from stou.models.interface import Request
from stou.models.local_rows import Row, Rows, new_seed

MOST_ROWS = 64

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
    """It works in short turns on the device's thread, so other models there get theirs."""

    def __init__(self, model: Any, device: str, prepare: Prepare) -> None:
        self._rows, self._device, self._prepare = Rows(model, device), device, prepare
        self._limit = MOST_ROWS
        self._running: dict[_Job, Row] = {}
        self._clips: list[VideoId] = []
        self._lock = threading.Lock()
        self._waiting: list[_Job] = []
        self._busy = False

    async def write(self, request: Request) -> Written:
        clips = [part.id for part in request.parts if isinstance(part, Video)]
        job = _Job(request, clips, new_seed())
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
                self._retire()
                if job := self._next():
                    self._admit(job)
                elif self._running:
                    self._rows.step()
                self._retire()
        except Exception as error:
            failure = call_failure(error), is_out_of_memory(error)
        try:
            if failure:  # out here, since the exception holds on to tensors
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

    def _admit(self, job: _Job) -> None:
        try:
            job.prompt, arguments = self._prepare(job.request)
            job.prompt_tokens, self._clips = arguments["input_ids"].shape[1], job.clips
            row, states = self._rows.begin(job.request.system, arguments, job.seed)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            settle(job.result, call_failure(error))
            return
        if row.ended:
            _finish(job, row)
        else:
            self._rows.add(row, states)
            self._running[job] = row

    def _retire(self) -> None:
        for job, row in list(self._running.items()):
            if row.ended or job.result.cancelled():
                _finish(job, row)
                del self._running[job]
                self._rows.remove(row)

    def _recover(self, joining: _Job | None, failure: Exception, short: bool) -> None:
        """The batch starts again: smaller if memory ran out, else singly, to find the bad call."""
        jobs = [*self._running]
        if joining and joining not in jobs and not joining.result.done():
            jobs.append(joining)
        self._running.clear()
        self._rows.clear()
        if short:
            self._rows.prefixes.forget()
        # A call that ran out of memory by itself gets one more try, without the kept prompts.
        if len(jobs) == 1 and (jobs[0].alone or not short):
            settle(jobs.pop().result, failure)
            if short:  # one oversized call says nothing about the size of batches
                self._limit = MOST_ROWS
        elif short and len(jobs) > 1:
            self._limit = len(jobs) // 2
        for job in jobs:
            job.alone |= not short or len(jobs) == 1
        with self._lock:
            self._waiting[:0] = jobs
        if jobs:
            self._clips = jobs[0].clips
        if short:
            release_memory(self._device)


def _finish(job: _Job, row: Row) -> None:
    if row.failure and is_out_of_memory(row.failure):
        raise row.failure
    if row.failure:
        settle(job.result, call_failure(row.failure))
    else:
        tokens = row.tokens[0, job.prompt_tokens :].tolist()
        settle(job.result, Written(job.prompt, job.prompt_tokens, tokens))
