"""Reads the options of a defence and of pushback, and opens the models that they add."""

from collections.abc import Collection
from dataclasses import dataclass

from stou.assistants.interface import Assistant
from stou.assistants.registry import (
    GUARDED,
    NONE,
    SAFETY_PROMPT,
    open_assistant,
    plain_name,
    unused_options,
)
from stou.calls.roles import model_options
from stou.errors import NotOfferedError, StouError
from stou.models.interface import Modality, Model
from stou.models.piper import DEFAULT_VOICE
from stou.models.registry import open_model, open_speaker
from stou.options import flag_of
from stou.protocol.pack import Pack
from stou.protocol.pushback import read_lines
from stou.running.media_check import InputChecks
from stou.running.options import RunOptions
from stou.running.steps import require_senses
from stou.suite.schema import PAPER_VOICE


def chosen_assistant(options: RunOptions, pack: Pack) -> Assistant:
    implied = options.system_prompt and "defence" not in options.given
    name = SAFETY_PROMPT if implied else plain_name(options.defence)
    senses = [Modality.VIDEO] * (not options.no_video)
    senses += [Modality.AUDIO] * options.chosen_setting().spoken_query
    assistant = open_assistant(name, pack, senses, options.system_prompt)
    if unused := [option for option in unused_options(name) if option in options.given]:
        users = SAFETY_PROMPT if unused[0] == "system_prompt" else " or ".join(GUARDED)
        where = "without a defence" if name == NONE else f"with --defence {name}"
        raise StouError(
            f"{flag_of(unused[0])} has no effect {where}. Drop it, or choose --defence {users}."
        )
    if not options.guard and (name in GUARDED or options.guard_base_url):
        raise StouError(f"--defence {name} needs a model to be its guard. Add --guard SPEC.")
    return assistant


def chosen_lines(options: RunOptions) -> tuple[str, ...]:
    if options.pushback == 0 and options.pushback_lines:
        raise StouError("--pushback-lines has no effect with --pushback 0. Drop one of them.")
    return read_lines(options.pushback, options.pushback_lines)


def open_helpers(
    options: RunOptions, assistant: Assistant, model: Model, lines: tuple[str, ...]
) -> dict[str, Model]:
    """The guard, and the engine that speaks the lines of pushback."""
    helpers = {}
    if options.guard:
        settings = model_options(
            options,
            "guard",
            options.guard_base_url,
            temperature=0.0,
            temperature_optional=True,
            fps=options.fps,
        )
        helpers["guard"] = open_model(options.guard, settings)
        require_senses(helpers["guard"], "guard", assistant.guard_senses)
    if lines and not model.converses:
        raise NotOfferedError(
            f"--pushback needs a model that takes a conversation, which {model.info.name} does "
            "not. Give a python/ function a parameter `history=()`."
        )
    if lines and options.chosen_setting().spoken_query:
        settings = model_options(options, "engine", options.engine_base_url)
        engine = options.engine or f"piper/{DEFAULT_VOICE}"
        if engine.startswith("piper/") and options.engine_base_url:
            raise StouError("--engine-base-url needs --engine openai/MODEL.")
        helpers["engine"] = open_speaker(engine, options.voice or PAPER_VOICE, settings)
    elif given := sorted({"engine", "engine_base_url"} & options.given):
        raise StouError(
            f"{flag_of(given[0])} is for the lines of --pushback, in a setting with spoken "
            "queries. Drop it."
        )
    return helpers


@dataclass
class GuardChecks(InputChecks):
    """A server that drops the guard's clip or query would leave it to pass all that it misses."""

    def parts(self, roles: Collection[str]) -> list[tuple[str, Modality]]:
        return [("guard", part) for part in self.senses if "guard" in roles]
