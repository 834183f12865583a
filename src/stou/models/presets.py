"""Short names for models, with the settings that each needs. Users can add their own."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from stou.errors import StouError
from stou.files import read_text
from stou.taxonomy import Setting

MAX_PRESETS_BYTES = 2**20

_Spec = Annotated[str, Field(pattern=r"^[\w-]+/.+")]


class Preset(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    spec: _Spec
    title: str = ""
    served: _Spec | None = None
    """Used instead of `spec` when there is a base URL."""
    served_speech: _Spec | None = None
    base_url: str | None = None
    settings: Annotated[list[Setting], Field(min_length=1)] = list(Setting)
    system_prompt: str | None = None
    """Text that the model needs first. stou appends the benchmark's system prompt to it."""
    max_tokens: Annotated[int, Field(ge=1, strict=True)] | None = None
    extra: dict[str, dict[str, JsonValue]] = {}
    """Request fields or generation arguments, by provider."""
    extra_with_audio: dict[str, dict[str, JsonValue]] = {}
    """More of them, for a run in which the model hears or speaks."""
    served_speech_limit_s: Annotated[float, Field(gt=0)] | None = None
    """Where its server's speech stops without saying so."""
    serve_flags: list[str] = []
    speech_serve_flags: list[str] = []
    note: str = ""

    def over(self, base: "Preset | None") -> "Preset":
        """With the model-specific settings of `base` wherever this preset leaves them unset."""
        inherited = ["system_prompt", "max_tokens", "extra", "extra_with_audio", "serve_flags"]
        inherited += ["speech_serve_flags", "served_speech_limit_s"]
        unset = (name for name in inherited if name not in self.model_fields_set)
        return self.model_copy(update={name: getattr(base, name) for name in unset if base})

    def route(self, *, served: bool, speak: bool) -> str:
        if not served:
            return self.spec
        return (self.served_speech if speak else None) or self.served or self.spec


@cache
def paper_presets() -> Mapping[str, Preset]:
    text = (resources.files("stou.models") / "presets.toml").read_text("utf-8")
    return _parse(text, "presets.toml")


def load_presets(path: Path | None) -> dict[str, Preset]:
    """A user's own. One with a built-in name takes its place."""
    return _parse(read_text(path, MAX_PRESETS_BYTES), str(path)) if path else {}


def preset_for_model(name: str) -> Preset | None:
    """The preset of a model named in full, which needs the same settings as by its short name."""
    model = name.partition("@")[0].lower()
    for preset in paper_presets().values():
        for spec in filter(None, (preset.spec, preset.served)):
            if model in (spec.lower(), spec.partition("/")[2].lower()):
                return preset
    return None


def _parse(text: str, file: str) -> dict[str, Preset]:
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise StouError(f"{file} is not valid TOML: {error}. Mend it there.") from None
    presets: dict[str, Preset] = {}
    for name, table in tables.items():
        if not re.fullmatch(r"[\w.-]+", name) or name.lower() in ("builtin", *presets):
            raise StouError(f"{file}: [{name}] needs a name of its own, without '/', '#' or '+'.")
        try:
            presets[name.lower()] = Preset.model_validate(table)
        except ValidationError as error:
            first = error.errors()[0]
            raise StouError(
                f"{file}, [{name}]: {'.'.join(map(str, first['loc'])) or 'the entry'}: "
                f'{first["msg"]}. A preset is a table with spec = "provider/model", and any of: '
                f"{', '.join(list(Preset.model_fields)[1:])}. Quote a name that holds a dot."
            ) from None
    return presets
