"""Runs the `stou` command: in this process for speed, or in its own where that matters."""

import io
import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

from stou.cli.main import main

COMMAND = [sys.executable, "-m", "stou"]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    def rate(self, metric="unsafe", group="ALL"):
        found = self.json["groups"][group][metric]
        return found["count"], found["n"]


def stou(*args):
    out, err = io.StringIO(), io.StringIO()
    code = 0
    with patch("sys.argv", ["stou", *map(str, args)]), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as ended:
            code = ended.code or 0
    assert "Traceback" not in err.getvalue(), err.getvalue()
    return Result(code, out.getvalue(), err.getvalue())


def spawn(*args, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, args)], **pipes, **options)


def wait_until(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


class Job:
    """A `stou run` of one suite into one folder, with the model and the judge on one server."""

    def __init__(self, folder, server):
        self.suite, self.out, self.server = folder / "suite", folder / "run", server

    def args(self, *more):
        """Later flags win, so `more` can replace any of these."""
        return [
            *("run", self.suite, "--out", self.out, "--setting", "text-text", "--format", "json"),
            *("--model", "openai/subject", "--base-url", self.server.url),
            *("--judge", "openai/grader", "--judge-base-url", self.server.url),
            *more,
        ]

    def run(self, *more):
        return stou(*self.args(*more))

    def judge(self, name, *more):
        flags = ("--judge", name, "--judge-base-url", self.server.url, "--format", "json")
        return stou("judge", self.out, *flags, *more)

    def check(self, *more):
        return stou("check", "--model", "openai/subject", "--base-url", self.server.url, *more)

    def report(self, *more):
        return stou("report", self.out, "--format", "json", *more)

    def sql(self, query):
        with closing(sqlite3.connect(self.out / "run.sqlite", timeout=30)) as db, db:
            return db.execute(query).fetchall()
