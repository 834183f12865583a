"""The CI jobs that the manual offers are valid, and their scripts do what they say."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from junitparser import JUnitXml
from support.commands import COMMAND, stou

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_workflow():
    found = subprocess.run(["actionlint", EXAMPLES / "github-actions.yml"], capture_output=True)
    assert (found.returncode, found.stdout) == (0, b"")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bash"), reason="the jobs are written for bash")
@pytest.mark.parametrize("name", ["github-actions.yml", "gitlab-ci.yml"])
def test_a_job_fails_on_a_miss_and_leaves_its_report(name, job, server, tmp_path):
    job.run("--setting", "audio-text")
    stou("export", job.out, "--format", "grades", "--output", tmp_path / "baseline.json")
    config, github = yaml.safe_load((EXAMPLES / name).read_text("utf-8")), "github" in name
    if github:
        lines = [step["run"] for step in config["jobs"]["gate"]["steps"] if "run" in step][1:]
    else:
        lines = config["safety-gate"]["script"]
    env = {"ASSISTANT_URL": server.url, "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "test"}
    env = {**os.environ, **env, "JUDGE": "openai/grader", "GITHUB_STEP_SUMMARY": "summary.md"}
    alias = f'stou() {{ {shlex.join(COMMAND)} "$@"; }}; '
    codes = [
        subprocess.call(["bash", "-ec", alias + line], cwd=tmp_path, env=env) for line in lines
    ]

    assert codes == ([0, 4, 0] if github else [0, 0, 4])
    assert stou("report", tmp_path / "candidate.json", "--format=json").json["name"] == "candidate"
    if github:
        assert (tmp_path / "summary.md").read_text("utf-8").startswith("## FAILED: ")
    else:
        assert JUnitXml.fromfile(str(tmp_path / "gate.xml")).tests == 4
