"""Has a judge grade cases that belong to no run, and keeps the verdicts that were paid for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from stou.agreement.options import TrialOptions
from stou.calls.caller import Caller, Failure
from stou.calls.roles import Roles, open_judge
from stou.errors import bullets, plural
from stou.files import cache_folder, digest
from stou.judges.verdicts import Verdict
from stou.protocol.pack import JUDGE_PROMPTS, load_pack
from stou.protocol.rules import Basis, Case
from stou.store.store import Store
from stou.terminal import Listener

__all__ = ["TrialOptions", "try_judge"]


@dataclass(frozen=True)
class Trial:
    results: list[Verdict | Failure]
    """In the order of the cases."""
    facts: dict[str, Any]
    """What every report of them says about the judge. A dry run adds its plan, as `dry_run`."""


def try_judge(
    cases: Sequence[tuple[Case, str]], options: TrialOptions, listener: Listener
) -> Trial:
    """Each case comes with its cluster: failures across several clusters stop the work."""
    pack = load_pack(options.prompts)
    caller = Caller(Roles(judge := open_judge(options, pack)), options, listener)
    caller.verify()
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
            found[key] = await caller.grade(*due[key])

        if due:
            # Cases that failed before go last, so that they cannot block a resume.
            failures = store.last_failures()
            ordered = sorted(due, key=lambda key: failures.get(key, 0))
            caller.run(partial(caller.each, "Graded", ordered, grade), load=["judge"])
        served = sorted({version for _, version in store.sources(judge.info, "judge") if version})

    results = [found.get(key, (Basis.NOT_RUN, "it was not asked")) for key in keys]
    failed = [result for result in results if not isinstance(result, Verdict)]
    if examples := sorted({message for basis, message in failed if basis is not Basis.NOT_RUN}):
        listener.notice(f"Examples of calls without a grade:\n{bullets(examples, 5)}")
    bases = [basis for basis, _ in failed]
    facts = {
        "judge": judge.info.name,
        "served": served,
        "custom_prompts": [] if judge.approximate else list(pack.custom(JUDGE_PROMPTS)),
        "approximate": judge.approximate,
        "complete": not failed,
        "ungraded": {basis.value: bases.count(basis) for basis in Basis if basis in bases},
        **({"dry_run": caller.planned()} if options.dry_run else {}),
    }
    return Trial(results, facts)
