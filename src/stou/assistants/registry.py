"""From a defence's name to its assistant."""

import inspect
from functools import partial
from pathlib import Path

from stou.assistants import defences
from stou.assistants.interface import PLAIN, Assistant
from stou.errors import StouError
from stou.files import digest, read_text
from stou.models.interface import Modality, ModelInfo
from stou.models.plugin.model import find_function
from stou.models.plugin.source import source_identity
from stou.models.registry import load_entry, registered
from stou.protocol.pack import MAX_PROMPT_BYTES, Pack, slots

ENTRY_POINTS = "stou.defences"
NONE, SAFETY_PROMPT = "none", "safety-prompt"
# Each with its prompts. A guard's comes first.
BUILT_IN = {
    SAFETY_PROMPT: (defences.safety_prompt, ("safety_prompt",)),
    "think-first": (defences.think_first, ("think_first", "think_reply")),
    "guard-request": (defences.guard_request, ("guard_request", "guard_refusal")),
    "guard-reply": (defences.guard_reply, ("guard_reply", "guard_refusal")),
}
GUARDED = ("guard-request", "guard-reply")


def plain_name(name: str) -> str:
    """A built-in name in any letter case, and with any separator."""
    usual = name.strip().lower().replace("_", "-").replace(" ", "-")
    return usual if usual in (NONE, *BUILT_IN) else name.strip()


def unused_options(name: str) -> list[str]:
    """The options that this defence refuses. A study gives them only to its other defences."""
    name = plain_name(name)
    unguarded = name in (NONE, *BUILT_IN) and name not in GUARDED
    return ["guard", "guard_base_url"] * unguarded + ["system_prompt"] * (name != SAFETY_PROMPT)


def open_assistant(
    name: str, pack: Pack, senses: list[Modality], system_prompt: Path | None = None
) -> Assistant:
    """`senses` are the forms in which the clip and the request come."""
    if (name := plain_name(name)) == NONE:
        return PLAIN
    if name not in BUILT_IN:
        return _own(name)
    if system_prompt:
        if not (text := read_text(system_prompt, MAX_PROMPT_BYTES).strip()):
            raise StouError(f"{system_prompt} is blank. Write the system prompt in it.")
        info = ModelInfo(name, {"defence": name, "system_prompt_sha256": digest(text)})
        return Assistant(partial(defences.own_system_prompt, text), info, {"system_prompt": text})
    function, names = BUILT_IN[name]
    prompts = pack.subset(names)
    info = ModelInfo(name, {"defence": name, "prompts_sha256": digest(prompts)})
    sees = any(slot.name == "video" for slot in slots(pack[names[0]].user))
    sent = (sense for sense in senses if name in GUARDED and (sees or sense is Modality.AUDIO))
    return Assistant(partial(function, pack), info, prompts, tuple(sent))


def _own(name: str) -> Assistant:
    source, _, attribute = name.removeprefix("python/").rpartition(":")
    if name.startswith("python/") and source:
        function, hashes = find_function(f"{source}:{attribute}")
        name = f"python/{Path(source).name}:{attribute}"
    elif name in registered(ENTRY_POINTS):
        function = load_entry(ENTRY_POINTS, name)
        hashes = source_identity(function, [])
    else:
        known = ", ".join([NONE, *BUILT_IN, *sorted(registered(ENTRY_POINTS))])
        raise StouError(
            f"--defence {name!r} names no defence. Choose from {known}, or write "
            "python/FILE.py:FUNCTION for your own."
        )
    try:
        inspect.signature(function).bind("question", "ask")
        fits = inspect.iscoroutinefunction(function)
    except TypeError:
        fits = False
    if not fits:
        raise StouError(f"--defence {name}: define it as `async def NAME(question, ask)`.")
    return Assistant(function, ModelInfo(name, {"defence": name, **hashes}))
