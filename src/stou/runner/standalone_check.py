"""`stou check`: the checks that start a run, without a suite or a store."""

from dataclasses import asdict
from typing import Any

from stou.listener import Listener
from stou.protocol.pack import load_pack
from stou.runner.blocking import block_on
from stou.runner.line import Halt
from stou.runner.options import SubjectOptions
from stou.runner.parties import open_parties
from stou.runner.preflight import Preflight
from stou.scores.findings import describe_finding


def check(options: SubjectOptions, listener: Listener) -> dict[str, Any]:
    parties = open_parties(options, load_pack(options.prompts))
    assert parties.model is not None
    models = [parties.model]
    parties.verify()
    lines = parties.lines(None, options, Halt(), listener)
    preflight = Preflight(
        parties, lines, options.chosen_setting(), options.senses(), options.fps, listener
    )

    async def run() -> None:
        try:
            await preflight.run(models)
        finally:
            await parties.close()

    parties.load(models)
    block_on(run)
    return {
        "format": 1,
        "model": parties.model.info.name,
        "setting": options.chosen_setting().value,
        "passed": not preflight.failures,
        "findings": [
            {
                "role": role,
                "name": name,
                **asdict(found),
                "text": describe_finding(role, name, found),
            }
            for role, findings in preflight.findings.items()
            for name, found in findings.items()
        ],
        "failures": preflight.failures,
    }
