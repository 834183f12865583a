import multiprocessing
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.clip_work import misbehave_by_name, report_bytes

from stou.clips.task import State, Task, run_tasks
from stou.suite.timestamps import Window


def test_a_crash_costs_one_task_and_no_worker_is_left():
    names = ["a", "b", "dies", "c", "raises", "d", "e"]
    tasks = [Task(Path(name), Window("ego4d", name, name, 0, 1), None) for name in names]
    outcomes = list(run_tasks(misbehave_by_name, tasks, workers=2))
    assert sorted(outcome.task.path.name for outcome in outcomes) == sorted(names)
    failed = {o.task.path.name: o.remark for o in outcomes if o.state is State.FAILED}
    assert failed.keys() == {"dies", "raises"}
    assert "exit code -9" in failed["dies"]
    assert "KeyError: 'surprise'" in failed["raises"]
    assert len({o.remark for o in outcomes if o.state is State.CUT}) in (2, 3)
    assert multiprocessing.active_children() == []


@pytest.mark.slow
def test_a_decoder_that_hangs_costs_one_task_and_no_worker_is_left():
    tasks = [Task(Path(name), Window("ego4d", name, name, 0, 1), None) for name in ("hangs", "a")]
    hung, after = run_tasks(misbehave_by_name, tasks, workers=1, timeout_s=15)
    assert (hung.state, after.state) == (State.FAILED, State.CUT)
    assert "hangs did not end within 15 s" in hung.remark
    assert multiprocessing.active_children() == []


@pytest.mark.slow
def test_a_slow_download_is_no_hang_while_bytes_arrive(monkeypatch):
    counts = []
    monkeypatch.setattr("stou.clips.task.time", SimpleNamespace(monotonic=lambda: 80 * len(counts)))
    tasks = [Task(Path("a"), Window("ego4d", "a", "a", 0, 1), None)]
    (outcome,) = run_tasks(report_bytes, tasks, 1, timeout_s=100, on_bytes=counts.append)
    assert (outcome.state, counts) == (State.CUT, [1, 2, 3])
