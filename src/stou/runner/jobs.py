"""The two jobs from start to end: run a model, and grade stored replies again."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from stou.errors import StouError, bullets
from stou.listener import Listener
from stou.models.endpoint import is_local
from stou.models.interface import Model
from stou.protocol.pack import JUDGE_PROMPTS, Pack, load_pack
from stou.protocol.rules import Basis, Outcome
from stou.release.reader import read_release
from stou.release.selection import select
from stou.release.source import locate_release
from stou.runner.asking import DueCalls, calls_of
from stou.runner.blocking import block_on
from stou.runner.board import Board
from stou.runner.changes import describe_changes, refuse_changed_subject
from stou.runner.engine import Asking, Engine
from stou.runner.line import Halt, OutageError
from stou.runner.options import CallOptions, JudgeOptions, RunOptions
from stou.runner.parties import Parties, open_judge, open_parties
from stou.runner.plan import Asker, Planner, subject_of
from stou.runner.rehearsal import rehearse
from stou.runner.streaks import StreakGuard
from stou.scores.summary import Summary, write_summary
from stou.store.records import Item, Revision, Setup
from stou.store.revisions import Place
from stou.store.store import Store
from stou.taxonomy import Status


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
            parties.lines(store, options, Halt(), listener)  # refuses a changed endpoint
            _warn_about_licences(asking, options.ray, listener)
            return rehearse(store, Board(store, revision, listener), judge, asking, budget)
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
    parties: Parties,
    options: RunOptions,
    listener: Listener,
) -> None:
    asking = _asking(store, revision, asker, options)
    board = Board(store, revision, listener)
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
        parties = Parties(judge := open_judge(options, pack))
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
    parties: Parties,
    options: CallOptions,
    listener: Listener,
) -> Summary:
    """Grades the answers that are stored; the other calls get their outcomes from `unanswered`."""
    revision, before = _adopt(store, setup, items, listener)
    with _working_on(store, revision, before):
        board = Board(store, revision, listener)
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
    engine: Engine, board: Board, parties: Parties, due: list[Model], listener: Listener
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
