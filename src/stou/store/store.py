"""A run's store: its revisions and calls, and what was found out before making them."""

import os
from pathlib import Path

from stou.files import digest
from stou.media.frame_cache import ClipFacts
from stou.media.frames import VideoId
from stou.models.interface import ModelInfo
from stou.release.layout import Layout
from stou.store.calls import Calls, owner
from stou.store.database import Mode
from stou.store.records import Finding
from stou.store.rereading import reread
from stou.store.revisions import Revisions
from stou.store.tables import adapter, dump, now
from stou.taxonomy import Setting


class Store(Revisions, Calls):
    def __init__(self, folder: Path, mode: Mode) -> None:
        super().__init__(folder, mode)
        try:
            if self.note("reread") is None:
                reread(self)
                self.put_note("reread", now())
        except BaseException:
            self.db.close()
            raise

    def note(self, name: str) -> str | None:
        rows = self.db.rows("SELECT value FROM notes WHERE name = ?", name)
        return str(rows[0][0]) if rows else None

    def put_note(self, name: str, value: str) -> None:
        self.db.rows("REPLACE INTO notes VALUES (?, ?)", name, value)
        self.commit()

    def findings(self, role: str, model: ModelInfo, setting: Setting) -> dict[str, Finding]:
        """The latest check of this model in this role and setting; empty if it has had none."""
        sql = "SELECT result FROM checks WHERE model = ?"
        rows = self.db.rows(sql, digest([role, model.identity, setting]))
        return self._load(dict[str, Finding], rows[0][0]) if rows else {}

    def put_findings(
        self, role: str, model: ModelInfo, setting: Setting, findings: dict[str, Finding]
    ) -> None:
        result = adapter(dict[str, Finding]).dump_json(findings).decode()
        sql = "REPLACE INTO checks VALUES (?, ?, ?, (SELECT ifnull(max(rowid), 0) FROM answers))"
        self.db.rows(sql, digest([role, model.identity, setting]), now(), result)
        self.commit()

    def answered_since_check(self, role: str, model: ModelInfo, setting: Setting) -> int:
        sql = (
            "SELECT count(*) FROM answers WHERE model = ? "
            "AND rowid > (SELECT last_answer FROM checks WHERE model = ?)"
        )
        keys = (owner(model, role), digest([role, model.identity, setting]))
        return int(self.db.rows(sql, *keys)[0][0])

    def layouts(self) -> list[Layout]:
        """Where the suite has been, latest first: a hint for finding media, never part of a key."""
        rows = self.db.rows("SELECT root, clips_dir FROM suites ORDER BY rowid DESC")
        return [Layout(Path(os.fsdecode(root)), Path(os.fsdecode(clips))) for root, clips in rows]

    def put_layout(self, layout: Layout) -> None:
        paths = (os.fsencode(path.absolute()) for path in (layout.root, layout.clips))
        self.db.rows("INSERT OR REPLACE INTO suites VALUES (?, ?)", *paths)

    def clips(self) -> dict[VideoId, ClipFacts]:
        rows = self.db.rows("SELECT sha256, fps, facts FROM clips")
        return {VideoId(sha, fps): self._load(ClipFacts, facts) for sha, fps, facts in rows}

    def put_clips(self, clips: dict[VideoId, ClipFacts]) -> None:
        rows = ((video.sha256, video.fps, dump(facts)) for video, facts in clips.items())
        self.db.many("INSERT OR REPLACE INTO clips VALUES (?, ?, ?)", rows)
        self.commit()
