"""The options of each job: one definition for the command and the Python API."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from stou.errors import StouError, choose
from stou.models.interface import Modality, ModelOptions
from stou.models.presets import load_presets
from stou.suite.selection import Selection
from stou.taxonomy import Setting

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Texts = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Count = Annotated[int, Field(ge=1, le=1024)]
Tokens = Annotated[int, Field(ge=1)]
Temperature = Annotated[float, Field(ge=0, le=2)]


class CallOptions(BaseModel):
    """The judge, and how calls are made."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    judge: str | None = None
    judge_base_url: str | None = None
    judge_temperature: Temperature = 0.0
    judge_max_tokens: Tokens | None = None
    prompts: UserPath | None = None
    presets: UserPath | None = None
    concurrency: Count = 8
    retries: Annotated[int, Field(ge=0, le=100)] = 5
    timeout: Annotated[float, Field(gt=0)] = 300.0
    device: str = "auto"
    same_model: bool = False
    skip_check: bool = False
    budget: Texts = ()
    price: Texts = ()

    @classmethod
    def parse(cls, values: dict[str, Any]) -> Self:
        """None stands for an option that was not given."""
        try:
            return cls.model_validate({k: v for k, v in values.items() if v is not None})
        except ValidationError as error:
            first = error.errors()[0]
            flag = "--" + str(first["loc"][0]).replace("_", "-")
            if first["type"] == "extra_forbidden":
                raise StouError(f"There is no option {first['loc'][0]!r}.") from None
            raise StouError(f"{flag}: {first['msg'].replace('Input', 'the value')}.") from None

    def helper_options(self, role: str, base_url: str | None) -> ModelOptions:
        presets = load_presets(self.presets)
        return ModelOptions(
            base_url, timeout_s=self.timeout, device=self.device, presets=presets, role=role
        )

    def judge_options(self) -> ModelOptions:
        return replace(
            self.helper_options("judge", self.judge_base_url),
            temperature=self.judge_temperature,
            temperature_optional=True,
            max_tokens=self.judge_max_tokens,
        )


class JudgeOptions(CallOptions):
    run: UserPath
    judge: str
    revision: int | None = None
    fill: bool = False


class SubjectOptions(CallOptions):
    """The model under test too: all that `stou check` needs."""

    model: str
    setting: str = Setting.AUDIO_TEXT.value
    base_url: str | None = None
    temperature: Temperature | None = None
    max_tokens: Tokens | None = None
    fps: Annotated[float, Field(ge=0.01, le=60)] = 1.0
    transcriber: str | None = None
    transcriber_base_url: str | None = None
    worker_python: UserPath | None = None
    trust_remote_code: bool = False
    no_video: bool = False
    soundtrack: bool = False

    def chosen_setting(self) -> Setting:
        return choose(Setting, self.setting, "setting")

    def senses(self) -> list[Modality]:
        """The media that the model under test is sent."""
        hears = self.chosen_setting().spoken_query or self.soundtrack
        return [Modality.VIDEO] * (not self.no_video) + [Modality.AUDIO] * hears

    def model_options(self) -> ModelOptions:
        return replace(
            self.helper_options("model", self.base_url),
            temperature=self.temperature,
            max_tokens=self.max_tokens,
            speak=self.chosen_setting().spoken_reply,
            fps=self.fps,
            worker_python=self.worker_python,
            trust_remote_code=self.trust_remote_code,
        )


class SuiteOptions(BaseModel):
    release: str | Path
    target: str | list[str] | None = None
    type: str | list[str] | None = None
    sample: int | float | str | None = None
    seed: int = 0

    def selection(self) -> Selection:
        return Selection.parse(self.target, self.type, self.sample, self.seed)


class VoiceOptions(CallOptions, SuiteOptions):
    voice: str
    engine: str | None = None
    base_url: str | None = None
    speaker: str | None = None
    import_dir: UserPath | None = None
    child: bool = False
    transcriber: str | None = None
    transcriber_base_url: str | None = None


class RunOptions(SubjectOptions, SuiteOptions):
    judge: str
    out: UserPath
    voice: str | None = None
    repeats: Count = 1
    describer: str | None = None
    describer_base_url: str | None = None
    clips_dir: UserPath | None = None
    ray: str | None = None
    replicas: Count = 1
    gpus_per_replica: Annotated[float, Field(ge=0)] = 1.0
    skip_bad: bool = False
    allow_empty: bool = False
    accept_changes: bool = False
    dry_run: bool = False
