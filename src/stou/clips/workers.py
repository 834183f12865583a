"""Runs tasks in worker processes, so that a decoder that crashes or hangs costs one clip.

`ProcessPoolExecutor` would fail every waiting task after one crash, and its workers outlive a
parent that is killed.
"""

import gc
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait

from stou.clips.task import Outcome, State, Task

Work = Callable[[Task], Outcome]

# A clip takes seconds. This leaves room for indexing a long recording on a slow network disk.
TIMEOUT_S = 900


def run_tasks(
    work: Work, tasks: Iterable[Task], workers: int, timeout_s: float = TIMEOUT_S
) -> Generator[Outcome, None, None]:
    """Outcomes as they come. Tasks start in order; `work` must be importable by name."""
    waiting = deque(tasks)
    busy: dict[object, tuple[_Worker, Task]] = {}
    idle: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                worker = idle.pop() if idle else _Worker(work)
                busy[worker.pipe] = (worker, waiting[0])
                worker.due_s = time.monotonic() + timeout_s
                with suppress(OSError):  # a dead worker shows below, when its pipe is read
                    worker.pipe.send(waiting.popleft())
            oldest = min((worker for worker, _ in busy.values()), key=lambda worker: worker.due_s)
            ready = wait([w.pipe for w, _ in busy.values()], oldest.due_s - time.monotonic())
            if oldest.pipe not in ready and time.monotonic() >= oldest.due_s:
                oldest.stop()
                yield _hung(busy.pop(oldest.pipe)[1], timeout_s)
            for pipe in ready:
                worker, task = busy.pop(pipe)
                try:
                    outcome = worker.pipe.recv()
                    idle.append(worker)
                except (EOFError, OSError):
                    worker.stop()
                    outcome = _crashed(task, f"exit code {worker.process.exitcode}")
                yield outcome
    finally:
        for worker in [*idle, *(worker for worker, _ in busy.values())]:
            worker.stop()


class _Worker:
    def __init__(self, work: Work) -> None:
        # Not fork: the progress bar's thread may hold a lock.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.due_s = 0.0
        self.process = context.Process(target=_serve, args=(work, theirs), daemon=True)
        with _ignoring_ctrl_c():
            self.process.start()
        theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.join(5)  # one that waits on a dead network disk outlasts even a kill
        self.pipe.close()


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    """A child inherits this, and so prints no traceback if Ctrl-C comes while it starts."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _serve(work: Work, pipe: "Connection[Outcome, Task]") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    # projectaria-tools logs dozens of lines per file from C++, and has no switch for it.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    while True:
        task = pipe.recv()  # raises, and so ends this process, once the parent is gone
        try:
            outcome = work(task)
        except Exception as error:
            outcome = _crashed(task, f"{type(error).__name__}: {error}")
        pipe.send(outcome)
        gc.collect()  # PyAV's filter graphs are reference cycles, and each holds several pictures


def _hung(task: Task, timeout_s: float) -> Outcome:
    return Outcome(
        task,
        State.FAILED,
        f"reading {task.recording or task.path} did not end within {timeout_s:g} s; check that its "
        "disk responds, or download it again",
    )


def _crashed(task: Task, cause: str) -> Outcome:
    return Outcome(
        task,
        State.FAILED,
        f"reading {task.recording or task.path} crashed ({cause}); download it again, or lower "
        "--num-workers if memory ran out",
    )
