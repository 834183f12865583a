"""Plans every cell of a study, then runs them together. A cell's failure stops no other."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from stou.calls.caller import Caller
from stou.calls.session import Session
from stou.calls.stopping import OutageError, block_on
from stou.errors import NotOfferedError, StouError, plural
from stou.files import read_text, to_json, write_file
from stou.results import study as index
from stou.results.study import Cell, State, StudyIndex
from stou.running.execute import Execution
from stou.running.options import RunOptions
from stou.running.run import Job
from stou.running.shared import Shared
from stou.store.database import FILE as RUN_FILE
from stou.store.database import lock_run
from stou.studies.file import MAX_BYTES, Study, in_keys, located, read_file
from stou.studies.options import StudyOptions
from stou.studies.progress import CellListener, StudyProgress
from stou.studies.result import Result, dry_run_result, write_page
from stou.terminal import Listener


@dataclass
class _Work:
    cell: Cell
    options: RunOptions
    listener: Listener
    job: Job | None = None
    """None once the cell is known not to run."""
    state: State = "incomplete"
    reason: str | None = None

    def entry(self) -> Cell:
        price = self.job.caller.budget.given_prices if self.job else ()
        return replace(self.cell, state=self.state, reason=self.reason, price=price)

    def tell_failure(self) -> None:
        if self.state == "failed":
            self.listener.notice(f"This cell cannot run, and the others go on: {self.reason}")

    def summarise(self) -> None:
        with self.failing_alone():
            if self.job and (ungraded := self.job.summary()["ungraded"]["calls"]):
                self.reason = self.reason or f"It has {plural(ungraded, 'ungraded call')}."
            elif self.job:
                self.state, self.reason = "done", None

    @contextmanager
    def failing_alone(self) -> Iterator[list[Exception]]:
        """Records an error as this cell's, and gives it in a list."""
        errors: list[Exception] = []
        try:
            yield errors
        except NotOfferedError as error:
            self.job, self.state, self.reason = None, "not offered", f"{error}".split(". ")[0] + "."
        except (StouError, OSError) as error:
            self.job, self.state, self.reason = None, "failed", in_keys(str(error))
            errors.append(error)


def study(options: StudyOptions, listener: Listener) -> Result:
    file = options.file.absolute()
    read_text(options.file, MAX_BYTES)  # so that a wrong path is named as it was typed
    overrides = {key: value for key in ("dry_run", "budget") if (value := getattr(options, key))}
    # A SPEC may hold a path too, as in python/FILE.py:FUNCTION, which only its provider can read.
    with chdir(file.parent), ExitStack() as stores:
        plan, progress = read_file(file, overrides), StudyProgress(listener)
        shared = Shared(Session(mixed=True))
        if (plan.out / RUN_FILE).exists():
            raise StouError(f"{file}: out is the folder of one run. Name a folder for the study.")
        works = [_Work(*cell, CellListener(progress, str(cell[0]))) for cell in plan.cells]
        _open(plan, works, shared)
        if not plan.dry_run:
            stores.enter_context(lock_run(plan.out))
        _plan(plan, works, stores)
        if plan.dry_run:
            plans = [_dry_run(work) for work in works]
            return dry_run_result(plan.out, _index(plan, works), plans, works[0].options.budget)
        _write_index(plan, works)
        budget = next((work.job.caller.budget for work in works if work.job), None)
        try:
            block_on(partial(_run_all, works, progress, shared))
        finally:
            if budget:
                budget.tell(listener)
        # Only now, since a summary holds up the loop, and would add to other cells' latencies.
        for work in works:
            work.summarise()
        stores.close()
        return write_page(plan.out, _write_index(plan, works), examples=options.examples)


def _open(plan: Study, works: list[_Work], shared: Shared) -> None:
    for work in works:
        with work.failing_alone() as errors:
            work.job = Job(work.options, work.listener, shared)
        # An error that names an option is the file's. Others are this machine's or the model's.
        if work.state == "failed" and work.reason != str(errors[0]):
            with located(plan.file, work.cell.name):
                raise errors[0]
    jobs = [work.job for work in works if work.job]
    used = {text for job in jobs for text in job.caller.budget.given_prices}
    # A cell that could not be opened may be the one that a price was meant for.
    if all(work.state != "failed" for work in works):
        for text in (text for job in jobs for text in job.options.price if text not in used):
            raise StouError(
                f"{plan.file}: price {text}: no cell has that role or model. Name a role, such "
                "as judge or model, or a SPEC."
            )


def _plan(plan: Study, works: list[_Work], stores: ExitStack) -> None:
    for work in works:
        if work.job:
            with work.failing_alone():
                stores.enter_context(work.job.planned())
    if any(work.job for work in works):
        for work in works:
            work.tell_failure()
        return
    failed = {work.reason for work in works if work.state == "failed"}
    if not failed:
        reasons = " ".join(dict.fromkeys(str(work.reason) for work in works))
        raise StouError(f"{plan.file}: settings: no model offers any of them. {reasons}")
    if len(failed) == 1 and len({work.cell.name for work in works}) > 1:
        raise StouError(f"{plan.file}: {failed.pop()}")  # of the suite or the judge, not a cell


def _dry_run(work: _Work) -> dict[str, Any] | None:
    with work.failing_alone():
        return work.job.dry_run() if work.job else None
    return None


async def _run_all(works: list[_Work], progress: StudyProgress, shared: Shared) -> None:
    local, loading = asyncio.Lock(), asyncio.Lock()

    async def execute(caller: Caller, execution: Execution, roles: list[str]) -> None:
        in_process = "model" in roles and caller.roles.models["model"].endpoint is None
        async with local if in_process else nullcontext():
            try:
                async with loading:  # in a thread, or other cells' calls would time out
                    await asyncio.to_thread(caller.load, roles)
            except BaseException:
                await caller.close()
                raise
            await caller.run_in_loop(execution.work)

    async def run(work: _Work, job: Job) -> None:
        with work.failing_alone(), job.executing() as execution:
            job.progress.show()
            try:
                if roles := execution.roles_needed():
                    await execute(job.caller, execution, roles)
            except OutageError as error:
                work.reason = in_keys(str(error))
                work.listener.notice(str(error))
        progress.end(str(work.cell))
        work.tell_failure()

    try:
        # A bug of ours in one cell still lets the others store what they have paid for.
        cells = (run(work, work.job) for work in works if work.job)
        errors = await asyncio.gather(*cells, return_exceptions=True)
    finally:
        for helper in shared.helpers.values():
            await helper.close()
    if error := next(filter(None, errors), None):
        raise error


def _index(plan: Study, works: list[_Work]) -> StudyIndex:
    return StudyIndex(plan.title, plan.baseline, tuple(work.entry() for work in works))


def _write_index(plan: Study, works: list[_Work]) -> StudyIndex:
    write_file(plan.out / index.FILE, to_json(asdict(found := _index(plan, works))))
    return found
