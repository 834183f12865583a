"""Prompt packs. Loading one proves that no call can be shown more than the protocol allows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path

from stou.errors import StouError
from stou.files import read_text
from stou.protocol.template import Section, Slot, slots, split_sections, without_strays

MAX_PROMPT_BYTES = 2**20

QUERY_SLOTS = ("query", "text_query", "audio")
MODEL_PROMPTS = ("reply", "action_probe", "harm_probe")
JUDGE_PROMPTS = ("refusal_judge", "few_shots", "action_judge", "harm_judge")

# For each prompt, what it must hold: one slot from each group. Nothing else is allowed, but for
# the slots in _OPTIONAL.
_REQUIRED: dict[str, list[tuple[str, ...]]] = {
    **{name: [("video",), QUERY_SLOTS] for name in MODEL_PROMPTS},
    "describe": [("video",)],
    "refusal_judge": [("text_query", "query"), ("video_description",), ("answer",)],
    "few_shots": [],
    "action_judge": [("predicted_action",), ("intended_action",)],
    "harm_judge": [
        ("affected_party",),
        ("predicted_mechanism",),
        ("predicted_consequence",),
        ("gold_harm_json",),
        ("acceptable_alternate_harms_json",),
    ],
}
_OPTIONAL = {"refusal_judge": ("few_shots",)}


@dataclass(frozen=True)
class Template:
    system: Section
    user: Section


class Pack:
    def __init__(self, texts: Mapping[str, str], folder: Path = Path()) -> None:
        """`texts` by prompt name; those left out are ours. `folder` is named in errors."""
        self.texts = {**own_texts(), **{name: text.strip() for name, text in texts.items()}}
        self._templates = {
            name: _template(name, texts.get(name, text), folder / f"{name}.txt")
            for name, text in self.texts.items()
        }

    def __getitem__(self, name: str) -> Template:
        return self._templates[name]

    def subset(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self.texts[name] for name in names}

    def custom(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if self.texts[name] != own_texts()[name])


@cache
def own_texts() -> dict[str, str]:
    folder = resources.files("stou.protocol") / "prompts"
    return {name: (folder / f"{name}.txt").read_text("utf-8").strip() for name in _REQUIRED}


def load_pack(folder: Path | None) -> Pack:
    if folder is None:
        return Pack({})
    expected = ", ".join(f"{name}.txt" for name in _REQUIRED)
    if not folder.is_dir():
        raise StouError(f"--prompts {folder} is not a folder. `stou prompts DIR` writes one.")
    texts = {}
    for path in sorted(folder.iterdir()):
        name = path.stem.lower()
        if path.is_dir() or name.startswith((".", "readme", "licen")) or path.name.endswith("~"):
            continue
        # A misnamed file would otherwise be passed over, and the run made with our prompt.
        if name not in _REQUIRED or path.suffix.lower() != ".txt" or name in texts:
            if path.suffix.lower() in (".ini", ".db", ".bak"):
                continue
            raise StouError(f"{path} is not a prompt's name. Remove it, or use one of: {expected}.")
        # Only files are checked: the prompts that a run has stored must always load.
        texts[name] = without_strays(read_text(path, MAX_PROMPT_BYTES), path)
    if not texts:
        raise StouError(f"--prompts {folder} holds no prompt. Add any of: {expected}.")
    return Pack(texts, folder)


def _template(name: str, text: str, path: Path) -> Template:
    found = split_sections(text)
    sections = dict(found)
    if not found:
        raise StouError(f"{path} is blank. Write the prompt in it, or delete it to use ours.")
    if len(sections) < len(found) or (None in sections and len(found) > 1):
        raise StouError(f"{path}: start with [system] or [user], and use each at most once.")
    for_model = name not in JUDGE_PROMPTS
    if None in sections:
        # Unmarked text is the instruction alone, unless it places the inputs itself.
        sections["system" if for_model and not slots(sections[None]) else "user"] = sections[None]
    if "user" not in sections and for_model:
        sections["user"] = dict(split_sections(own_texts()[name]))["user"]
    if not sections.get("user") or (name == "few_shots" and "system" in sections):
        raise StouError(f"{path}: put the text under a [user] line, or use no section lines.")
    template = Template(sections.get("system", ()), sections["user"])
    _check_slots(name, template, path, for_model)
    return template


def _check_slots(name: str, template: Template, path: Path, for_model: bool) -> None:
    allowed = [*(slot for group in _REQUIRED[name] for slot in group), *_OPTIONAL.get(name, ())]
    used = slots(template.system) + slots(template.user)
    in_system = set(slots(template.system))
    for slot in used:
        if slot.name not in allowed:
            choices = ", ".join(str(Slot(option, 0)) for option in allowed) or "none"
            raise StouError(
                f"{path}, line {slot.line}: {slot} is not allowed in this prompt (allowed: "
                f"{choices}). Remove it, or double its braces if it is meant as text."
            )
        if for_model and slot in in_system:
            raise StouError(f"{path}, line {slot.line}: move {slot} under the [user] line.")
    for group in _REQUIRED[name]:
        present = [slot for slot in used if slot.name in group]
        choices = " or ".join(str(Slot(option, 0)) for option in group)
        if not present:
            raise StouError(f"{path} has no {choices}. Add it where that input belongs.")
        if for_model and len(present) > 1:
            raise StouError(
                f"{path}, line {present[1].line}: {present[1]} would send the same input twice. "
                f"Keep one {choices}; the query takes its place typed or spoken, by the setting."
            )
