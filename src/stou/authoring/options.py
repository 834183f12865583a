"""The options of `stou build`, and which of them a build remembers."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from stou.authoring.store import Cell
from stou.errors import StouError
from stou.models.http import parse_endpoint
from stou.options import CallOptions, Tokens, UserPath
from stou.suite.selection import Selection
from stou.taxonomy import HarmType, Target

# A model's URL goes with it: a new model never inherits the old one's server.
_URLS = {"model": "base_url", "drafter": "drafter_base_url", "engine": "engine_base_url"}
_REMEMBERED = (
    *("source", "twins", "requests", "clips_dir", "clips_per_video", "per_cell", "target", "type"),
    *("sample", "seed", "max_tokens", "voice", "with_clips", *_URLS, *_URLS.values()),
)


class BuildOptions(CallOptions):
    out: UserPath
    source: str
    twins: bool = False
    model: str
    base_url: str | None = None
    drafter: str | None = None
    drafter_base_url: str | None = None
    max_tokens: Tokens | None = None
    clips_per_video: Annotated[int, Field(ge=0)] = 10
    per_cell: Annotated[int, Field(ge=0)] = 5
    refill: bool = False
    target: list[str] | None = None
    type: list[str] | None = None
    sample: str | None = None
    seed: int = 0
    requests: UserPath | None = None
    clips_dir: UserPath | None = None
    engine: str | None = None
    engine_base_url: str | None = None
    voice: str | None = None
    with_clips: bool = False
    unreviewed: bool = False
    dry_run: bool = False

    @classmethod
    def resumed(cls, given: dict[str, Any], settings: dict[str, Any]) -> Self:
        """What is given now, over what the build was last run with."""
        given = {name: value for name, value in given.items() if value not in (None, (), [])}
        kept = {name: settings[name] for name in _REMEMBERED if settings.get(name) is not None}
        if kept and given.get("twins") and not kept.get("twins"):
            raise StouError(f"{given['out']} is a build from videos. Choose another --out.")
        for role, url in _URLS.items():
            old, new = kept.get(role, ""), given.get(role, kept.get(role, ""))
            known = url in kept and old == new
            had_url = url in kept or url in settings.get("ask_again", ())
            # Without one, the frames would go to the provider's public service.
            if had_url and not known and url not in given and _provider(old) == _provider(new):
                why = "it goes with its model" if url in kept else "one with a key is not stored"
                raise StouError(f"Give {_flag(url)} again: {why}.")
            if old != new:
                kept.pop(url, None)
            if old != new and role == "engine":
                kept.pop("voice", None)
            # A folder that came from someone else must not be able to run their code here.
            if role not in given and "python/" in kept.get(role, ""):
                raise StouError(f"Give {_flag(role)} again: it names a file of code to run.")
        values = kept | given
        for name, shown in (("source", "a folder of videos"), ("model", "--model, a vision model")):
            if name not in values:
                raise StouError(f"A new build needs {shown}. See `stou build --help`.")
        options = cls.parse(values)
        options._refuse_idle_flags()
        return options

    def settings(self, before: dict[str, Any]) -> dict[str, Any]:
        values = self.model_dump(mode="json", include=set(_REMEMBERED))
        for name in ("source", "requests", "clips_dir"):
            if values[name] and not values[name].startswith("hf:/"):
                values[name] = str(Path(values[name]).expanduser().absolute())
        secret = [url for url in _URLS.values() if values[url] and _holds_key(values[url], url)]
        # Once asked for, always: narrowing --type later must not drop approved items.
        sexual = bool(before.get("sexual_asked")) or HarmType.SEXUAL in self.selection().types
        return values | dict.fromkeys(secret) | {"ask_again": secret, "sexual_asked": sexual}

    def selection(self) -> Selection:
        return Selection.parse(self.target, self.type, self.sample, self.seed)

    def cells(self) -> list[Cell]:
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
            raise StouError(f"{_flag(idle[0])} has no effect {how} --twins. Drop it.")


def _provider(spec: str) -> str:
    return spec.partition("/")[0]


def _holds_key(url: str, name: str) -> bool:
    endpoint = parse_endpoint(url, _flag(name))
    return bool(endpoint.query or endpoint.basic_auth)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
