import multiprocessing
from pathlib import Path

import pytest
from support.clip_work import misbehave_by_name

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
