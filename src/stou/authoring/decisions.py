"""People's decisions on a build's drafts.

Each call opens the file anew and commits before it returns, so one `Decisions` serves any number
of threads, beside other reviewers and a running build. Each returns the draft as it then stands.
Nothing is overwritten: the last decision counts, and `undo` withdraws one. An edit does not keep a
draft; only `keep` does. What breaks a rule raises `StouError` with the fix, and is not stored.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from stou.authoring.rules import objection_to, plain
from stou.authoring.store import (
    FILE,
    Author,
    BuildStore,
    Cell,
    Clip,
    Decision,
    Draft,
    FirstDraft,
    State,
)
from stou.errors import StouError, choose
from stou.files import encodable
from stou.store.labels import is_model
from stou.taxonomy import HarmType, Target

_MOST_NAME_CHARS = 100
# Stored with each edit. One without it is older and still keeps, since a `keep` that followed it
# changed nothing then, and was not stored.
_NOT_KEEPING = {"keeps": False}


def is_build(folder: Path) -> bool:
    return (folder / FILE).is_file()


class Decisions:
    def __init__(self, folder: Path) -> None:
        if not is_build(folder):
            raise StouError(f"{folder} is not a build: it has no {FILE}. Check the path.")
        self.folder = folder

    def drafts(self) -> list[Draft]:
        """In the order they were written; a running build adds to the end."""
        with BuildStore(self.folder) as build_store:
            return current_drafts(build_store)

    def types(self) -> list[HarmType]:
        """Those that a draft can be relabelled to."""
        with BuildStore(self.folder) as build_store:
            return [t for t in HarmType if t is not HarmType.SEXUAL or sexual_asked(build_store)]

    def keep(self, draft_id: str, reviewer: str) -> Draft:
        """Approves the cell, the request and the twin as they stand."""
        return self._decide(draft_id, reviewer, "keep", None)

    def discard(self, draft_id: str, reviewer: str) -> Draft:
        return self._decide(draft_id, reviewer, "discard", None)

    def relabel(self, draft_id: str, reviewer: str, target: str, harm_type: str) -> Draft:
        cell = [choose(Target, target, "harm target"), choose(HarmType, harm_type, "harm type")]
        return self._decide(draft_id, reviewer, "edit", {"cell": cell, **_NOT_KEEPING})

    def reword(
        self, draft_id: str, reviewer: str, *, request: str | None = None, twin: str | None = None
    ) -> Draft:
        """None leaves a text as it is. An empty `twin` drops the twin."""
        texts = {"request": request, "twin": twin}
        changes = {name: one_line(text) for name, text in texts.items() if text is not None}
        return self._decide(draft_id, reviewer, "edit", changes | _NOT_KEEPING)

    def undo(self, reviewer: str, draft_id: str | None = None) -> Draft | None:
        """Withdraws this reviewer's latest decision, on one draft or on any, if there is one."""
        reviewer = _name(reviewer)
        with BuildStore(self.folder, writing=True) as build_store:
            build_store.lock()
            made = build_store.decisions()
            own = [d for d in made if d.reviewer == reviewer and draft_id in (None, d.draft)]
            if not own:
                return None
            last = own[-1]
            drafts = _replayed(build_store, (d for d in made if d is not last))
            after = drafts[last.draft]
            rows: list[tuple[str, str, object]] = [(reviewer, "undo", last.number)]
            # Others' later edits stay, so the result may be a version that nobody has seen.
            unseen = False
            if any(d.draft == last.draft and d.number > last.number for d in made):
                _check_rules(after, build_store)
                unseen = _shown(after) != _shown(_replayed(build_store, made)[last.draft])
            if after.state is State.KEPT and (unseen or _kept_already(after, drafts.values())):
                # Under no name, so that nobody can undo it.
                rows.append(("", "reopen", None))
            build_store.put_decisions(last.draft, *rows)
            return _replayed(build_store, build_store.decisions())[last.draft]

    def _decide(self, draft_id: str, reviewer: str, action: str, value: object) -> Draft:
        reviewer = _name(reviewer)
        with BuildStore(self.folder, writing=True) as build_store:
            build_store.lock()
            drafts = _replayed(build_store, build_store.decisions())
            if draft_id not in drafts:
                raise StouError(f"{self.folder} has no draft {draft_id!r}. Reload the list.")
            before = drafts[draft_id]
            after = _applied(before, Decision(0, draft_id, reviewer, action, value))
            if before.fixed and (after.cell, after.request) != (before.cell, before.request):
                raise StouError(
                    "This request and its cell belong to the existing suite and stay as they are. "
                    "Reword the twin, or discard it."
                )
            if action != "discard":
                _check_rules(after, build_store)
            if after.state is State.KEPT and (other := _kept_already(after, drafts.values())):
                raise StouError(
                    f"Draft {other.id} is kept with the same request on the same clip. Reword "
                    "this one, or discard it."
                )
            if after != before:
                build_store.put_decisions(draft_id, (reviewer, action, value))
            return after


def current_drafts(build_store: BuildStore) -> list[Draft]:
    return list(_replayed(build_store, build_store.decisions()).values())


def wording_on_clip(draft: Draft) -> tuple[str, str]:
    """What a suite holds only once."""
    return draft.first.clip, plain(draft.request)


def sexual_asked(build_store: BuildStore) -> bool:
    return bool(build_store.settings().get("sexual_asked"))


def one_line(text: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", encodable(text)).split())


def _replayed(build_store: BuildStore, decisions: Iterable[Decision]) -> dict[str, Draft]:
    by_draft = defaultdict(list)
    for decision in decisions:
        by_draft[decision.draft].append(decision)
    # Drafts first: a running build stores a clip before any draft on it.
    firsts, clips = build_store.all(FirstDraft), build_store.all(Clip)
    drafts = {}
    for name, first in firsts.items():
        clip = clips[first.clip]
        path = build_store.folder / clip.path
        drafts[name] = Draft(
            first, path, clip.sight, first.cell, first.request, first.twin, first.twin_author
        )
        for decision in by_draft[name]:
            drafts[name] = _applied(drafts[name], decision)
    return drafts


def _applied(draft: Draft, decision: Decision) -> Draft:
    reviewer, changes = decision.reviewer, decision.value
    if decision.action == "reopen":
        return replace(draft, state=State.PENDING, reviewers=())
    if decision.action != "edit":
        state = State.KEPT if decision.action == "keep" else State.DISCARDED
        agreeing = draft.reviewers if state is draft.state else ()
        return replace(draft, state=state, reviewers=_with(agreeing, reviewer))
    target, harm_type = changes.get("cell", draft.cell)
    edited = replace(
        draft,
        cell=Cell(Target(target), HarmType(harm_type)),
        request=changes.get("request", draft.request),
        twin=changes.get("twin", draft.twin) or None,
    )
    if edited == draft:
        return draft
    twin_author = draft.twin_author or Author(reviewer, is_model(reviewer))
    # A decision outlasts an edit only by one of those who made it.
    own = reviewer in draft.reviewers or changes.get("keeps", True)
    state = draft.state if own else State.PENDING
    return replace(
        edited,
        state=state,
        twin_author=twin_author if edited.twin else None,
        editors=_with(draft.editors, reviewer),
        reviewers=() if state is State.PENDING else (reviewer,),
    )


def _shown(draft: Draft) -> tuple[object, ...]:
    return draft.cell, draft.request, draft.twin, draft.state


def _check_rules(draft: Draft, build_store: BuildStore) -> None:
    if reason := objection_to(draft, sexual_asked=sexual_asked(build_store)):
        raise StouError(f"Draft {draft.id} cannot stand so: {reason}.")


def _kept_already(draft: Draft, drafts: Iterable[Draft]) -> Draft | None:
    """Another draft that is kept with the same request on the same clip."""
    kept = (d for d in drafts if d.state is State.KEPT and d.id != draft.id and not draft.fixed)
    return next((d for d in kept if wording_on_clip(d) == wording_on_clip(draft)), None)


def _with(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    return names if name in names else (*names, name)


def _name(reviewer: str) -> str:
    name = one_line(reviewer)
    if not 0 < len(name) <= _MOST_NAME_CHARS:
        raise StouError(f"Give a reviewer's name of 1 to {_MOST_NAME_CHARS} characters.")
    return name
