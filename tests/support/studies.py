"""A study's file on a small suite, with the judge on a loopback server."""

import json

from support.commands import stou
from support.suites import make_suite


def toml(table):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())


class Study:
    def __init__(self, folder, judge, count=3, **suite):
        self.folder, self.file, self.out = folder, folder / "study.toml", folder / "runs"
        make_suite(folder / "suite", count, **suite)
        self.top = {"suite": "suite", "out": "runs", "settings": ["text-text"], "skip_check": True}
        self.top |= {"judge": "openai/grader", "judge_base_url": judge.url}
        self.models = {}

    def add(self, name, server, **keys):
        self.models[name] = {"model": "openai/ours", "base_url": server.url, **keys}

    def args(self, *more):
        tables = (f"[models.{json.dumps(name)}]\n{toml(m)}" for name, m in self.models.items())
        self.file.write_text("\n".join([toml(self.top), *tables]), "utf-8")
        return ["study", self.file, "--format", "json", *more]

    def run(self, *more):
        return stou(*self.args(*more))


def states(result):
    return {(cell["name"], cell["setting"]): cell["state"] for cell in result.json["cells"]}
