"""The models that have short names, and how to run each."""

from collections.abc import Iterator, Mapping
from typing import Any

from stou.models.openai.dialects import DIALECTS, launch_command
from stou.models.presets import Preset

_NEEDS = {
    "hf": "in this process; needs the 'local' extra",
    "worker": "in an environment of its own; needs --worker-python and --trust-remote-code",
    "gemini": "hosted; needs GEMINI_API_KEY",
    "gemini-live": "hosted; needs GEMINI_API_KEY",
    **{name: f"hosted; needs {d.key_variable}" for name, d in DIALECTS.items() if not d.launch},
}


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
    if provider in _NEEDS and provider != "openai":
        yield f"            {_NEEDS[provider]}"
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
    if preset.note:
        yield preset.note
