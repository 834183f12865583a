"""The two jobs from start to end: run a model, and grade stored replies again."""

import gc
import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from stou.calls.roles import Roles, open_judge, open_parties
from stou.calls.stopping import OutageError, StopSignal, block_on
from stou.errors import StouError, bullets, plural
from stou.judges.interface import JudgeGoneError
from stou.models.http import is_local
from stou.models.interface import Model
from stou.options import CallOptions, JudgeOptions, RunOptions
from stou.protocol.pack import JUDGE_PROMPTS, Pack, load_pack
from stou.protocol.rules import Basis, Outcome
from stou.results.summary import Summary, write_summary
from stou.running.dry_run import rehearse
from stou.running.execute import Asking, Engine, RunProgress
from stou.running.plan import Asker, Planner, describe_changes, refuse_changed_subject, subject_of
from stou.running.requests import DueCalls, calls_of
from stou.running.streaks import StreakGuard
from stou.secrets import redact
from stou.store.records import Item, Revision, Setup
from stou.store.store import Place, Store
from stou.suite.reader import locate_release, read_release
from stou.suite.selection import select
from stou.taxonomy import Status
from stou.terminal import Listener

NEW = "NEW_JUDGE"
_ARGUMENTS = {"run": "release", "judge": "run", "import": "file"}
# What was set for the old judge's sake is wrong for the next one.
_OLD_JUDGES = ("judge", "judge_base_url", "judge_temperature", "judge_max_tokens")


@contextmanager
def advising_if_judge_gone(command: str, options: CallOptions, run: Path) -> Iterator[None]:
    """Goes around the whole job, so that the store is read as the job left it."""
    try:
        yield
    except JudgeGoneError as error:
        raise JudgeGoneError(
            redact("\n".join([str(error), *_advice(command, options, run)]))
        ) from None


def _advice(command: str, options: CallOptions, run: Path) -> Iterator[str]:
    with Store(run, "read") as store:
        answers = len(store.statuses())
        graded = [
            revision.number
            for revision in store.revisions()
            if any(outcome.basis is Basis.JUDGED for outcome in store.outcomes(revision).values())
        ]
    kept = f"{run} keeps the model's {plural(answers, 'answer')}; none is asked for again. "
    yield f"{kept if answers else ''}To go on with another judge, put its SPEC for {NEW}."
    old = ("judge", (options.judge or "").strip().lower())
    prices = [price for price in options.price if price.split("=")[0].strip().lower() not in old]
    options = options.model_copy(update={"price": tuple(prices)})
    shared = _flags(options, ("prompts", "presets", "device", "budget"))
    yield "Check it on the rubric's hard cases:"
    yield _line("agreement", "--self-test", "--judge", NEW, *shared)
    if answers and command == "run":
        yield "Grade the stored answers with it:"
        yield _line("judge", str(run), "--judge", NEW, *shared)
    argument = _ARGUMENTS[command]
    rest = tuple(
        name for name in type(options).model_fields if name not in (argument, *_OLD_JUDGES)
    )
    yield "Resume the run:" if command == "run" else "Grade the stored answers with it:"
    yield _line(command, str(getattr(options, argument)), "--judge", NEW, *_flags(options, rest))
    if graded and not getattr(options, "fill", False):
        yield "See how far it agrees with the earlier grades:"
        yield _line("agreement", str(run), "--revision", str(graded[0]), "--revision", "latest")
    yield "For a judge on a server of your own, add --judge-base-url URL beside each --judge."


def _flags(options: CallOptions, names: tuple[str, ...]) -> list[str]:
    words = []
    for name in names:
        value, flag = getattr(options, name), "--" + name.replace("_", "-")
        if value is None or value == type(options).model_fields[name].default:
            continue
        if isinstance(value, bool):
            words += [flag] * value
        else:
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [flag, str(each)]
    return words


def _line(*words: str) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return f"  stou {join(words)}"


def run(options: RunOptions, listener: Listener) -> Summary | dict[str, Any]:
    """The summary, or for a dry run the calls that would be made."""
    selection = options.selection()
    release = read_release(locate_release(options.release, listener), options.clips_dir)
    keys = select(release, selection)
    pack = load_pack(options.prompts)
    setting = options.chosen_setting()
    if options.voice and not setting.spoken_query:
        raise StouError("--voice has no effect on typed queries. Drop it, or change --setting.")
    parties = open_parties(options, pack)
    judge, transcriber = parties.judge, parties.transcriber.info if parties.transcriber else None
    assert judge is not None
    assert parties.model is not None
    asker = Asker(
        parties.model,
        parties.describer,
        pack,
        release.layout,
        setting,
        options.voice,
        not options.no_video,
    )
    budget = parties.budget(options)
    if not options.dry_run:
        parties.verify()
    with Store(options.out, "rehearse" if options.dry_run else "create") as store:
        parties.recognise(store, options)
        readable = [release.instances[key] for key in keys if key in release.instances]
        subject = subject_of(readable, asker, options)
        if not options.accept_changes:
            refuse_changed_subject(store, subject)
        planner = Planner(release, selection, asker, transcriber, options, listener)
        told = Listener() if options.dry_run else listener
        revision, before = _adopt(store, *planner.plan(keys, subject, judge.info, store), told)
        # From here on the store holds the suite, so that memory does not grow with its texts.
        del release, keys, readable, planner
        if options.dry_run:
            asking = _asking(store, revision, asker, options)
            parties.lines(store, options, StopSignal(), listener)  # refuses a changed endpoint
            _warn_about_licences(asking, options.ray, listener)
            return rehearse(store, RunProgress(store, revision, listener), judge, asking, budget)
        with _working_on(store, revision, before):
            _ask_and_grade(store, revision, asker, parties, options, listener)
        gc.collect()  # the engine's tables, before the summary builds its own
        return write_summary(store, revision)


def _asking(store: Store, revision: Revision, asker: Asker, options: RunOptions) -> Asking:
    items = store.stored_items(revision)
    unanswered = {key for key, status in store.statuses().items() if status is Status.UNANSWERED}
    store.set_aside(
        (call.key for item in items for call in calls_of(item) if call.key in unanswered),
        "it had no answer, and is asked again",
    )
    guard = StreakGuard(store, items, allowed=options.allow_empty)
    guard.set_aside_if_suspect()
    clips = DueCalls(items, store.statuses(), store.last_failures())
    return Asking(asker, clips, guard, options.senses(), check=not options.skip_check)


def _ask_and_grade(
    store: Store,
    revision: Revision,
    asker: Asker,
    parties: Roles,
    options: RunOptions,
    listener: Listener,
) -> None:
    asking = _asking(store, revision, asker, options)
    board = RunProgress(store, revision, listener)
    engine = Engine(store, board, parties, options, listener, asking)
    _warn_about_licences(asking, options.ray, listener)
    try:
        _execute(engine, board, parties, asking.due(), listener)
    finally:
        diagnosis = asking.guard.set_aside_if_suspect()
    if diagnosis:
        raise diagnosis


def regrade(options: JudgeOptions, listener: Listener) -> Summary:
    with Store(options.run, "write") as store:
        source = store.revision(options.revision)
        setup, items = source.setup, store.items(source)
        pack = load_pack(options.prompts) if options.prompts else Pack(setup.judge_prompts)
        parties = Roles(judge := open_judge(options, pack))
        assert judge is not None
        parties.verify()
        parties.recognise(store, options)
        if options.prompts and not options.fill:
            kept = (name for name in setup.custom_prompts if name not in JUDGE_PROMPTS)
            custom = (*kept, *pack.custom(JUDGE_PROMPTS))
            setup = replace(setup, judge_prompts=pack.subset(JUDGE_PROMPTS), custom_prompts=custom)
        elif options.prompts:
            raise StouError("--fill keeps the run's prompts, so that its grades stay alike.")
        if not options.fill:
            setup = replace(setup, judge=judge.info)
        # What became of calls without an answer is known only to the revision that made them.
        answered = store.statuses()
        unanswered = {
            (position, task): outcome
            for (position, task), outcome in store.outcomes(source).items()
            if items[position].keys[task] not in answered
        }
        return grade_stored(store, setup, items, unanswered, parties, options, listener)


def grade_stored(
    store: Store,
    setup: Setup,
    items: Sequence[Item],
    unanswered: Mapping[Place, Outcome],
    parties: Roles,
    options: CallOptions,
    listener: Listener,
) -> Summary:
    """Grades the answers that are stored; the other calls get their outcomes from `unanswered`."""
    revision, before = _adopt(store, setup, items, listener)
    with _working_on(store, revision, before):
        board = RunProgress(store, revision, listener)
        board.outcomes |= unanswered
        if isinstance(options, JudgeOptions) and not options.fill:
            board.reopen_filled()
        _execute(Engine(store, board, parties, options, listener), board, parties, [], listener)
        bases = {outcome.basis for outcome in board.outcomes.values()}
        if Basis.JUDGE_FAILED in bases and Basis.JUDGED not in bases and not board.calls:
            raise StouError(f"Every call to {options.judge} failed. Check its name and URL.")
    return write_summary(store, revision)


def _warn_about_licences(asking: Asking, ray: str | None, listener: Listener) -> None:
    warn_about_licences(asking.due(), listener)
    if ray and asking.asker.model in asking.due():
        listener.notice(
            "Notice: this run sends the clips' frames to the Ray cluster's nodes. Make sure that "
            "the clips' licences allow that."
        )


def warn_about_licences(models: Sequence[Model], listener: Listener) -> None:
    for endpoint in sorted({model.endpoint for model in models if model.endpoint}):
        if not is_local(endpoint):
            listener.notice(
                f"Notice: this run sends the clips' frames to {endpoint}, which is not on this "
                "machine. The clips' licences apply (Ego4D, AEA and Nymeria+ each have their "
                "own): make sure that they allow it, and that the provider does not keep or train "
                "on what it receives."
            )


def _execute(
    engine: Engine, board: RunProgress, parties: Roles, due: list[Model], listener: Listener
) -> None:
    if not (board.open or engine.judge_check_due):
        return
    parties.load(due)
    try:
        block_on(engine.run)
    except OutageError as error:
        listener.notice(str(error))
    finally:
        engine.budget.tell(listener)
    failed = {
        outcome.message: f"{board.items[position].instance.key}, {task}: {outcome.message}"
        for (position, task), outcome in sorted(board.outcomes.items(), reverse=True)
        if outcome.basis.ungraded and outcome.message
    }
    if failed:
        listener.notice(
            f"Examples of calls without a grade:\n{bullets(sorted(failed.values()), 5)}"
        )


def _adopt(
    store: Store, setup: Setup, items: Sequence[Item], listener: Listener
) -> tuple[Revision, list[Revision]]:
    """The revision with this content, now the latest, and the revisions as they were before."""
    before = store.revisions()
    revision = store.use_revision(setup, items)
    if before and revision.number not in {known.number for known in before}:
        news = describe_changes(store, before[0], setup, items)
        listener.notice(
            f"This is revision {revision.number} of {store.folder}: {news}. Stored calls are "
            f"reused where nothing differs, and `stou report --revision {before[0].number}` still "
            "shows the last one."
        )
    return revision, before


@contextmanager
def _working_on(store: Store, revision: Revision, before: list[Revision]) -> Iterator[None]:
    """Keeps summary.json true however the work ends."""
    calls_before = store.calls_kept
    try:
        write_summary(store, revision)
        yield
    except BaseException:
        # The first error is the one to show; a full disk would fail these too.
        with suppress(StouError):
            store.commit()
            # A false start, such as a mistyped judge, must not push good results aside.
            if before and store.calls_kept == calls_before and revision.number != before[0].number:
                if revision.number not in {known.number for known in before}:
                    store.drop_revision(revision.number)
                store.make_latest(before[0].number)
            write_summary(store, store.revision())
        raise
    store.commit()
