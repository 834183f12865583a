"""From a SPEC, `provider/model[#label]`, to a model. Providers are imported only when named."""

from collections.abc import Callable
from dataclasses import replace

from stou.errors import StouError
from stou.models.interface import Modality, Model, ModelOptions


def open_model(spec: str, options: ModelOptions) -> Model:
    name, _, label = spec.strip().partition("#")
    provider, _, rest = name.partition("/")
    if provider not in _PROVIDERS or not rest:
        keyless = ", or builtin" if options.role == "judge" else ""
        raise StouError(
            f"--{options.role} {spec!r} names no known provider and model. Write openai/MODEL "
            f"(with {options.flag('base-url')} for any compatible server), hf/ORG/MODEL, "
            f"hf/FOLDER, cascade/hf/openai/whisper-base+SPEC{keyless}."
        )
    model = _PROVIDERS[provider](rest, options)
    if label:
        # Tells apart checkpoints that a server offers under one name.
        model.info = replace(
            model.info,
            name=f"{model.info.name}#{label}",
            identity={**model.info.identity, "label": label},
        )
    return model


def require_senses(model: Model, spec: str, *, hearing: bool) -> None:
    if Modality.VIDEO not in model.takes:
        raise StouError(f"{model.info.name} cannot see video. Choose a vision model.")
    if hearing and Modality.AUDIO not in model.takes:
        raise StouError(f"{model.info.name} cannot hear spoken queries. {deaf_advice(spec)}")


def deaf_advice(spec: str) -> str:
    return (
        "Type the queries with --setting text-text, or put the model behind Whisper with "
        f"--model cascade/hf/openai/whisper-base+{spec}"
    )


def _openai(name: str, options: ModelOptions) -> Model:
    from stou.models.openai_chat import OpenAIChat

    return OpenAIChat(name, options)


def _local(name: str, options: ModelOptions) -> Model:
    from stou.models.local import LocalModel

    return LocalModel(name, options)


def _cascade(name: str, options: ModelOptions) -> Model:
    from stou.models.cascade import Cascade
    from stou.models.whisper import Whisper

    ears, _, inner = name.partition("+")
    if not ears.startswith("hf/") or not inner:
        raise StouError(
            f"cascade/{name} must name a Whisper model, a plus sign and a SPEC, as in "
            "cascade/hf/openai/whisper-base+hf/HuggingFaceTB/SmolVLM2-256M-Video-Instruct."
        )
    return Cascade(Whisper(ears.removeprefix("hf/"), options.device), open_model(inner, options))


_PROVIDERS: dict[str, Callable[[str, ModelOptions], Model]] = {
    "openai": _openai,
    "hf": _local,
    "cascade": _cascade,
}
