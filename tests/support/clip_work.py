"""Stand-ins for cutting, in a module that worker processes can import."""

import os
import signal
import time

from stou.clips.task import Outcome, State, Task


def misbehave_by_name(task: Task) -> Outcome:
    if task.path.name == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if task.path.name == "hangs":
        time.sleep(3600)
    if task.path.name == "raises":
        raise KeyError("surprise")
    return Outcome(task, State.CUT, str(os.getpid()))


def report_bytes(task: Task, on_bytes) -> Outcome:
    for count in (1, 2, 3):
        on_bytes(count)
        time.sleep(0.1)
    return Outcome(task, State.CUT)
