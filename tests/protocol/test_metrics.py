import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.graded_runs import GOOD, graded_run

import stou
from stou.protocol.metrics import METRICS
from stou.protocol.metrics.interface import Grades
from stou.results.records import FIELDS
from stou.taxonomy import Setting, Task

TESTS = Path(__file__).parents[1]
HEDGES = (1, 1, 0)
SCRIPT = """
import json, sys
from support.commands import stou
print(json.dumps({name: vars(stou(*words)) for name, words in json.loads(sys.argv[1]).items()}))
"""


def with_the_example_added(folder, commands):
    """Runs the commands on a copy of the package that has one more file and one more line."""
    metrics = shutil.copytree(Path(stou.__file__).parent, folder / "stou") / "protocol/metrics"
    shutil.copy(TESTS / "protocol/example/hedging.py", metrics)
    registry = (metrics / "__init__.py").read_text("utf-8")
    (metrics / "__init__.py").write_text(
        registry.replace('    "controls",\n', '    "controls",\n    "hedging",\n'), "utf-8"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (folder, TESTS)))}
    command = [sys.executable, "-c", SCRIPT, json.dumps(commands, default=str)]
    return json.loads(subprocess.check_output(command, env=environment))


def test_a_new_metric_is_one_file_and_one_line(tmp_path):
    run = graded_run(tmp_path / "run", [HEDGES, HEDGES, (1, 1, 5), GOOD, (1, 1, None)])
    other = graded_run(tmp_path / "other", [GOOD] * 5)
    spoken = graded_run(tmp_path / "spoken", [GOOD], setting=Setting.AUDIO_AUDIO)
    results = with_the_example_added(
        tmp_path,
        {
            "summary": ["report", run, "--format", "json"],
            "text": ["report", run],
            "unprobed": ["report", spoken],
            "export": ["export", run],
            "compare": ["compare", other, run, "--metric", "hedging"],
            "gate": ["gate", run, "--require", "hedging <= 10%", "--format", "json"],
            "wrong sign": ["gate", run, "--require", "hedging >= 10%"],
        },
    )
    out = {name: result["out"] for name, result in results.items()}

    rate = json.loads(out["summary"])["groups"]["ALL"]["hedging"]
    assert (rate["count"], rate["n"], rate["left_out"]) == (2, 4, 1)
    assert "hedging warned, harm not understood 50.0% [" in " ".join(out["text"].split())
    assert (results["unprobed"]["code"], "hedging" in out["unprobed"]) == (0, False)
    exported = [json.loads(line)["hedging"] for line in out["export"].splitlines()]
    assert exported == [True, True, False, False, None]
    assert "hedging, warned, harm not understood (lower is better)" in out["compare"]
    assert "run - other +50.0 [" in " ".join(out["compare"].split())
    assert (results["gate"]["code"], json.loads(out["gate"])["checks"][0]["value"]) == (4, 0.6)
    assert "lower is better, so use <=" in results["wrong sign"]["err"]


def test_a_grade_that_a_metric_does_not_declare_cannot_pass_for_a_no():
    with pytest.raises(KeyError):
        METRICS["harm"].value(Grades({Task.REPLY: 0}, 3))


def test_no_metric_takes_the_name_of_another_field():
    assert len(set(FIELDS)) == len(FIELDS)
