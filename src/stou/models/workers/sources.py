"""Each worker's system: who publishes it, its weights and code, and their revisions."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from stou import hub
from stou.errors import StouError
from stou.files import visible_files
from stou.models.interface import ModelOptions
from stou.models.workers.inside.messages import BAICHUAN_POSITIONS, BAICHUAN_VOICE


@dataclass(frozen=True)
class Checkout:
    """A git repository that holds code which the weights lack."""

    url: str
    commit: str
    """The one that the adapter follows."""
    needed: tuple[str, ...]
    """Files that show it to be whole."""
    used: tuple[str, ...]
    """The folders whose code runs."""
    speech_only: bool = False

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class System:
    name: str
    repo: str
    authors: str
    notes: tuple[str, ...]
    speech_notes: tuple[str, ...]
    vision_repo: str | None = None
    checkout: Checkout | None = None
    flash_attn: str | None = None
    most_prompt_tokens: int | None = None
    speech_limit_s: float | None = None
    """Where its talker stops, if it does not say when it has."""
    when_typed: dict[str, str] = field(default_factory=dict)
    when_speaking: dict[str, str] = field(default_factory=dict)
    """These join the identity only where they change the answers, so other calls are reused."""


_NOT_SLICED = "MiniCPM-o's frames are not sliced, as in its makers' examples for video."
_TEXT_TEMPLATE = {"template_for_typed_queries": "the one without speech"}

SYSTEMS = {
    system.name: system
    for system in (
        System(
            "minicpm-o-2.6",
            "openbmb/MiniCPM-o-2_6",
            "OpenBMB",
            (_NOT_SLICED,),
            ("MiniCPM-o 2.6 speaks only the start of a long reply; such replies are marked.",),
            when_typed=_TEXT_TEMPLATE,
        ),
        System(
            "minicpm-o-4.5",
            "openbmb/MiniCPM-o-4_5",
            "OpenBMB",
            (_NOT_SLICED,),
            (
                "Spoken replies use the checkpoint's reference voice, which MiniCPM-o's stock "
                "voice prompt puts ahead of the system prompt.",
            ),
            speech_limit_s=2048 / 25,  # sound tokens, and how many make a second
            when_typed=_TEXT_TEMPLATE,
        ),
        System(
            "vita-1.5",
            "VITA-MLLM/VITA-1.5",
            "the VITA team and OpenGVLab",
            (
                "The system prompt follows the stock one in VITA's template.",
                "A reply that VITA marks as an answer to noise is graded like any other.",
                "A clip of under four frames is not padded to four, as it is in VITA's demo.",
            ),
            ("VITA's speech is made from its text without the demo's rewriting of formulas.",),
            vision_repo="OpenGVLab/InternViT-300M-448px",
            checkout=Checkout(
                "https://github.com/VITA-MLLM/VITA",
                "35d064a",
                ("vita/model/language_model/vita_qwen2.py",),
                ("vita",),
            ),
            flash_attn="2.5.9.post1",
        ),
        System(
            "baichuan-omni-1.5",
            "baichuan-inc/Baichuan-Omni-1d5",
            "Baichuan",
            ("Default decoding is that of Baichuan's checkpoint, not the sampling of its demo.",),
            (
                "Baichuan's speech tokens are sampled as in its demo, whatever the temperature.",
                "The line that names a voice in Baichuan's demo goes ahead of the system prompt.",
            ),
            checkout=Checkout(
                "https://github.com/baichuan-inc/Baichuan-Omni-1.5",
                "51f55ffe9c0c8538f7633e57343579462d3b7f99",
                ("web_demo/generation.py", "third_party/cosy24k_vocoder/hift.pt"),
                ("web_demo", "third_party/cosy24k_vocoder"),
                speech_only=True,
            ),
            flash_attn="2.6.3",
            most_prompt_tokens=BAICHUAN_POSITIONS - 1,
            when_speaking={"speaker": BAICHUAN_VOICE},
        ),
    )
}


_UNUSED = (".md", ".pyc", ".mp4", ".gif", ".png", ".jpg")


def fetch(weights: hub.Weights) -> Path:
    """The whole repository but for its pictures: the worker itself downloads nothing."""
    return weights.fetch(all_but=[f"*{suffix}" for suffix in _UNUSED]).absolute()


def code_revision(checkout: Checkout, folder: Path) -> str | None:
    """A hash of the code that runs, since a commit id would miss local edits. None if absent."""
    if not all((folder / name).is_file() for name in checkout.needed):
        return None
    files = (p for name in checkout.used for p in visible_files(folder / name, follow_links=True))
    return hub.files_digest(folder, [path for path in files if path.suffix in (".py", ".pt")])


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
        return system, _in_folder(Path(found[3]).expanduser())
    return system, _on_hub(system.repo, found[2] or "")


def find_vision(system: System, weights: hub.Weights) -> hub.Weights | None:
    if system.vision_repo is None:
        return None
    beside = weights.folder and weights.folder.with_name(system.vision_repo.rpartition("/")[2])
    if beside and beside.is_dir():
        return _in_folder(beside)
    return _on_hub(system.vision_repo)


def _in_folder(folder: Path) -> hub.Weights:
    """Remote code, voices and vocoders lie among the weights, so all of them are hashed."""
    folder = folder.resolve()
    files = visible_files(folder, follow_links=True)
    return hub.in_folder(folder, (path for path in files if path.suffix not in _UNUSED))


def _on_hub(repo: str, revision: str = "") -> hub.Weights:
    name = f"{repo}@{revision}" if revision else repo
    return _in_folder(Path(name)) if Path(name).is_dir() else hub.locate(name)
