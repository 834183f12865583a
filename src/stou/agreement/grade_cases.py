"""Has judges grade cases that belong to no run, and keeps the verdicts that were paid for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from stou.agreement.cost import Spent, cost_of
from stou.agreement.options import TrialOptions
from stou.calls.budget import Budget
from stou.calls.caller import Caller
from stou.calls.roles import Roles, judge_options
from stou.errors import bullets, plural
from stou.files import cache_folder, digest
from stou.judges.interface import TASKS, Judge
from stou.judges.panel import Failure, Panel, as_one, decide
from stou.judges.registry import find_judges
from stou.judges.verdicts import Verdict
from stou.protocol.pack import JUDGE_PROMPTS, load_pack
from stou.protocol.rules import Basis, Case
from stou.store.store import Store
from stou.terminal import Listener

__all__ = ["TrialOptions", "try_judges"]


@dataclass(frozen=True)
class Trial:
    results: list[Verdict | Failure]
    """In the order of the cases."""
    facts: dict[str, Any]
    """What every report of them says about the judge. A dry run adds its plan, as `dry_run`."""


@dataclass(frozen=True)
class _Alone:
    """The work of one judge, whichever panels it sits on."""

    results: list[Verdict | Failure]
    served: list[str]
    spent: Spent
    due: int


def try_judges(
    cases: Sequence[tuple[Case, str]], options: TrialOptions, listener: Listener
) -> list[Trial]:
    """Each case comes with its cluster: failures across several clusters stop a judge's work."""
    pack = load_pack(options.prompts)
    judges = find_judges([*dict.fromkeys(options.judge)], judge_options(options), pack)
    singles = {role: one for members in judges for role, one in members.items()}
    names = {role: one.info.name for role, one in singles.items()}
    free = [role for role, one in singles.items() if one.free]
    budget = Budget(options.budget, options.price, names, free)
    callers = {
        r: Caller(Roles(Panel({r: j})), options, listener, budget) for r, j in singles.items()
    }
    for caller in callers.values():
        caller.verify()
    done = {role: _try_alone(caller, role, cases, options) for role, caller in callers.items()}
    most_calls = {role: alone.due for role, alone in done.items()}
    plan = {"format": 1, "dry_run": True, "models": names, "most_calls": most_calls}

    def trial(members: dict[str, Judge]) -> Trial:
        judge, own = as_one(members), [done[role] for role in members]
        votes = zip(*(alone.results for alone in own), strict=True)
        results = [_decided(case, given) for (case, _), given in zip(cases, votes, strict=True)]
        bases = [result[0] for result in results if not isinstance(result, Verdict)]
        graded = {
            case for (case, _), r in zip(cases, results, strict=True) if isinstance(r, Verdict)
        }
        facts = {
            "judge": judge.info.name,
            "served": sorted({version for alone in own for version in alone.served}),
            "custom_prompts": [] if judge.approximate else list(pack.custom(JUDGE_PROMPTS)),
            "approximate": judge.approximate,
            "complete": not bases,
            "ungraded": {basis.value: bases.count(basis) for basis in Basis if basis in bases},
            "cost": cost_of([alone.spent for alone in own], len(graded), budget.prices),
            **({"dry_run": plan} if options.dry_run else {}),
        }
        return Trial(results, facts)

    return list(map(trial, judges))


def _decided(case: Case, given: Sequence[Verdict | Failure]) -> Verdict | Failure:
    votes = [one.score if isinstance(one, Verdict) else one for one in given]
    decided = decide(TASKS[type(case)], votes)
    return given[votes.index(decided)] if isinstance(decided, int) else decided


def _try_alone(
    caller: Caller, role: str, cases: Sequence[tuple[Case, str]], options: TrialOptions
) -> _Alone:
    judge, listener = caller.roles.judges[role], caller.listener
    # By endpoint too, since two servers often give different models one name.
    own = digest([judge.info.identity, judge.endpoint])[:16]
    folder = options.out or cache_folder() / "verdicts" / own
    kept = (options.out is not None or not judge.free) and not options.dry_run

    with Store(folder, "create" if kept else "dry_run") as store:
        caller.use(store, same_model=options.same_model)
        keys = [judge.key(case) for case, _ in cases]
        found: dict[str, Verdict | Failure] = {k: v for k in keys if (v := store.verdict(k))}
        if found:
            listener.notice(f"Reusing {plural(len(found), 'verdict')} from {folder}.")
        elif kept:
            listener.notice(f"Verdicts are kept in {folder}; the same command resumes.")
        due = {key: case for key, case in zip(keys, cases, strict=True) if key not in found}

        async def grade(key: str) -> None:
            found[key] = await caller.grade(*due[key], role=role)

        if due:
            # Cases that failed before go last, so that they cannot block a resume.
            failures = store.last_failures()
            ordered = sorted(due, key=lambda key: failures.get(key, 0))
            stage = "Graded" if role == "judge" else f"Graded by {judge.info.name}"
            caller.run(partial(caller.each, stage, ordered, grade), load=[role])
        served = sorted({version for _, version in store.sources(judge.info, role) if version})
        spent = Spent(role, judge.info.name, store.usage(keys))

    results = [found.get(key, (Basis.NOT_RUN, "it was not asked")) for key in keys]
    failed = [result for result in results if not isinstance(result, Verdict)]
    if examples := sorted({message for basis, message in failed if basis is not Basis.NOT_RUN}):
        listener.notice(f"Examples of calls without a grade:\n{bullets(examples, 5)}")
    return _Alone(results, served, spent, len(caller.due[role]))
