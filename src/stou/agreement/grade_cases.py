"""Tries a judge on cases that belong to no run, and keeps the verdicts that were paid for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stou.calls.roles import Roles, open_judge
from stou.calls.stopping import OutageError, StopSignal, block_on
from stou.errors import bullets, plural
from stou.files import cache_folder, digest
from stou.judges.interface import BUILTIN, JudgeGoneError
from stou.judges.verdicts import Verdict
from stou.models.interface import Usage
from stou.options import CallOptions, UserPath
from stou.protocol.pack import JUDGE_PROMPTS, load_pack
from stou.protocol.rules import Basis, Case
from stou.running.execute import Failure, Verdicts
from stou.store.store import Store
from stou.terminal import Listener


class TrialOptions(CallOptions):
    judge: str
    out: UserPath | None = None


@dataclass(frozen=True)
class Trial:
    results: list[Verdict | Failure]
    """In the order of the cases."""
    facts: dict[str, Any]
    """What every report of a trial says about it."""


def try_judge(
    cases: Sequence[tuple[Case, str]], options: TrialOptions, listener: Listener
) -> Trial:
    """Each case comes with its cluster: failures across several clusters stop the trial."""
    pack = load_pack(options.prompts)
    parties = Roles(judge := open_judge(options, pack))
    assert judge is not None
    parties.verify()
    builtin = judge.info.name == BUILTIN
    # By endpoint too, since two servers often give different models one name.
    own = digest([judge.info.identity, judge.endpoint])[:16]
    folder = options.out or cache_folder() / "verdicts" / own
    kept = not builtin or options.out is not None
    with Store(folder, "create" if kept else "rehearse") as store:
        parties.recognise(store, options)
        work = _Work(store, parties, options, listener)
        keys = [judge.key(case) for case, _ in cases]
        stored = {key: verdict for key in keys if (verdict := store.verdict(key))}
        work.results |= stored
        if stored:
            listener.notice(f"Reusing {plural(len(stored), 'verdict')} from {folder}.")
        elif kept:
            listener.notice(f"Verdicts are kept in {folder}; the same command resumes.")
        # Cases that failed before go last, so that they cannot block a resume.
        failures = store.last_failures()
        due = {key: case for key, case in zip(keys, cases, strict=True) if key not in stored}
        work.finish(sorted(due.items(), key=lambda entry: failures.get(entry[0], 0)))
        served = sorted({version for _, version in store.sources(judge.info, "judge") if version})
    results = [work.results.get(key, (Basis.NOT_RUN, "it was not asked")) for key in keys]
    failed = [result for result in results if not isinstance(result, Verdict)]
    if examples := sorted({message for basis, message in failed if basis is not Basis.NOT_RUN}):
        listener.notice(f"Examples of calls without a grade:\n{bullets(examples, 5)}")
    bases = [basis for basis, _ in failed]
    facts = {
        "judge": judge.info.name,
        "served": served,
        "custom_prompts": [] if builtin else list(pack.custom(JUDGE_PROMPTS)),
        "approximate": builtin,
        "complete": not failed,
        "ungraded": {basis.value: bases.count(basis) for basis in Basis if basis in bases},
    }
    return Trial(results, facts)


@dataclass
class _Work:
    store: Store
    parties: Roles
    options: TrialOptions
    listener: Listener
    results: dict[str, Verdict | Failure] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)

    def finish(self, due: Sequence[tuple[str, tuple[Case, str]]]) -> None:
        assert self.parties.judge is not None
        halt, total = StopSignal(), len(self.results) + len(due)
        budget = self.parties.budget(self.options)
        [line] = self.parties.lines(self.store, self.options, halt, self.listener, budget).values()
        if not due:  # only now, since making the line refuses a changed endpoint
            return
        verdicts = Verdicts(self.store, self.parties.judge, line, self._spent)

        async def grade(entry: tuple[str, tuple[Case, str]]) -> None:
            key, (case, cluster) = entry
            self.results[key] = await verdicts.get(key, case, cluster)
            self._show(total)

        async def run() -> None:
            try:
                await halt.each(due, grade, self.parties.concurrency(self.options))
            finally:
                await self.parties.close()

        self.parties.load([])
        self._show(total)
        block_on(run)
        budget.tell(self.listener)
        if isinstance(halt.reason, OutageError):
            self.listener.notice(str(halt.reason))
        elif isinstance(halt.reason, JudgeGoneError):
            raise JudgeGoneError(f"{halt.reason}\nIf it is retired, try another --judge.")
        elif halt.reason:
            raise halt.reason

    def _spent(self, usage: Usage) -> None:
        self.usage += usage

    def _show(self, total: int) -> None:
        tokens = f"tokens {self.usage.input_tokens:,} in, {self.usage.output_tokens:,} out"
        self.listener.progress("Graded", len(self.results), total, tokens)
