"""`stou judge`: grades stored answers, without the suite or the model under test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stou.calls.caller import Caller
from stou.calls.roles import Roles, open_judge
from stou.calls.session import Session
from stou.errors import StouError
from stou.options import CheckedOptions
from stou.protocol.pack import JUDGE_PROMPTS, Pack, load_pack
from stou.protocol.rules import Basis, Outcome
from stou.results.summary import Summary, write_summary
from stou.running.execute import Execution
from stou.running.judge_check import expect_checks
from stou.running.options import JudgeOptions
from stou.running.progress import RunProgress
from stou.running.prompts import keep_prompts
from stou.running.revisions import adopt, working_on
from stou.store.records import Item, Setup
from stou.store.store import Place, Store
from stou.terminal import Listener


def regrade(
    options: JudgeOptions, listener: Listener, session: Session | None = None
) -> Summary | dict[str, Any]:
    with Store(options.run, "dry_run" if options.dry_run else "write") as store:
        source = store.revision(options.revision)
        setup, items = source.setup, store.items(source)
        pack = load_pack(options.prompts) if options.prompts else Pack(setup.judge_prompts)
        caller = Caller(Roles(open_judge(options, pack)), options, listener, session=session)
        caller.verify()
        caller.use(store, same_model=options.same_model)
        if options.prompts and not options.fill:
            pack = keep_prompts(caller, pack, setup)
            kept = (name for name in setup.custom_prompts if name not in JUDGE_PROMPTS)
            custom = (*kept, *pack.custom(JUDGE_PROMPTS))
            setup = replace(setup, judge_prompts=pack.subset(JUDGE_PROMPTS), custom_prompts=custom)
        elif options.prompts:
            raise StouError("--fill keeps the run's prompts, so that its grades stay alike.")
        if not options.fill:
            setup = replace(setup, judge=caller.judge.info)
        # Only the revision that made a call recorded why it has no answer, so that is copied.
        answered = store.statuses()
        unanswered = {
            (position, task): outcome
            for (position, task), outcome in store.outcomes(source).items()
            if items[position].keys[task] not in answered
        }
        return grade_stored(caller, setup, items, unanswered, options, fill=options.fill)


def grade_stored(
    caller: Caller,
    setup: Setup,
    items: Sequence[Item],
    unanswered: Mapping[Place, Outcome],
    options: CheckedOptions,
    *,
    fill: bool = True,
) -> Summary | dict[str, Any]:
    """The calls with no stored answer get their outcomes from `unanswered`. Without `fill`, the
    grades that another judge filled in go back to the revision's own."""
    store, listener = caller.store, Listener() if options.dry_run else caller.listener
    revision, before = adopt(store, setup, items, listener)
    progress = RunProgress(caller, revision, listener)
    progress.outcomes |= unanswered
    if not fill:
        progress.reopen(lambda outcome: outcome.judge not in (None, setup.judge.name))
    checked = not (options.skip_check or options.dry_run)
    execution = Execution(caller, progress, None, check_judge=checked)
    if options.dry_run:
        execution.run()
        if not options.skip_check:
            expect_checks(caller, in_a_run=True)
        return caller.planned()
    with working_on(store, revision, before):
        execution.run()
        execution.tell_failures()
        bases = {outcome.basis for outcome in progress.outcomes.values()}
        if Basis.JUDGE_FAILED in bases and Basis.JUDGED not in bases and not caller.calls:
            who = " and ".join(map(caller.who, caller.roles.judges))
            raise StouError(f"Every call to {who} failed. Check its name and URL.")
    return write_summary(store, revision)
