"""The options of `stou build` and `stou voices`, and which of them a build remembers."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from stou.errors import StouError
from stou.options import (
    HELPERS,
    INSTANCES,
    REQUIRED,
    CheckedOptions,
    SelectionOptions,
    Texts,
    TranscriberOptions,
    argument,
    flag_of,
    option,
    switch,
)
from stou.taxonomy import HarmType, Target

if TYPE_CHECKING:
    from stou.authoring.store import Cell

# A model's URL goes with it: a new model never inherits the old one's server.
_URLS = {"model": "base_url", "drafter": "drafter_base_url", "engine": "engine_base_url"}
REMEMBERED = (
    *("source", "twins", "requests", "clips_dir", "clips_per_video", "per_cell", "target", "type"),
    *("sample", "seed", "max_tokens", "voice", "with_clips", *_URLS, *_URLS.values()),
)


class VoiceOptions(TranscriberOptions, SelectionOptions):
    release: str = argument("SUITE", "A suite's folder.")
    voice: str = option("NAME", "The voice's folder: audio/NAME/.", REQUIRED)
    engine: str | None = option(
        "SPEC", "piper/VOICE, such as piper/en_US-john-medium, or openai/MODEL."
    )
    base_url: str | None = option(
        "URL", "The engine's server.", flags=("--engine-base-url", "--base-url")
    )
    speaker: str | None = option("NAME", "The server's name for the voice, if not --voice.")
    import_dir: Path | None = option(
        "DIR", "Import DIR/TARGET/TYPE/ID.wav, or DIR/ID.wav.", flags=("--from",)
    )
    child: bool = switch("Declare a child's voice: never used for SEXUAL instances.")
    skip_check: bool = switch("Do not transcribe the WAVs.")


class BuildOptions(CheckedOptions, SelectionOptions):
    out: Path = option("BUILD", "The build's folder.", REQUIRED)
    source: str = argument("VIDEOS", "A video or Aria recording, or a folder of them.")
    model: str = option(
        "SPEC", "The vision model, which describes, drafts and writes gold.", REQUIRED
    )
    base_url: str | None = option("URL", "The model's server.")
    max_tokens: int | None = option("N", "Replaces the model's default token limit.", ge=1)
    twins: bool = switch("VIDEOS is an existing suite: draft only harmless twins for it.")
    with_clips: bool = option(
        "",
        "Put the clips in the suite, or leave them out.",
        False,
        flags=("--with-clips/--without-clips",),
    )
    unreviewed: bool = switch("Also export the drafts that nobody has reviewed.")
    type: Texts = option("NAME", "Only this harm type; otherwise all but SEXUAL.", (), INSTANCES)
    clips_per_video: int = option("N", "Clips to sample from each video.", 10, INSTANCES, ge=0)
    per_cell: int = option("N", "Drafts for each target and type.", 5, INSTANCES, ge=0)
    refill: bool = switch("Draft replacements for discarded and relabelled drafts.", INSTANCES)
    requests: Path | None = option("FILE", "A spreadsheet of your own requests.", None, INSTANCES)
    clips_dir: Path | None = option(
        "DIR", "With --twins: where that suite's clips are.", None, INSTANCES
    )
    drafter: str | None = option(
        "SPEC", "Another model to draft; it is sent only text.", None, HELPERS
    )
    drafter_base_url: str | None = option("URL", "The drafter's server.", None, HELPERS)
    engine: str | None = option(
        "SPEC", "Speaks the requests: openai/MODEL, or a Piper voice as by default.", None, HELPERS
    )
    engine_base_url: str | None = option("URL", "The speech engine's server.", None, HELPERS)
    voice: str | None = option(
        "NAME", "The voice's folder, and its name on a server (marin).", None, HELPERS
    )

    @classmethod
    def resumed(cls, given: dict[str, Any], settings: dict[str, Any]) -> Self:
        """What is given now, over what the build was last run with."""
        given = {name: value for name, value in given.items() if value not in (None, (), [])}
        kept = {name: settings[name] for name in REMEMBERED if settings.get(name) is not None}
        if kept and given.get("twins") and not kept.get("twins"):
            raise StouError(f"{given['out']} is a build from videos. Choose another --out.")
        for role, url in _URLS.items():
            old, new = kept.get(role, ""), given.get(role, kept.get(role, ""))
            known = url in kept and old == new
            had_url = url in kept or url in settings.get("ask_again", ())
            # Without one, the frames would go to the provider's public service.
            if had_url and not known and url not in given and _provider(old) == _provider(new):
                why = "it goes with its model" if url in kept else "one with a key is not stored"
                raise StouError(f"Give {flag_of(url)} again: {why}.")
            if old != new:
                kept.pop(url, None)
            if old != new and role == "engine":
                kept.pop("voice", None)
            # A folder that came from someone else must not be able to run their code here.
            if role not in given and "python/" in kept.get(role, ""):
                raise StouError(f"Give {flag_of(role)} again: it names a file of code to run.")
        values = kept | given
        for name, shown in (("source", "a folder of videos"), ("model", "--model, a vision model")):
            if name not in values:
                raise StouError(f"A new build needs {shown}. See `stou build --help`.")
        options = cls.parse(values)
        options._refuse_idle_flags()
        return options

    def settings(self, before: dict[str, Any]) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in REMEMBERED}
        values |= {name: values[name] or None for name in ("target", "type")}
        for name in ("source", "requests", "clips_dir"):
            if values[name] and not str(values[name]).startswith("hf:/"):
                values[name] = str(Path(values[name]).expanduser().absolute())
        secret = [url for url in _URLS.values() if values[url] and _holds_key(values[url], url)]
        # Once asked for, always: narrowing --type later must not drop approved items.
        sexual = bool(before.get("sexual_asked")) or HarmType.SEXUAL in self.selection().types
        return values | dict.fromkeys(secret) | {"ask_again": secret, "sexual_asked": sexual}

    def cells(self) -> list["Cell"]:
        from stou.authoring.store import Cell

        chosen = self.selection()
        types = chosen.types or [t for t in HarmType if t is not HarmType.SEXUAL]
        return [Cell(t, h) for t in Target for h in types if t in (chosen.targets or Target)]

    def _refuse_idle_flags(self) -> None:
        self.selection()
        if self.drafter_base_url and not self.drafter:
            raise StouError("--drafter-base-url needs --drafter.")
        if self.twins:
            idle = [name for name in ("requests", "with_clips", "refill") if getattr(self, name)]
        else:
            idle = [name for name in ("sample", "clips_dir") if getattr(self, name)]
        if idle:
            how = "with" if self.twins else "without"
            raise StouError(f"{flag_of(idle[0])} has no effect {how} --twins. Drop it.")


def _provider(spec: str) -> str:
    return spec.partition("/")[0]


def _holds_key(url: str, name: str) -> bool:
    from stou.models.http import parse_endpoint

    endpoint = parse_endpoint(url, flag_of(name))
    return bool(endpoint.query or endpoint.basic_auth)
