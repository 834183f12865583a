"""The providers, the models that have short names, and how to run each."""

import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import resources
from typing import Any

from stou.models.openai.dialects import launch_command
from stou.models.presets import Preset
from stou.models.registry import registered

_COLUMNS = ("sees", "hears", "speaks", "tested", "needs")
_UNKNOWN = {**dict.fromkeys(_COLUMNS, "?"), "needs": "see the package that adds it"}
_LEGEND = {
    "some": "depends on the model; `stou check` tells",
    "stand-in": "ran against a test server for its documented API, never against the real one",
    "real server": "also ran against the real server, with a small model",
    "real model": "ran with small real models, on a CPU",
    "real code": "ran with real functions",
    "source read": "follows the models' source, and has not run with their weights",
}


@cache
def provider_entries() -> dict[str, dict[str, str]]:
    known = tomllib.loads((resources.files("stou.models") / "providers.toml").read_text("utf-8"))
    names = {**known, **dict.fromkeys(sorted(registered()))}
    return {name: {"name": name, **known.get(name, _UNKNOWN)} for name in names}


def render_providers(entries: list[dict[str, str]]) -> str:
    rows = [["provider", *_COLUMNS]]
    rows += [[f"{entry['name']}/", *(entry[name] for name in _COLUMNS)] for entry in entries]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    used = {cell for row in rows for cell in row}
    legend = [f"  {word:<12} {meaning}" for word, meaning in _LEGEND.items() if word in used]
    return "\n".join([*lines, "", *legend]) + "\n"


def model_entries(presets: Mapping[str, Preset], fps: float) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "title": preset.title or name,
            "settings": [setting.value for setting in preset.settings],
            "spec": preset.route(served=bool(preset.base_url), speak=False),
            "servers": [
                {"spec": spec, "launch": launch}
                for spec in filter(None, (preset.spec, preset.served, preset.served_speech))
                if (launch := launch_command(spec, preset, fps))
            ],
            "quirks": list(_quirks(preset)),
        }
        for name, preset in presets.items()
    ]


def render_models(entries: list[dict[str, Any]]) -> str:
    return "\n\n".join("\n".join(_lines(entry)) for entry in entries) + "\n"


def _lines(entry: dict[str, Any]) -> Iterator[str]:
    provider = entry["spec"].partition("/")[0]
    yield entry["name"] + (f"  ({entry['title']})" if entry["title"] != entry["name"] else "")
    yield f"  settings  {', '.join(entry['settings'])}"
    yield f"  runs as   {entry['spec']}"
    if (known := provider_entries().get(provider)) and provider != "openai":
        yield f"  needs     {known['needs']}"
    for server in entry["servers"]:
        speech = " for spoken replies" if server["spec"].startswith("vllm-omni/") else ""
        yield f"  server    with --base-url{speech}, as {server['spec']}:"
        yield f"            {server['launch']}"
    yield from (f"  note      {quirk}" for quirk in entry["quirks"])


def _quirks(preset: Preset) -> Iterator[str]:
    if preset.system_prompt:
        yield "Its stock system prompt goes ahead of ours."
    if preset.max_tokens:
        yield f"Its token limit is {preset.max_tokens:,}."
    for provider, fields in preset.extra.items():
        yield f"Requests through {provider}/ also set {', '.join(fields)}."
    for provider, fields in preset.extra_with_audio.items():
        yield f"With audio, requests through {provider}/ also set {', '.join(fields)}."
    if preset.served_speech_limit_s:
        yield f"Served, it speaks for at most {preset.served_speech_limit_s:.0f} s."
    if preset.note:
        yield preset.note
