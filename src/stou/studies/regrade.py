"""`stou judge` on several runs, one after another and under one budget."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stou.calls.budget import Account
from stou.calls.session import Session
from stou.overview.build import overview
from stou.overview.text import to_markdown, to_text
from stou.results.run import Run
from stou.running.options import JudgeOptions
from stou.running.regrade import regrade
from stou.store.store import Store
from stou.studies.result import Result
from stou.terminal import Listener


def regrade_all(folders: Sequence[Path], given: Mapping[str, Any], listener: Listener) -> Result:
    each = [
        JudgeOptions.parse({**given, "run": f}) for f in {f.resolve(): f for f in folders}.values()
    ]
    for options in each:  # so that a wrong path is named before any call
        Run.open(options.run, options.revision).close()
    accounts: list[Account] = []
    results: list[dict[str, Any]] = []
    with ExitStack() as opened:
        finished: list[Store] = []
        for options in each:
            if not options.dry_run:
                listener.notice(f"Grading {options.run}")
            session = Session(accounts=accounts, finished=finished)
            results.append(dict(regrade(options, listener, session)))
            if not options.dry_run:
                finished.append(opened.enter_context(Store(options.run, "write")))
    if each[0].dry_run:
        calls: Counter[str] = Counter()
        for plan in results:
            calls.update(plan["most_calls"])
        return Result(results[0] | {"most_calls": dict(calls)}, "", "")
    shown = overview([Run.load(options.run) for options in each])
    data = {"runs": results, "complete": all(summary["complete"] for summary in results)}
    return Result(data, to_text(shown), to_markdown(shown))
