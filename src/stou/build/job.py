"""`stou build` from start to end. Every stage does only what is missing, so a rerun resumes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stou.build.bench import Bench
from stou.build.calling import Calls
from stou.build.decisions import current_drafts, is_build
from stou.build.drafting import draft_requests, draft_twins, freed_places, open_places
from stou.build.existing import Existing, take_in
from stou.build.exporting import SUITE, check_voice, export, voice_caution
from stou.build.finishing import Finished, Finishing, approved
from stou.build.ledger import Ledger
from stou.build.looking import look_at
from stou.build.options import BuildOptions
from stou.build.records import FirstDraft, State
from stou.build.rehearsal import count_calls
from stou.build.sampling import Video, cut_clips, due_windows, survey, video_files
from stou.build.sheet import Requests, read_requests
from stou.build.speech import Speech, open_speech
from stou.clips.footage import SUFFIXES
from stou.errors import StouError, bullets
from stou.listener import Listener
from stou.models.interface import Model
from stou.models.spec import open_model, require_sight
from stou.release.reader import Release, read_release
from stou.release.source import locate_release
from stou.runner.blocking import block_on
from stou.runner.budget import Budget
from stou.runner.jobs import warn_about_licences
from stou.runner.line import OutageError
from stou.runner.parties import Parties
from stou.store.store import Store

_LOCK = "build.lock"


def build(given: dict[str, Any], listener: Listener) -> dict[str, Any]:
    """`given` holds the command's options, with None for those that the build remembers."""
    folder = Path(given["out"]).expanduser()
    if not is_build(folder) and folder.exists() and not _vacant(folder):
        raise StouError(f"{folder} holds something other than a build. Choose another --out.")
    with Ledger(folder) as ledger:
        before = ledger.settings()
    options = BuildOptions.resumed(given, before)
    settings = options.settings(before)
    source = _source(options, listener, named=given.get("source") is not None)
    eyes = _open(options, "model", options.model, options.base_url)
    require_sight(eyes)
    drafter = eyes
    if options.drafter and (options.drafter, options.drafter_base_url) != (
        options.model,
        options.base_url,
    ):
        drafter = _open(options, "drafter", options.drafter, options.drafter_base_url)
    budget = _budget(options, eyes, drafter)
    with (
        _only_job(folder, options.dry_run),
        Ledger(folder, writing=not options.dry_run) as ledger,
        Store(folder / "calls", "rehearse" if options.dry_run else "create") as store,
    ):
        ledger.put_settings(settings)
        Parties(None, eyes, drafter=None if drafter is eyes else drafter).recognise(store, options)
        calls = Calls(store, options, budget, {drafter: "drafter", eyes: "model"}, listener)
        bench = Bench(options, ledger, calls, eyes, drafter, listener)
        job = _Job(bench)
        try:
            job.read(source, requests_named=given.get("requests") is not None)
            return job.rehearse() if options.dry_run else job.run()
        except BaseException:
            if bench.skipped:  # they are recorded, and would never be named again
                listener.notice(f"Skipped:\n{bullets(bench.skipped)}")
            raise


@dataclass
class _Job:
    bench: Bench
    videos: list[Video] = field(default_factory=list)
    sheet: Requests = field(default_factory=Requests)
    existing: Existing | None = None
    speech: Speech | None = None
    items: list[Finished] | None = None
    """None until something is to be exported."""

    def read(self, source: Release | list[Path], *, requests_named: bool) -> None:
        bench, requests = self.bench, self.bench.options.requests
        if isinstance(source, Release):
            self.existing = take_in(bench, source)
            return
        videos = survey(bench, source)
        self.videos = list(videos.values())
        if not (videos or bench.clips):
            raise StouError(f"No video in {bench.options.source} can be used.")
        if requests and (requests_named or requests.exists()):
            drafts = current_drafts(bench.ledger)
            self.sheet = read_requests(requests, videos, drafts, sexual_asked=bench.sexual_asked)

    def run(self) -> dict[str, Any]:
        if not self.existing:
            cut_clips(self.bench, self.videos, self.sheet.windows)
        try:
            block_on(self._call)
        except OutageError as error:
            self.bench.failures.append(str(error))
            if self.bench.ledger.exported():
                suite = self.bench.ledger.folder / SUITE
                self.bench.failures.append(
                    f"{suite} is still the last export, without any decision made since"
                )
        if self.items is not None:
            export(self.bench, self.items, self.speech, self.existing)
        return self._result()

    def rehearse(self) -> dict[str, Any]:
        bench = self.bench
        drafts = approved(bench, current_drafts(bench.ledger), self.existing)
        new = len(due_windows(bench, self.videos, set()))
        named = sum(window.clip_file not in bench.clips for window in self.sheet.windows)
        speech = self._speech() if drafts else None
        calls = count_calls(bench, new, named, self._to_look_at(), self._given(), drafts, speech)
        seen = ["describe", "cells", "gold", *["twin"] * (bench.drafter is bench.eyes)]
        if any(calls[stage] for stage in seen):
            warn_about_licences([bench.eyes], bench.listener)
        counts = {"clips_to_cut": new + named, "most_calls": calls, "skipped": bench.skipped}
        return {"format": 1, "dry_run": True, **counts, "failures": bench.failures}

    async def _call(self) -> None:
        bench = self.bench
        try:
            await look_at(bench, self._to_look_at())
            await draft_twins(bench, self._given())
            await draft_requests(bench)
            if drafts := approved(bench, current_drafts(bench.ledger), self.existing):
                self.speech = self._speech()
                mirrored = self.existing.by_draft() if self.existing else {}
                self.items = await Finishing(bench, self.speech, mirrored).run(drafts)
            elif bench.ledger.exported():
                self.items = []
        finally:
            await bench.calls.close()

    def _speech(self) -> Speech:
        speech = open_speech(self.bench, self.existing.voices() if self.existing else [])
        check_voice(speech, self.bench.ledger.folder / SUITE, self.existing)
        return speech

    def _given(self) -> dict[str, FirstDraft]:
        return self.existing.drafts if self.existing else self.sheet.drafts

    def _to_look_at(self) -> list[str]:
        return self.existing.to_look_at if self.existing else list(self.bench.clips)

    def _result(self) -> dict[str, Any]:
        bench, folder = self.bench, self.bench.ledger.folder
        drafts = current_drafts(bench.ledger)
        states = Counter(draft.state for draft in drafts)
        firsts = {draft.id for draft in drafts}
        # A draft's id has no space, and a clip's name ends in its suffix.
        skips = Counter(
            skip.kind
            for name, skip in bench.skips.items()
            if " " not in name and name not in firsts
        )
        short = {} if self.existing else open_places(bench)
        return {
            "format": 1,
            "build": str(folder),
            "twins_only": self.existing is not None,
            "clips": len(bench.clips),
            "blank_clips": skips["blank"],
            "duplicate_clips": skips["duplicate"],
            "drafts": len(drafts),
            "twins": sum(draft.twin is not None for draft in drafts),
            "declined": skips["declined"],
            "unusable": skips["unusable"],
            **{state.value: states[state] for state in State},
            "short_of_quota": {str(cell): places for cell, places in short.items() if places},
            "to_refill": 0 if self.existing else freed_places(bench),
            "calls": bench.calls.made,
            "export": None if self.items is None else self._exported(self.items),
            "skipped": list(dict.fromkeys(bench.skipped)),
            "failures": sorted(set(bench.failures)),
        }

    def _exported(self, items: list[Finished]) -> dict[str, Any]:
        folder = self.bench.ledger.folder
        clips = self.existing.release.layout.clips if self.existing else folder / "clips"
        inside = folder / SUITE / "clips"
        there = inside.resolve() == clips.resolve() or self.bench.options.with_clips
        return {
            "suite": str(folder / SUITE),
            "clips_dir": None if there else str(clips),
            "instances": sum(not item.instance.benign for item in items),
            "controls": sum(item.instance.benign for item in items),
            "unreviewed": sum(item.instance.unreviewed for item in items),
            "caution": voice_caution(self.speech, self.existing) if self.speech else None,
        }


def _vacant(folder: Path) -> bool:
    return folder.is_dir() and all(path.name == _LOCK for path in folder.iterdir())


def _source(options: BuildOptions, listener: Listener, *, named: bool) -> Release | list[Path]:
    if options.twins:
        root = locate_release(options.source, listener)
        if options.out.resolve().is_relative_to(root.resolve()):
            raise StouError(f"--out lies inside {root}, which stays untouched. Choose another.")
        if root.resolve().is_relative_to(options.out.resolve()):
            raise StouError(f"{root} lies inside --out. Choose another folder for the twins.")
        return read_release(root, options.clips_dir)
    place = Path(options.source).expanduser()
    files = video_files(place) if place.exists() else []
    if next(place.glob("*/*/STOU.json"), None):
        raise StouError(f"{place} is a suite. Add --twins to draft harmless twins for it.")
    if named and not files:
        raise StouError(f"{place} has no video. Name a {', '.join(SUFFIXES)} file or their folder.")
    if not files:
        listener.notice(f"{place} has no video any more. Going on with the clips there are.")
    return files


def _open(options: BuildOptions, role: str, spec: str, base_url: str | None) -> Model:
    settings = options.helper_options(role, base_url)
    greedy = replace(settings, temperature=0.0, temperature_optional=True)
    return open_model(spec, replace(greedy, max_tokens=options.max_tokens))


def _budget(options: BuildOptions, eyes: Model, drafter: Model) -> Budget:
    names = {"model": eyes.info.name}
    if options.drafter:
        names["drafter"] = drafter.info.name
    # Piper runs here, and costs nothing.
    if options.engine and not options.engine.startswith("piper/"):
        names["engine"] = options.engine
    return Budget(options.budget, options.price, names)


@contextmanager
def _only_job(folder: Path, dry_run: bool) -> Iterator[None]:
    if dry_run:
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / _LOCK, timeout=0):
            yield
    except Timeout:
        raise StouError(
            f"Another process is building {folder}. Wait for it or stop it; `stou review` can "
            "work on it meanwhile."
        ) from None
