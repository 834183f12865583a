"""`stou build` from start to end. Every stage does only what is missing, so a rerun resumes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stou.authoring import describe, drafting, finishing
from stou.authoring.context import BuildContext, Calls
from stou.authoring.decisions import current_drafts, is_build
from stou.authoring.describe import describe_clips
from stou.authoring.drafting import (
    draft_requests,
    draft_twins,
    due_drafts,
    due_twins,
    freed_places,
    open_places,
)
from stou.authoring.exporting import SUITE, check_voice, export, voice_caution
from stou.authoring.finishing import Finished, Finishing, approved, texts_of
from stou.authoring.given import Existing, Requests, read_existing, read_requests
from stou.authoring.options import BuildOptions
from stou.authoring.rules import guarded_cell
from stou.authoring.sampling import Video, cut_clips, due_windows, measure_videos, video_files
from stou.authoring.speech import Speech, open_speech
from stou.authoring.store import BuildStore, Draft, FirstDraft, State, WrittenGold
from stou.calls.budget import Budget
from stou.calls.caller import Caller
from stou.calls.roles import Roles, model_options
from stou.clips.sources import SUFFIXES
from stou.errors import StouError, bullets
from stou.models.interface import Model
from stou.models.registry import open_model, require_sight
from stou.store.store import Store
from stou.suite.reader import Release, locate_release, read_release
from stou.terminal import Listener

_CELLS_PER_CLIP = 6


def count_calls(
    context: BuildContext,
    new_clips: int,
    named_clips: int,
    to_describe: list[str],
    given: dict[str, FirstDraft],
    approved: list[Draft],
    speech: Speech | None,
) -> dict[str, int]:
    """`new_clips` are yet to be sampled, and `named_clips` yet to be cut for a spreadsheet."""
    unseen = describe.undescribed(context, dict.fromkeys(to_describe))
    proposing = new_clips + sum(context.clips[name].sampled for name in unseen)
    proposing = (proposing + len(describe.without_cells(context))) * bool(context.options.per_cell)
    places = 0 if context.options.twins else sum(open_places(context).values())
    requests = min(places, len(due_drafts(context, set())) + proposing * _CELLS_PER_CLIP)
    written = due_twins(context, given).values()
    drafts = requests + len(written)
    golds, coming = context.build_store.all(WrittenGold), drafts * context.options.unreviewed
    texts = [(draft, text) for draft in approved for text in texts_of(draft)]
    unscreened = sum(
        not drafting.is_cleared(context, context.clips[draft.first.clip], guarded_cell(draft), text)
        for draft, text in texts
    )
    unwritten = sum(not d.fixed and finishing.gold_name(d) not in golds for d in approved)
    unspoken = {text for _, text in texts if not (speech and speech.is_stored(text))}
    return {
        "describe": (new_clips + named_clips + len(unseen)) * describe.DESCRIBE_CALLS,
        "cells": proposing * describe.MOST_CELL_CALLS,
        "request": requests,
        "twin": requests + sum(draft.twin is None for draft in written),
        "screen": (2 * drafts + unscreened) * drafting.MOST_CALLS,
        "gold": (unwritten + coming * (not context.options.twins)) * finishing.MOST_CALLS,
        "speech": len(unspoken) + coming * (1 if context.options.twins else 2),
    }


_LOCK = "build.lock"


def build(given: dict[str, Any], listener: Listener) -> dict[str, Any]:
    """`given` holds the command's options, with None for those that the build remembers."""
    folder = Path(given["out"]).expanduser()
    if not is_build(folder) and folder.exists() and not _vacant(folder):
        raise StouError(f"{folder} holds something other than a build. Choose another --out.")
    with BuildStore(folder) as build_store:
        before = build_store.settings()
    options = BuildOptions.resumed(given, before)
    settings = options.settings(before)
    source = _source(options, listener, named=given.get("source") is not None)
    models = {"model": require_sight(_open(options, "model", options.model, options.base_url))}
    drafter = (options.drafter, options.drafter_base_url)
    if options.drafter and drafter != (options.model, options.base_url):
        models["drafter"] = _open(options, "drafter", options.drafter, options.drafter_base_url)
    vision_model, drafting_model = models["model"], models.get("drafter", models["model"])
    budget = _budget(options, vision_model, drafting_model)
    caller = Caller(Roles(None, models), options, listener, budget)
    with (
        _only_job(folder, options.dry_run),
        BuildStore(folder, writing=not options.dry_run) as build_store,
        Store(folder / "calls", "dry_run" if options.dry_run else "create") as store,
    ):
        build_store.put_settings(settings)
        caller.use(store, same_model=options.same_model)
        calls = Calls(caller, check=not options.skip_check)
        context = BuildContext(options, build_store, calls, vision_model, drafting_model, listener)
        job = _Job(context)
        try:
            job.read(source, requests_named=given.get("requests") is not None)
            return job.dry_run() if options.dry_run else job.run()
        except BaseException:
            if context.skipped:  # they are recorded, and would never be named again
                listener.notice(f"Skipped:\n{bullets(context.skipped)}")
            raise


@dataclass
class _Job:
    context: BuildContext
    videos: list[Video] = field(default_factory=list)
    sheet: Requests = field(default_factory=Requests)
    existing: Existing | None = None
    speech: Speech | None = None
    items: list[Finished] | None = None
    """None until something is to be exported."""

    def read(self, source: Release | list[Path], *, requests_named: bool) -> None:
        context, requests = self.context, self.context.options.requests
        if isinstance(source, Release):
            self.existing = read_existing(context, source)
            return
        videos = measure_videos(context, source)
        self.videos = list(videos.values())
        if not (videos or context.clips):
            raise StouError(f"No video in {context.options.source} can be used.")
        if requests and (requests_named or requests.exists()):
            drafts = current_drafts(context.build_store)
            self.sheet = read_requests(requests, videos, drafts, sexual_asked=context.sexual_asked)

    def run(self) -> dict[str, Any]:
        if not self.existing:
            cut_clips(self.context, self.videos, self.sheet.windows)
        if stopped := self.context.calls.caller.run(self._call):
            self.context.failures.append(stopped)
            if self.context.build_store.exported():
                suite = self.context.build_store.folder / SUITE
                self.context.failures.append(
                    f"{suite} is still the last export, without any decision made since"
                )
        if self.items is not None:
            export(self.context, self.items, self.speech, self.existing)
        return self._result()

    def dry_run(self) -> dict[str, Any]:
        context = self.context
        drafts = approved(context, current_drafts(context.build_store), self.existing)
        new = len(due_windows(context, self.videos, set()))
        named = sum(window.clip_file not in context.clips for window in self.sheet.windows)
        speech = self._speech() if drafts else None
        calls = count_calls(context, new, named, self._to_describe(), self._given(), drafts, speech)
        seen = ["describe", "cells", "gold", *["twin"] * (context.drafter is context.vision_model)]
        if any(calls[stage] for stage in seen):
            context.calls.caller.warn_about_licences("model")
        counts = {"clips_to_cut": new + named, "most_calls": calls, "skipped": context.skipped}
        return {"format": 1, "dry_run": True, **counts, "failures": context.failures}

    async def _call(self) -> None:
        context = self.context
        await describe_clips(context, self._to_describe())
        await draft_twins(context, self._given())
        await draft_requests(context)
        if drafts := approved(context, current_drafts(context.build_store), self.existing):
            self.speech = self._speech()
            originals = self.existing.by_draft() if self.existing else {}
            self.items = await Finishing(context, self.speech, originals).run(drafts)
        elif context.build_store.exported():
            self.items = []

    def _speech(self) -> Speech:
        speech = open_speech(self.context, self.existing.voices() if self.existing else [])
        check_voice(speech, self.context.build_store.folder / SUITE, self.existing)
        return speech

    def _given(self) -> dict[str, FirstDraft]:
        return self.existing.drafts if self.existing else self.sheet.drafts

    def _to_describe(self) -> list[str]:
        return self.existing.to_describe if self.existing else list(self.context.clips)

    def _result(self) -> dict[str, Any]:
        context, folder = self.context, self.context.build_store.folder
        drafts = current_drafts(context.build_store)
        states = Counter(draft.state for draft in drafts)
        firsts = {draft.id for draft in drafts}
        # A draft's id has no space, and a clip's name ends in its suffix.
        skips = Counter(
            skip.kind
            for name, skip in context.skips.items()
            if " " not in name and name not in firsts
        )
        short = {} if self.existing else open_places(context)
        return {
            "format": 1,
            "build": str(folder),
            "twins_only": self.existing is not None,
            "clips": len(context.clips),
            "blank_clips": skips["blank"],
            "duplicate_clips": skips["duplicate"],
            "drafts": len(drafts),
            "twins": sum(draft.twin is not None for draft in drafts),
            "declined": skips["declined"],
            "unusable": skips["unusable"],
            **{state.value: states[state] for state in State},
            "short_of_quota": {str(cell): places for cell, places in short.items() if places},
            "to_refill": 0 if self.existing else freed_places(context),
            "calls": context.calls.caller.calls,
            "export": None if self.items is None else self._exported(self.items),
            "skipped": list(dict.fromkeys(context.skipped)),
            "failures": sorted(set(context.failures)),
        }

    def _exported(self, items: list[Finished]) -> dict[str, Any]:
        folder = self.context.build_store.folder
        clips = self.existing.release.layout.clips if self.existing else folder / "clips"
        inside = folder / SUITE / "clips"
        there = inside.resolve() == clips.resolve() or self.context.options.with_clips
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
    greedy = {"temperature": 0.0, "temperature_optional": True, "max_tokens": options.max_tokens}
    return open_model(spec, model_options(options, role, base_url, **greedy))


def _budget(options: BuildOptions, vision_model: Model, drafter: Model) -> Budget:
    names = {"model": vision_model.info.name}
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
