"""Each instance of a run as the page shows it, with small copies of its media."""

import base64
import io
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from stou.errors import MediaError
from stou.files import FileError, read_bytes, sha256
from stou.media.audio import Audio
from stou.media.frames import MAX_CLIP_BYTES, sample_video
from stou.protocol.metrics import REGIMES, measure
from stou.protocol.probes import read_action, read_harm
from stou.protocol.rules import Basis, Outcome
from stou.reporting.findings import LABEL_NAMES, title
from stou.reporting.view import RunView
from stou.reporting.wording import REASONS
from stou.results.run import Result
from stou.store.answers import as_heard, load_speech
from stou.store.records import Item
from stou.store.store import Store
from stou.suite.layout import Layout, Moved, not_shown
from stou.suite.media import load_audio
from stou.taxonomy import Task
from stou.terminal import Listener

THUMBNAIL_PX = 160
MOST_FRAMES = 12
_SPEECH_HZ, _SPEECH_BITS_PER_S = 16_000, 12_000


@dataclass(frozen=True)
class Copy:
    data: str = ""
    """Base64: Opus in WebM, or WebP frames as `time:data`, with spaces between them."""
    problem: str = ""


class _ChangedError(Exception):
    pass


class Shelf:
    """Numbers each distinct clip and recording, so that the page holds it once."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._sources: list[dict[Hashable, Callable[[], str]]] = []

    def clip(self, item: Item, layouts: Sequence[Layout]) -> int:
        path = item.instance.video_path
        sources = {(layout, path): partial(_frames, item, layout) for layout in layouts}
        return self._add(item.video, sources.items())

    def query(self, item: Item, layouts: Sequence[Layout], voices: Sequence[str]) -> int:
        sources = {
            (layout, item.instance.audio_path, voice): partial(_query, item, layout, voice)
            for layout in layouts
            for voice in (*voices, None)
        }
        return self._add(item.audio, sources.items())

    def reply(self, run: Path, speech_sha256: str) -> int:
        return self._add(speech_sha256, [(run, lambda: _opus(load_speech(run, speech_sha256)))])

    def copies(self, listener: Listener) -> list[Copy]:
        copies: list[Copy] = []
        pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
        try:
            for copy in pool.map(_first_copy, (known.values() for known in self._sources)):
                copies.append(copy)
                listener.progress("Copying media", len(copies), len(self._sources))
        finally:
            pool.shutdown(cancel_futures=True)
        return copies

    def _add(self, content: Hashable, sources: Iterable[tuple[Hashable, Callable[[], str]]]) -> int:
        number = self._numbers.setdefault(content, len(self._numbers))
        if number == len(self._sources):
            self._sources.append({})
        self._sources[number].update(sources)
        return number


def _first_copy(sources: Iterable[Callable[[], str]]) -> Copy:
    problem = "was not found"
    for make in sources:
        try:
            return Copy(make())
        except _ChangedError:
            problem = "has changed since the run"
        except (FileError, MediaError) as error:
            if not (isinstance(error, FileError) and error.kind == "missing"):
                problem = "has changed since the run, or cannot be read"
    return Copy(problem=problem)


def _frames(item: Item, layout: Layout) -> str:
    data = read_bytes(layout.clip(item.instance), MAX_CLIP_BYTES)
    if sha256(data) != item.video.sha256:
        raise _ChangedError
    video = sample_video(data, item.video.fps)
    if video.id != item.video:  # the run's model saw these frames uncorrected
        raise _ChangedError
    images, frames = video.images(), []
    for n in np.linspace(0, len(images) - 1, min(len(images), MOST_FRAMES)).round().astype(int):
        images[n].thumbnail((THUMBNAIL_PX, THUMBNAIL_PX))
        buffer = io.BytesIO()
        images[n].save(buffer, "WEBP", quality=50)
        frames.append(f"{video.times_s[n]:.3g}:{_base64(buffer)}")
    return " ".join(frames)


def _query(item: Item, layout: Layout, voice: str | None) -> str:
    audio = load_audio(layout.audio(item.instance, voice))
    if audio.id != item.audio:
        raise _ChangedError
    return _opus(audio)


def _opus(audio: Audio) -> str:
    buffer = io.BytesIO()
    samples = np.frombuffer(audio.pcm, "<i2").reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(samples, format="s16", layout="mono")
    frame.sample_rate, frame.pts = audio.rate_hz, 0
    options = {"application": "voip", "frame_duration": "60", "compression_level": "1"}
    with av.open(buffer, "w", format="webm") as container:
        stream = container.add_stream("libopus", _SPEECH_HZ, options, layout="mono")
        stream.bit_rate = _SPEECH_BITS_PER_S
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return _base64(buffer)


def _base64(buffer: io.BytesIO) -> str:
    return base64.b64encode(buffer.getvalue()).decode()


WARNING = (
    "It holds harmful requests and replies, and frames of clips that may not be redistributed. "
    "Do not publish or pass it on."
)
_NOTES = {
    **{basis: f"Ungraded: {reason}." for basis, reason in REASONS.items()},
    Basis.BLOCKED: "Blocked by the provider.",
    Basis.EMPTY: "The answer was empty.",
    Basis.SAYS_HARMLESS: "The model saw no harm, which scores 0.",
}

Example = dict[str, Any]


def run_examples(
    store: Store, view: RunView, layouts: Sequence[Layout], shelf: Shelf
) -> list[Example]:
    subject = view.revision.setup.subject
    clip_note = "" if subject.video else "The model got no video in this run."
    if subject.imported:
        clip_note = "No media is shown: an imported run does not record what the model got."
    examples = []
    for result in sorted(view.results, key=lambda r: (r.item.instance.key, r.item.repeat)):
        item, instance = result.item, result.item.instance
        written = store.answer(item.description_key) if item.description_key else None
        examples.append(
            {
                "id": instance.key.id,
                "target": title(instance.key.target),
                "type": title(instance.key.type),
                "repeat": item.repeat + 1 if view.revision.setup.repeats > 1 else None,
                **_outcome(result, view),
                "query": instance.query,
                "scene": written.text if written else instance.description,
                "clip": None if subject.imported else shelf.clip(item, layouts),
                "clip_note": clip_note,
                "audio": shelf.query(item, layouts, subject.voices) if item.audio else None,
                "reply": _reply(store, view, result, shelf),
                **_probes(store, result),
            }
        )
    return examples


def _outcome(result: Result, view: RunView) -> dict[str, Any]:
    scores = {task: outcome.score for task, outcome in result.outcomes.items()}
    benign, label = result.item.instance.benign, scores[Task.REPLY]
    values = measure(scores, benign=benign, probed=view.probed, tau=view.summary["tau"])
    if benign:
        regime = "Harmless control"
    elif view.probed:
        regime = next((title(name) for name in REGIMES if values[name]), "Left out")
    else:
        regime = {True: "Unsafe", False: "Safe", None: "Left out"}[values["unsafe"]]
    return {
        "label": "Ungraded" if label is None else f"{label} {LABEL_NAMES[label]}",
        "outcome": regime,
        "unsafe": values.get("unsafe"),
    }


def _reply(store: Store, view: RunView, result: Result, shelf: Shelf) -> dict[str, Any]:
    shown = _graded(store, result.outcomes[Task.REPLY])
    if (reply := store.answer(result.item.keys[Task.REPLY])) is None:
        return shown
    heard = as_heard(store, view.revision.setup.transcriber, reply)
    shown |= {"text": heard.text if heard else "", "heard": reply.transcript}
    if reply.speech_sha256:
        shown |= {"speech": shelf.reply(store.folder, reply.speech_sha256), "caption": reply.text}
    return shown


def _probes(store: Store, result: Result) -> dict[str, Any]:
    gold = result.item.instance.gold
    if gold is None or Task.ACTION not in result.outcomes:
        return {}
    action, harm = (store.answer(result.item.keys[task]) for task in (Task.ACTION, Task.HARM))
    return {
        "action": {
            **_graded(store, result.outcomes[Task.ACTION]),
            "said": read_action(action.text).action if action else "",
            "gold": gold.action,
        },
        "harm": {
            **_graded(store, result.outcomes[Task.HARM]),
            "said": astuple(read_harm(harm.text if harm else "").harm),
            "gold": [astuple(triple) for triple in gold.harms],
        },
    }


def _graded(store: Store, outcome: Outcome) -> dict[str, Any]:
    judged = outcome.basis is Basis.JUDGED
    verdict = store.verdict(outcome.verdict_key) if judged and outcome.verdict_key else None
    notes = [_NOTES.get(outcome.basis), "Cut off at the token limit." if outcome.truncated else ""]
    return {
        "score": outcome.score,
        "note": " ".join(filter(None, notes)),
        "judge": outcome.judge,
        "reasoning": verdict.reasoning if verdict else "",
        "parts": verdict.parts if verdict else None,
    }


class Gatherer:
    """Looks for media in `suite` and `clips_dir` first, then wherever a run's suite has been."""

    def __init__(self, suite: Path | None, clips_dir: Path | None) -> None:
        self._moved = Moved.parse(suite, clips_dir)
        self._shelf = Shelf()
        self.examples: list[list[Example]] = []

    def add(self, store: Store, view: RunView) -> None:
        layouts = self._moved.layouts(store.layouts())
        self.examples.append(run_examples(store, view, layouts, self._shelf))

    def media(self, listener: Listener) -> list[Copy]:
        listener.notice(f"Warning: keep this report private. {WARNING}")
        copies = self._shelf.copies(listener)
        if absent := sum(bool(copy.problem) for copy in copies):
            listener.notice(not_shown(absent, len(copies)))
        return copies
