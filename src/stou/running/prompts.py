"""Keeps a stored run on the built-in judge prompts that it began with."""

from dataclasses import replace

from stou.calls.caller import Caller
from stou.judges.prompted import ModelJudge
from stou.protocol.pack import JUDGE_PROMPTS, Pack
from stou.store.records import Setup


def keep_prompts(caller: Caller, pack: Pack, setup: Setup | None = None) -> Pack:
    """The pack with the store's own built-in prompts wherever `pack` names none, which the judge
    then uses too. Under a newer prompt, each verdict would be paid for again.

    Those of `setup`, or else of the latest revision, go before those of older revisions.
    """
    setups = [revision.setup for revision in reversed(caller.store.revisions())]
    earlier = {
        name: text
        for one in (*setups, setup)
        if one
        for name, text in one.judge_prompts.items()
        if name not in one.custom_prompts
    }
    kept = Pack(pack.given, earlier=earlier)
    changed = [name for name in JUDGE_PROMPTS if kept.texts[name] != pack.texts[name]]
    caller.roles = replace(caller.roles, judge=caller.judge.with_prompts(kept))
    if changed and any(isinstance(judge, ModelJudge) for judge in caller.roles.judges.values()):
        caller.listener.notice(
            f"{caller.store.folder} keeps the earlier built-in {' and '.join(changed)}. With "
            "--prompts builtin it takes today's, and those answers are graded again."
        )
    return kept
