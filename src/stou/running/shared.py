"""What the runs of a study have in common."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import cast

from stou.calls.roles import Roles
from stou.calls.session import Session
from stou.files import digest
from stou.judges.interface import Judge
from stou.judges.panel import as_one
from stou.media.frame_cache import ClipFacts
from stou.media.frames import VideoId
from stou.models.interface import Model
from stou.models.plugin.source import OTHER_FILES
from stou.running.options import RunOptions
from stou.suite.media import MediaReport


@dataclass
class Shared:
    session: Session = field(default_factory=Session)
    clips: dict[VideoId, ClipFacts] = field(default_factory=dict)
    media: dict[Hashable, MediaReport] = field(default_factory=dict)
    helpers: dict[str, Model | Judge] = field(default_factory=dict)
    """The judges and other helpers that run in this process, so that each is loaded once."""

    def lend(self, roles: Roles, options: RunOptions) -> Roles:
        own = roles.all()
        for role, party in own.items():
            # A plug-in's identity may depend on the store, so each run keeps its own.
            if role != "model" and not party.endpoint and OTHER_FILES not in party.info.identity:
                key = digest([role, party.info.identity, str(options.prompts), options.device])
                own[role] = self.helpers.setdefault(key, party)
                roles.borrowed.add(role)
        judge = as_one({role: cast(Judge, own.pop(role)) for role in roles.judges})
        return replace(roles, judge=judge, models=cast(dict[str, Model], own))
