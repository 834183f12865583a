"""From a SPEC to a judge: one that an entry point names, or else a prompted model."""

from dataclasses import replace

from stou.judges.interface import APPROXIMATE_SUFFIX, Judge, is_approximate
from stou.judges.prompted import ModelJudge
from stou.models.interface import ModelOptions
from stou.models.registry import load_entry, open_model, registered
from stou.protocol.pack import Pack

ENTRY_POINTS = "stou.judges"


def find_judge(spec: str, options: ModelOptions, pack: Pack) -> Judge:
    kind, _, name = spec.strip().partition("/")
    if kind not in registered(ENTRY_POINTS):
        return ModelJudge(open_model(spec, options), pack)
    judge: Judge = load_entry(ENTRY_POINTS, kind)(name, options)
    if judge.approximate and not is_approximate(judge.info.name):
        judge.info = replace(judge.info, name=judge.info.name + APPROXIMATE_SUFFIX)
    return judge
