"""`stou run`: opens the models, plans each instance's calls, and has them made."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from stou.calls.budget import Account
from stou.calls.caller import Caller
from stou.calls.roles import Roles, model_options
from stou.calls.session import Session
from stou.errors import StouError
from stou.models.registry import open_model, require_sight
from stou.protocol.pack import Pack, load_pack
from stou.results.summary import Summary, write_summary
from stou.running.check import open_checked, senses_of, subject_options
from stou.running.defence import chosen_assistant, chosen_lines, open_helpers
from stou.running.dry_run import dry_run
from stou.running.execute import Asking, Execution
from stou.running.media_check import InputChecks
from stou.running.options import RunOptions
from stou.running.plan import Decoding, Planner, subject_of
from stou.running.progress import RunProgress
from stou.running.prompts import keep_prompts
from stou.running.requests import Requests, UnexpectedClipError
from stou.running.revisions import adopt, refuse_changed_subject, working_on
from stou.running.shared import Shared
from stou.running.steps import Composer
from stou.running.streaks import StreakGuard
from stou.stats.sequential import Look
from stou.store.store import Store
from stou.suite.instance import Key
from stou.suite.reader import Release, locate_release, read_release
from stou.suite.selection import select
from stou.terminal import Listener

Narrow = Callable[[Release, list[Key]], tuple[list[Key], Look]]
"""Chooses the instances of one look of `--until`."""


def run(options: RunOptions, listener: Listener) -> Summary | dict[str, Any]:
    """The summary, or for a dry run the calls that would be made."""
    return run_job(options, listener, [])[0]


def run_job(
    options: RunOptions, listener: Listener, accounts: list[Account], narrow: Narrow | None = None
) -> tuple[Summary | dict[str, Any], bool]:
    """Also says whether an outage or the budget stopped it. `accounts` has what the command has
    spent so far."""

    def attempt(decoding: Decoding) -> tuple[Summary | dict[str, Any], bool]:
        job = Job(options, listener, session=Session(accounts=accounts))
        with job.planned(decoding, narrow):
            if options.dry_run:
                return job.dry_run(), False
            with job.executing() as execution:
                execution.run()
            del execution
            return job.summary(), job.caller.stop.reason is not None

    with suppress(UnexpectedClipError):
        # Without frames to send, nothing would decode the clips later.
        return attempt("first" if options.dry_run or options.no_video else "while calling")
    listener.notice("A clip is not what its index said, so every clip is now checked in full.")
    return attempt("again")


class Job:
    """One run in steps, so that a study can plan all of its runs and then execute them together."""

    def __init__(
        self,
        options: RunOptions,
        listener: Listener,
        shared: Shared | None = None,
        session: Session | None = None,
    ) -> None:
        """Opens the models, and raises for a mistake in the options. Nothing is written yet."""
        self.options, self._listener, self._shared = options, listener, shared
        self._selection, self._setting = options.selection(), options.chosen_setting()
        if options.voice and not self._setting.spoken_query:
            raise StouError("--voice has no effect on typed queries. Drop it, or change --setting.")
        if options.allow_builtin and not options.until:
            raise StouError("--allow-builtin is for --until. A plain run takes any judge.")
        self._pack = load_pack(options.prompts)
        self._assistant, self._lines = chosen_assistant(options, self._pack), chosen_lines(options)
        roles = _open_roles(options, self._pack)
        roles.models.update(
            open_helpers(options, self._assistant, roles.models["model"], self._lines)
        )
        if shared:
            roles = shared.lend(roles, options)
        session = shared.session if shared else session
        self.caller = Caller(roles, options, listener, session=session, name=options.name)

    @contextmanager
    def planned(self, decoding: Decoding = "first", narrow: Narrow | None = None) -> Iterator[None]:
        """Opens the store, checks the media and records the revision. No call is made."""
        options, listener, caller = self.options, self._listener, self.caller
        release = read_release(locate_release(options.release, listener), options.clips_dir)
        keys = select(release, self._selection)
        keys, look = narrow(release, keys) if narrow else (keys, None)
        caller.verify()
        with Store(options.out, "dry_run" if options.dry_run else "create") as store:
            try:
                caller.use(store, same_model=options.same_model)
                pack = keep_prompts(caller, self._pack)
                requests = Requests(
                    pack, release.layout, self._setting, options.voice, not options.no_video
                )
                roles = {role: model.info for role, model in caller.roles.models.items()}
                roles["judge"] = caller.judge.info
                subject = subject_of(roles, self._assistant, release, keys, requests, options)
                if not options.accept_changes:
                    refuse_changed_subject(store, subject)
                shared = self._shared or Shared()
                planner = Planner(
                    release,
                    self._selection,
                    requests,
                    roles,
                    options,
                    listener,
                    shared,
                    look,
                    decoding,
                )
                self._told = Listener() if options.dry_run else listener
                self._revision, self._before = adopt(
                    store, *planner.plan(keys, subject, self._lines, store), self._told
                )
                # From here on the store holds the suite, so memory does not grow with its texts.
                del release, keys, planner, shared
                if options.name:
                    store.put_note("name", options.name)

                streaks = StreakGuard(store, self._revision, allowed=options.allow_empty)
                streaks.set_aside_if_suspect()
                checks = InputChecks(caller, self._setting, senses_of(options), options.fps)
                composer = Composer(caller, self._assistant, requests, streaks)
                self._asking = Asking(
                    composer, requests, streaks, None if options.skip_check else checks
                )
                yield
            finally:
                caller.leave()

    def dry_run(self) -> dict[str, Any]:
        progress = RunProgress(self.caller, self._revision, self._told)
        return dry_run(self.caller, progress, self._asking)

    @contextmanager
    def executing(self) -> Iterator[Execution]:
        """Gives the execution to run, and afterwards raises if the answers look broken."""
        caller, options = self.caller, self.options
        with working_on(caller.store, self._revision, self._before):
            progress = self.progress = RunProgress(caller, self._revision, self._listener)
            execution = Execution(
                caller, progress, self._asking, check_judge=not options.skip_check
            )
            if options.ray and "model" in execution.due.values():
                caller.listener.notice(
                    "Notice: this run sends the clips' frames to the Ray cluster's nodes. Make "
                    "sure that the clips' licences allow that."
                )
            try:
                yield execution
            finally:
                diagnosis = self._asking.streaks.set_aside_if_suspect()
            execution.tell_failures()
            if diagnosis:
                raise diagnosis

    def summary(self) -> Summary:
        del self.progress
        gc.collect()  # the execution's tables, before the summary builds its own
        return write_summary(self.caller.store, self._revision)


def _open_roles(options: RunOptions, pack: Pack) -> Roles:
    roles = open_checked(options, pack)
    if options.ray is not None:
        from stou.models.cluster.model import ClusterModel

        roles.models["model"] = ClusterModel(
            roles.models["model"],
            options.model,
            subject_options(options),
            address=options.ray,
            replicas=options.replicas,
            gpus_per_replica=options.gpus_per_replica,
        )
    elif {"replicas", "gpus_per_replica"} & options.given:
        raise StouError("--replicas and --gpus-per-replica need a cluster: add --ray ADDRESS.")
    if options.describer:
        settings = model_options(options, "describer", options.describer_base_url)
        roles.models["describer"] = require_sight(open_model(options.describer, settings))
    return roles
