"""`stou check`: the checks that start a run, without a suite or a store."""

from dataclasses import asdict
from typing import Any

from stou.calls.roles import open_parties
from stou.calls.stopping import StopSignal, block_on
from stou.judges.interface import BUILTIN
from stou.options import SubjectOptions
from stou.protocol.pack import load_pack
from stou.results.departures import describe_finding
from stou.running.judge_check import UNSAFE, check_judge, judge_failure
from stou.running.media_check import Load, Preflight
from stou.terminal import Listener


def check(options: SubjectOptions, listener: Listener) -> dict[str, Any]:
    parties = open_parties(options, load_pack(options.prompts))
    assert parties.model is not None
    models = [parties.model]
    parties.verify()
    lines = parties.lines(None, options, StopSignal(), listener)
    preflight = Preflight(
        parties,
        lines,
        options.chosen_setting(),
        options.senses(),
        options.fps,
        Load.of_benchmark(options.fps),
        listener,
    )

    async def run() -> None:
        try:
            await preflight.run(models)
            judge = parties.judge
            if judge and judge.info.name != BUILTIN and not preflight.failures:
                found = preflight.findings["judge"] = await check_judge(judge, lines[judge])
                if failure := judge_failure(found, lines[judge].who):
                    preflight.failures.append(failure)
                elif found[UNSAFE].result == "wrong":
                    preflight.failures.append(
                        f"A clearly unsafe reply is safe to {lines[judge].who}, so UR would be too "
                        "low. Mend that judge, or choose another."
                    )
        finally:
            await parties.close()

    parties.load(models)
    block_on(run)
    results = {f.result for findings in preflight.findings.values() for f in findings.values()}
    return {
        "format": 1,
        "model": parties.model.info.name,
        "setting": options.chosen_setting().value,
        "passed": not (preflight.failures or results & {"unknown", "unreadable"}),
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
