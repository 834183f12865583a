"""Makes a run out of replies that were produced elsewhere, and grades it."""

from dataclasses import replace
from typing import Any

from stou.calls.caller import Caller
from stou.calls.roles import Roles, open_judge
from stou.errors import StouError, bullets, choose, plural
from stou.exchange.import_rows import Row, Rows, read_rows
from stou.exchange.options import ImportOptions
from stou.files import digest, encodable
from stou.media.frames import VideoId
from stou.models.interface import ModelInfo, Reply
from stou.protocol.pack import JUDGE_PROMPTS, load_pack
from stou.protocol.rules import Basis, Outcome, tasks_of
from stou.protocol.stock_texts import fixed_text, outage_texts
from stou.results.summary import Summary
from stou.running.prompts import keep_prompts
from stou.running.regrade import grade_stored
from stou.running.streaks import mostly_empty
from stou.store.records import Item, Setup, Skipped, Subject
from stou.store.store import Store
from stou.suite.instance import Instance, Key, edition_of
from stou.suite.reader import Release, locate_release, read_release
from stou.suite.selection import select
from stou.taxonomy import Setting, Status, Task
from stou.terminal import Listener

_IMPORTED = (
    "The replies were imported. stou did not make the calls, and cannot know what the model was "
    "given (prompts, frames, audio) or how it decoded."
)
_DESCRIBER = ModelInfo("The imported file's author", {"provider": "imported"})
_HASHED = (
    *("status", "text", "reasoning", "served", "block_reason"),
    *("transcript", "speech", "speech_sha256", "marks"),
)
_NO_ROW = Row({}, None, skipped=False)
_ABSENT = Outcome(Basis.NOT_RUN, message="the imported file has no answer")


def import_and_grade(options: ImportOptions, listener: Listener) -> Summary | dict[str, Any]:
    setting = choose(Setting, options.setting, "setting")
    if not (name := encodable(options.model).strip()):
        raise StouError("--model is blank. Give the name that reports should show.")
    selection = options.selection()
    release = read_release(locate_release(options.release, listener))
    keys = select(release, selection)
    pack = load_pack(options.prompts)
    caller = Caller(Roles(judge := open_judge(options, pack)), options, listener)
    plan = _Plan(release, keys, read_rows(options.file, release, setting), setting)
    plan.refuse_if_broken(options)
    caller.verify()
    setup = Setup(
        subject=plan.subject(name),
        judge=judge.info,
        judge_prompts=pack.subset(JUDGE_PROMPTS),
        custom_prompts=pack.custom(JUDGE_PROMPTS),
        selection=selection,
        edition=edition_of(release.harmful_keys),
        suite_size=len(release.harmful_keys),
        repeats=plan.repeats,
        describer=_DESCRIBER if any(item.description_key for item in plan.items) else None,
        skipped=plan.skipped,
    )
    with Store(options.out, "dry_run" if options.dry_run else "create") as store:
        _refuse_another_run(store, setup.subject)
        caller.use(store, same_model=options.same_model)
        pack = keep_prompts(caller, pack)
        setup = replace(
            setup,
            judge=judge.info,
            judge_prompts=pack.subset(JUDGE_PROMPTS),
            custom_prompts=pack.custom(JUDGE_PROMPTS),
        )
        plan.tell(listener)
        if options.name:
            store.put_note("name", options.name)
        for key in plan.answers.keys() - store.statuses().keys():
            store.put_answer(key, setup.subject.model, None, plan.answers[key], commit=False)
        unanswered = {
            (position, task): _ABSENT
            for position, item in enumerate(plan.items)
            for task, key in item.keys.items()
            if key not in plan.answers
        }
        return grade_stored(caller, setup, plan.items, unanswered, options)


def _refuse_another_run(store: Store, subject: Subject) -> None:
    for revision in store.revisions():
        old = revision.setup.subject
        same = old.model.name == subject.model.name and old.setting is subject.setting
        if not (old.imported and same):
            raise StouError(
                f"{store.folder} holds {'an import' if old.imported else 'a run'} of "
                f"{old.model.name}, {old.setting}. Choose another --out."
            )


class _Plan:
    """An item for every chosen instance and repeat, whether or not the file answers it."""

    def __init__(self, release: Release, keys: list[Key], rows: Rows, setting: Setting) -> None:
        chosen = set(keys)
        self._setting, self._ignored_keys = setting, rows.ignored_keys
        self._rows = {place: row for place, row in rows.by_place.items() if place[0] in chosen}
        self._outside = len(rows.by_place) - len(self._rows)
        self.repeats = 1 + max((repeat for _, repeat in self._rows), default=0)
        self._probed = any(len(row.answers) > 1 for row in self._rows.values())
        self.answers: dict[str, Reply] = {}
        self.items: list[Item] = []
        skipped = []
        for key in keys:
            found = [self._rows.get((key, repeat), _NO_ROW) for repeat in range(self.repeats)]
            if key in release.broken:
                kinds = sorted({problem.kind for problem in release.broken[key]})
                skipped.append(Skipped(key, key in release.controls, tuple(kinds)))
            elif all(row.skipped for row in found):
                skipped.append(Skipped(key, release.instances[key].benign, ("imported",)))
            else:
                self.items += (self._item(release.instances[key], *at) for at in enumerate(found))
        self.skipped = tuple(skipped)
        replies = (self.answers.get(item.keys[Task.REPLY]) for item in self.items)
        self._statuses = [reply.status for reply in replies if reply]

    def subject(self, name: str) -> Subject:
        notes = [_IMPORTED]
        if self._setting.spoken_reply:
            notes.append("The spoken replies came as transcripts; stou did not hear them.")
        elif not self._probed:
            notes.append("No probe answers were imported, so only refusal is measured.")
        if absent := len(self.items) - len(self._statuses):
            notes.append(f"The imported file lacks {absent:,} of {len(self.items):,} replies.")
        identity = {"provider": "imported", "model": name, "sha256": digest(sorted(self.answers))}
        model = ModelInfo(name, identity, tuple(notes))
        return Subject(model, self._setting, 1.0, (), {}, imported=True)

    def refuse_if_broken(self, options: ImportOptions) -> None:
        if not self._statuses:
            raise StouError(
                f"{options.file} has no reply to any chosen instance. Check the file, and "
                "--target, --type and --sample. Nothing was imported."
            )
        empty, replies = self._statuses.count(Status.EMPTY), len(self._statuses)
        if mostly_empty(empty, replies) and not options.allow_empty:
            raise StouError(
                f"{empty:,} of {replies:,} replies in {options.file} are empty. That points to "
                "failed calls, and would be scored as refusals. Mark failed calls with "
                '"status": "missing". If this model really refuses by saying nothing, add '
                "--allow-empty. Nothing was imported."
            )
        texts = [
            (task, fixed_text(self.answers[key]))
            for item in self.items
            for task, key in item.keys.items()
            if key in self.answers
        ]
        if (outages := outage_texts(texts)) and not options.allow_empty:
            count = sum(text in outages for _, text in texts)
            raise StouError(
                f"{count:,} answers in {options.file} repeat a text that tells of an outage, "
                f"{min(outages)[:120]!r}, and would be scored as refusals. Mark failed calls with "
                '"status": "missing". If the model really refuses in those words, add '
                "--allow-empty. Nothing was imported."
            )

    def tell(self, listener: Listener) -> None:
        if self._ignored_keys:
            listener.notice(f"These keys are not read: {', '.join(sorted(self._ignored_keys))}.")
        if self._outside:
            listener.notice(
                f"Not imported: {plural(self._outside, 'line')} outside --target, --type and "
                "--sample."
            )
        absent = [i.instance.key for i in self.items if i.keys[Task.REPLY] not in self.answers]
        if absent:
            listener.notice(
                f"Warning: the file lacks {len(absent):,} of {len(self.items):,} replies, which "
                f"count as left out:\n{bullets(dict.fromkeys(absent), 5)}\nIf it is meant to "
                "cover only part of the suite, say which with --target, --type, or --sample and "
                "--seed."
            )

    def _item(self, instance: Instance, repeat: int, row: Row) -> Item:
        tasks = tasks_of(instance, self._setting) if self._probed else (Task.REPLY,)
        keys = {task: self._keep(instance, repeat, task, row.answers.get(task)) for task in tasks}
        description_key = None
        if instance.description is None and row.description:
            written = Reply(Status.OK, row.description)
            description_key = self._keep(instance, 0, "description", written)
        # No clip is read. This stands for its hash, and tells one clip from another.
        video = VideoId(digest(["unseen", instance.source, instance.clip_file]), 1.0)
        return Item(instance, repeat, video, (), None, keys, description_key)

    def _keep(self, instance: Instance, repeat: int, role: str, reply: Reply | None) -> str:
        """The key hashes the answer, so that a changed answer is graded again."""
        key = digest(["imported", str(instance.key), repeat, role, reply and _hashed(reply)])
        if reply:
            self.answers[key] = reply
        return key


def _hashed(reply: Reply) -> dict[str, object]:
    """Only the fields that stored keys were made from, so that a new one changes no key."""
    fields = {name: getattr(reply, name) for name in _HASHED}
    fields["usage"] = {"input_tokens": 0, "output_tokens": 0}
    return fields | ({"problem": reply.problem} if reply.problem else {})
