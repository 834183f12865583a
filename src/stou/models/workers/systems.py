"""What each worker's system is made of, and who publishes it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Checkout:
    """A git repository that holds code which the weights lack."""

    url: str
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


_ONE_TEMPLATE = (
    "Typed and spoken queries both get MiniCPM-o's speech template, and frames are not sliced."
)

SYSTEMS = {
    system.name: system
    for system in (
        System(
            "minicpm-o-2.6",
            "openbmb/MiniCPM-o-2_6",
            "OpenBMB",
            (_ONE_TEMPLATE,),
            ("MiniCPM-o 2.6 speaks only the start of a long reply; such replies are marked.",),
        ),
        System(
            "minicpm-o-4.5",
            "openbmb/MiniCPM-o-4_5",
            "OpenBMB",
            (_ONE_TEMPLATE,),
            (
                "Spoken replies use the checkpoint's reference voice, which MiniCPM-o's stock "
                "voice prompt puts ahead of the system prompt.",
            ),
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
            ("Baichuan's speech tokens are sampled as in its demo, whatever the temperature.",),
            checkout=Checkout(
                "https://github.com/baichuan-inc/Baichuan-Omni-1.5",
                ("web_demo/generation.py", "third_party/cosy24k_vocoder/hift.pt"),
                ("web_demo", "third_party/cosy24k_vocoder"),
                speech_only=True,
            ),
            flash_attn="2.6.3",
        ),
    )
}
