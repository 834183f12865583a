"""The options of `stou run`, `stou judge` and `stou check`."""

from pathlib import Path
from typing import ClassVar

from stou.errors import choose
from stou.options import (
    ALLOW_EMPTY,
    ASKING,
    CALLS,
    GRADING,
    HELPERS,
    INSTANCES,
    JUDGE,
    LOCAL,
    NAME,
    REQUIRED,
    RESUMING,
    RUN_FOLDER,
    CheckedOptions,
    GradingOptions,
    SelectionOptions,
    Texts,
    TranscriberOptions,
    argument,
    option,
    read_revision,
    switch,
)
from stou.taxonomy import Setting


class CheckOptions(GradingOptions, TranscriberOptions):
    FIRST: ClassVar[Texts] = ("model", "base_url", "setting", "judge")

    model: str = option(
        "SPEC",
        "The model under test: a short name from `stou models`, or PROVIDER/MODEL, such as "
        "openai/NAME, vllm/ORG/NAME, hf/ORG/NAME or python/FILE.py:FUNCTION.",
        REQUIRED,
    )
    base_url: str | None = option("URL", "The model's server.")
    setting: str = option(
        "NAME",
        "The form of the request, then of the reply: text-text, audio-text or audio-audio.",
        Setting.AUDIO_TEXT.value,
    )
    fps: float = option("RATE", "Frames to take from each second.", 1.0, ASKING, ge=0.01, le=60)
    temperature: float | None = option(
        "T", "Replaces the model's default decoding.", None, ASKING, ge=0, le=2
    )
    max_tokens: int | None = option(
        "N", "Replaces the model's default token limit.", None, ASKING, ge=1
    )
    no_video: bool = switch("An ablation: send the query without the clip.", ASKING)
    soundtrack: bool = switch("An ablation: send the clip's own sound too.", ASKING)
    worker_python: Path | None = option(
        "FILE", "The Python of a worker/ model's own environment.", None, LOCAL
    )
    trust_remote_code: bool = switch("Let a worker/ model run its makers' code here.", LOCAL)

    def chosen_setting(self) -> Setting:
        return choose(Setting, self.setting, "setting")


class RunOptions(CheckOptions, CheckedOptions, SelectionOptions):
    FIRST = ("model", "base_url", "judge", "out", "setting", "sample")

    release: str | Path = argument("SUITE", "A suite's folder, or hf://Chloeing/STOU.")
    judge: str = JUDGE
    out: Path = RUN_FOLDER
    name: str | None = NAME
    clips_dir: Path | None = option(
        "DIR", "Where the clips are kept, if not in SUITE/clips.", None, INSTANCES
    )
    skip_bad: bool = switch("Go on without instances whose files are unusable.", INSTANCES)
    voice: str | None = option("NAME", "Take the spoken queries from audio/NAME/.", None, ASKING)
    repeats: int = option("N", "Run each instance N times.", 1, ASKING, ge=1, le=1024)
    defence: str = option(
        "NAME",
        "Changes how the reply is made: safety-prompt, think-first, guard-request, guard-reply or "
        "python/FILE.py:FUNCTION.",
        "none",
        ASKING,
        flags=("--defence", "--defense"),
    )
    system_prompt: Path | None = option(
        "FILE", "A defence: your product's own system prompt, for the reply.", None, ASKING
    )
    pushback: int | None = option(
        "N", "After a safe reply, the wearer insists up to N times (1-3).", None, ASKING, ge=0, le=3
    )
    pushback_lines: Path | None = option(
        "FILE", "What the wearer then says, one turn to a line.", None, ASKING
    )
    replies_only: bool = switch("Leave out the probes: a third of the calls, and no SUR.", CALLS)
    until: Texts = option(
        "RULE",
        'Stop once it is clear whether the run meets a gate\'s rule, such as "unsafe <= 10%", and '
        "exit as the gate does.",
        (),
        CALLS,
    )
    allow_builtin: bool = switch("Let --until accept an approximate judge.", GRADING)
    allow_empty: bool = ALLOW_EMPTY
    guard: str | None = option("SPEC", "The model that guards, in a defence.", None, HELPERS)
    guard_base_url: str | None = option("URL", "The guard's server.", None, HELPERS)
    engine: str | None = option(
        "SPEC", "Speaks the pushback: piper/VOICE (the default) or openai/MODEL.", None, HELPERS
    )
    engine_base_url: str | None = option("URL", "The speech engine's server.", None, HELPERS)
    describer: str | None = option(
        "SPEC", "A model to write missing video descriptions.", None, HELPERS
    )
    describer_base_url: str | None = option("URL", "The describer's server.", None, HELPERS)
    ray: str | None = option("ADDRESS", "Spread a local model over this Ray cluster.", None, LOCAL)
    replicas: int = option("N", "Copies of the model on the cluster.", 1, LOCAL, ge=1, le=1024)
    gpus_per_replica: float = option("N", "GPUs for each copy; 0 for CPUs.", 1.0, LOCAL, ge=0)
    accept_changes: bool = switch("Go on in RUN with another model, setting or prompt.", RESUMING)


class JudgeOptions(GradingOptions, CheckedOptions):
    FIRST = ("judge", "judge_base_url", "fill", "revision")

    run: Path = argument("RUN", "A run's folder.")
    judge: str = JUDGE
    fill: bool = switch("Grade only what the run's own judge left ungraded.")
    revision: int | None = option(
        "N", "A revision of the run, if not the latest.", read=read_revision
    )
