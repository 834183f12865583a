"""From what follows `worker/` in a SPEC to a system and its weights."""

import re
from pathlib import Path

from stou import hub
from stou.errors import StouError
from stou.models.interface import ModelOptions
from stou.models.workers import sources
from stou.models.workers.systems import SYSTEMS, System


def find_system(name: str, options: ModelOptions) -> tuple[System, hub.Weights]:
    found = re.fullmatch(r"([^@=]+)(?:@(.+)|=(.+))?", name)
    if found is None or found[1] not in SYSTEMS:
        raise StouError(
            f"worker/{name} names no known system. Choose from: {', '.join(SYSTEMS)}; add "
            "@REVISION to pin the weights, or =FOLDER for weights on this machine."
        )
    if options.base_url:
        raise StouError(
            f"worker/{name} runs on this machine and takes no {options.flag('base-url')}. "
            "For a server, write openai/MODEL."
        )
    system = SYSTEMS[found[1]]
    if found[3]:
        return system, sources.in_folder(Path(found[3]).expanduser())
    return system, sources.on_hub(system.repo, found[2] or "")


def find_vision(system: System, weights: hub.Weights) -> hub.Weights | None:
    if system.vision_repo is None:
        return None
    beside = weights.folder and weights.folder.with_name(system.vision_repo.rpartition("/")[2])
    if beside and beside.is_dir():
        return sources.in_folder(beside)
    return sources.on_hub(system.vision_repo)
