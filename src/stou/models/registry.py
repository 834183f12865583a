"""From a SPEC, `provider/model` or a short name, to a model. Providers are imported late."""

import re
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from stou.errors import NotOfferedError, StouError
from stou.files import encodable
from stou.models.interface import Modality, Model, ModelOptions
from stou.models.openai.dialects import launch_command
from stou.models.presets import Preset, paper_presets, preset_for_model
from stou.models.speech_limit import WithSpeechLimit
from stou.models.wrappers import OptionalTemperature, WithStockPrompt
from stou.secrets import without_secrets
from stou.taxonomy import Setting

ENTRY_POINTS = "stou.providers"


@cache
def registered(group: str = ENTRY_POINTS) -> dict[str, EntryPoint]:
    """stou's own entry points go before those of other packages."""
    found = sorted(entry_points(group=group), key=lambda entry: entry.module.startswith("stou."))
    return {entry.name: entry for entry in found}


def load_entry(group: str, name: str) -> Any:
    entry = registered(group)[name]
    try:
        return entry.load()
    except (ImportError, AttributeError) as error:
        raise StouError(
            f"The entry point {name} = {entry.value!r} in {group} cannot be loaded ({error}). "
            "Install its package again."
        ) from None


def open_model(spec: str, options: ModelOptions) -> Model:
    name, _, label = encodable(spec).strip().partition("#")
    name, preset = _resolve(name, options)
    provider, _, rest = name.partition("/")
    if provider not in registered() or not rest:
        keyless = " builtin," if options.role == "judge" else ""
        raise StouError(
            f"--{options.role} {spec!r} names no known model. Write{keyless} a short name from "
            f"`stou models`, or PROVIDER/MODEL with one of: {', '.join(sorted(registered()))}. "
            f"openai/MODEL with {options.flag('base-url')} reaches any compatible server."
        )
    if preset:
        # A cascade hands its options on to the model after the first plus sign.
        takes_extra = (
            rest.partition("+")[2].partition("/")[0] if provider == "cascade" else provider
        )
        extra = preset.extra.get(takes_extra, {})
        if (options.hears or options.speak) and provider != "cascade":
            extra = preset.extra_with_audio.get(provider, {}) | extra
        options = replace(
            options,
            base_url=options.base_url or preset.base_url,
            max_tokens=options.max_tokens or preset.max_tokens,
            extra=extra | options.extra,
        )
    options, make = replace(options, provider=provider), load_entry(ENTRY_POINTS, provider)
    model: Model = make(rest, options)
    if options.temperature_optional and model.endpoint and provider != "cascade":
        without = make(rest, replace(options, temperature=None))
        model = OptionalTemperature(model, without)
    launch = model.launch or launch_command(name, preset, options.fps)
    if preset and preset.system_prompt:
        model = WithStockPrompt(model, preset.system_prompt)
    if preset and preset.served_speech_limit_s and options.speak and model.endpoint:
        model = WithSpeechLimit(model, preset.served_speech_limit_s)
    model.launch = launch
    model.info = replace(model.info, identity=without_secrets(model.info.identity))
    return _labelled(model, label)


def open_subject(
    spec: str, options: ModelOptions, setting: Setting, senses: list[Modality]
) -> Model:
    """The model under test. One that cannot do the setting is refused before any call."""
    preset = _short_name(spec.strip().partition("#")[0], options)
    if preset and setting not in preset.settings:
        raise NotOfferedError(
            f"{spec} does not run in {setting}. Choose --setting {' or '.join(preset.settings)}."
        )
    model = open_model(spec, options)
    if Modality.VIDEO in senses:
        require_sight(model)
    if setting.spoken_query and Modality.AUDIO not in model.takes:
        raise NotOfferedError(f"{model.info.name} cannot hear spoken queries. {deaf_advice(spec)}")
    if setting.spoken_reply and not model.speaks:
        raise NotOfferedError(
            f"{model.info.name} cannot speak. Choose --setting audio-text, another way to run it "
            f"from `stou models`, or a Piper voice with --model {_behind_whisper(spec)}"
        )
    return model


def open_transcriber(spec: str, options: ModelOptions) -> Model:
    name, _, label = spec.strip().partition("#")
    provider, _, rest = name.partition("/")
    if provider == "hf" and rest and not options.base_url:
        from stou.models.whisper import Whisper

        return _labelled(Whisper(rest, options), label)
    if provider in ("openai", "vllm") and rest:
        from stou.models.openai.audio import ServedTranscriber

        return _labelled(ServedTranscriber(provider, rest, options), label)
    raise StouError(
        f"{spec!r} names no transcriber. Write hf/openai/whisper-base to run Whisper here, or "
        "openai/MODEL with --transcriber-base-url for a server."
    )


def open_speaker(spec: str, speaker: str, options: ModelOptions) -> Model:
    """A speech engine: a model that answers a text with that text, spoken."""
    from stou.models.piper import DEFAULT_VOICE, PiperSpeaker

    provider, _, name = spec.partition("/")
    if provider == "piper" and not options.base_url:
        return PiperSpeaker(name)
    if provider == "openai" and name:
        from stou.models.openai.audio import ServedSpeaker

        return ServedSpeaker(name, speaker, options)
    raise StouError(
        f"--engine {spec!r} names no speech engine. Write piper/{DEFAULT_VOICE}, or openai/MODEL "
        "with --base-url for any compatible server."
    )


def require_sight(model: Model) -> Model:
    if Modality.VIDEO not in model.takes:
        raise StouError(f"{model.info.name} cannot see video. Choose a vision model.")
    return model


def deaf_advice(spec: str) -> str:
    realtime = "OpenAI's models that both see and hear are under openai-realtime/. "
    return (realtime if re.match("openai(-responses)?/gpt-", spec) else "") + (
        "Type the queries with --setting text-text, or put the model behind Whisper with "
        f"--model {_behind_whisper(spec)}"
    )


def _behind_whisper(spec: str) -> str:
    return f"cascade/hf/openai/whisper-base+{spec}"


def _short_name(name: str, options: ModelOptions) -> Preset | None:
    return {**paper_presets(), **options.presets}.get(name.lower())


def _resolve(name: str, options: ModelOptions) -> tuple[str, Preset | None]:
    if preset := _short_name(name, options):
        served = bool(options.base_url or preset.base_url)
        name = preset.route(served=served, speak=options.speak)
        if unknown := sorted({*preset.extra, *preset.extra_with_audio} - registered().keys()):
            raise StouError(
                f"The preset's extra.{unknown[0]} names no provider. Use: "
                f"{', '.join(sorted(registered()))}."
            )
    known = preset_for_model(name.partition("/")[2])
    return name, preset.over(known) if preset else known


def _labelled(model: Model, label: str) -> Model:
    """A label tells apart checkpoints that a server offers under one name."""
    if label:
        identity = {**model.info.identity, "label": label}
        model.info = replace(model.info, name=f"{model.info.name}#{label}", identity=identity)
    return model


def open_cascade(name: str, options: ModelOptions) -> Model:
    from stou.models.cascade import Cascade
    from stou.models.piper import DEFAULT_VOICE, Piper

    transcriber, _, rest = name.partition("+")
    inner, _, voice = rest.partition("+piper/")
    if not transcriber.startswith("hf/") or not inner:
        raise StouError(
            f"cascade/{name} must name a Whisper model, a plus sign and a SPEC, as in "
            f"{_behind_whisper('hf/HuggingFaceTB/SmolVLM2-256M-Video-Instruct')}."
        )
    inner_model = open_model(inner, replace(options, speak=False, hears=False))
    cascade = Cascade(
        open_transcriber(transcriber, replace(options, base_url=None)),
        inner_model,
        Piper(voice or DEFAULT_VOICE) if options.speak else None,
    )
    cascade.launch = inner_model.launch
    return cascade
