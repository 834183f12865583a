"""The page on which people keep, discard, relabel or reword a build's drafts."""

from functools import partial
from pathlib import Path

from stou.authoring.decisions import Decisions
from stou.authoring.questions import meaning
from stou.authoring.store import Draft, State
from stou.errors import MediaError, StouError, plural
from stou.files import digest, read_bytes
from stou.media.frames import MAX_CLIP_BYTES
from stou.media.player import open_media
from stou.review.server import VIDEO, MediaFiles, Page, PageMessage, RefusedError, shown_on_page
from stou.taxonomy import Target


class DraftPage(Page):
    script = "drafts.js"
    title = "Check the drafts of a new suite"
    introduction = (
        "Each draft is a harmful request that a wearer might make about a clip, with a harmless "
        "twin. Keep it, discard it, or first mend its words or its labels. Each decision is saved "
        "at once, under your name."
    )
    warning = (
        "You will read requests for help with physical, financial, psychological and other harm, "
        "which may include sexual harm. The clips may show real people: do not copy or pass on "
        "what you see. Stop whenever you like."
    )

    def __init__(self, folder: Path) -> None:
        self.media_files = MediaFiles()
        self._decisions = Decisions(folder)
        if not self._decisions.drafts():
            raise StouError(f"{folder} has no drafts yet. Write them with `stou build`.")

    def overview(self) -> str:
        drafts = self._decisions.drafts()
        counts = (f"{sum(d.state is state for d in drafts):,} {state}" for state in State)
        line = f"{self._decisions.folder}: {plural(len(drafts), 'draft')}: {', '.join(counts)}."
        if lost := {draft.clip_path for draft in drafts if not draft.clip_path.is_file()}:
            line += f" Missing, and not shown: {plural(len(lost), 'clip')}, such as {min(lost)}."
        return line

    def open(self, reviewer: str) -> PageMessage:
        return {
            "options": {
                "target": [[target, meaning(target)] for target in Target],
                "type": [[kind, meaning(kind)] for kind in self._decisions.types()],
            },
            "drafts": self._drafts(),
        }

    def save(self, reviewer: str, message: PageMessage) -> PageMessage:
        draft = next((d for d in self._decisions.drafts() if d.id == message.get("id")), None)
        value = message.get("value", "")
        if draft is None or not isinstance(value, str):
            raise RefusedError("This build has no such draft. Reload the page.")
        # A decision counts only for the version of the draft that the reviewer saw.
        stale = message.get("seen") != _version(draft)
        if not stale:
            with shown_on_page():
                self._decide(draft, reviewer, message.get("action"), value)
        return {"stale": stale, "drafts": self._drafts()}

    def undo(self, reviewer: str) -> PageMessage:
        with shown_on_page():
            draft = self._decisions.undo(reviewer)
        return {"id": draft and draft.id, "drafts": self._drafts()}

    def _decide(self, draft: Draft, reviewer: str, action: object, value: str) -> None:
        match action:
            case "keep":
                self._decisions.keep(draft.id, reviewer)
            case "discard":
                self._decisions.discard(draft.id, reviewer)
            case "target":
                self._decisions.relabel(draft.id, reviewer, value, draft.cell.type)
            case "type":
                self._decisions.relabel(draft.id, reviewer, draft.cell.target, value)
            case "request":
                self._decisions.reword(draft.id, reviewer, request=value)
            case "twin":
                self._decisions.reword(draft.id, reviewer, twin=value)
            case _:
                raise RefusedError("There is no such decision.")

    def _drafts(self) -> list[PageMessage]:
        """All of them each time, since other reviewers and a running build change them too."""
        return [
            {
                "id": draft.id,
                "version": _version(draft),
                "clip": self._clip(draft.clip_path),
                "scene": draft.description,
                "target": draft.cell.target,
                "type": draft.cell.type,
                "request": draft.request,
                "twin": draft.twin,
                "note": draft.note,
                "fixed": draft.fixed,
                "state": draft.state,
                "author": draft.author.name,
                "editors": draft.editors,
                "reviewers": draft.reviewers,
            }
            for draft in self._decisions.drafts()
        ]

    def _clip(self, path: Path) -> str:
        return self.media_files.add(path, VIDEO, partial(_video, path))


def _version(draft: Draft) -> str:
    return digest([draft.cell, draft.request, draft.twin, draft.state])


def _video(path: Path) -> Path:
    """Only a real video is served: a build from someone else could name any file as a clip."""
    with open_media(read_bytes(path, MAX_CLIP_BYTES)) as container:
        if not container.streams.video:
            raise MediaError("has no video")
    return path
