"""The options of a run and of a re-grading: one definition for the command and the Python API."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from stou.errors import StouError, choose
from stou.models.interface import ModelOptions
from stou.taxonomy import Setting

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Count = Annotated[int, Field(ge=1, le=1024)]
Tokens = Annotated[int, Field(ge=1)]
Temperature = Annotated[float, Field(ge=0, le=2)]


class _Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    judge: str
    judge_base_url: str | None = None
    judge_temperature: Temperature = 0.0
    judge_max_tokens: Tokens | None = None
    prompts: UserPath | None = None
    concurrency: Count = 8
    retries: Annotated[int, Field(ge=0, le=100)] = 5
    timeout: Annotated[float, Field(gt=0)] = 300.0
    device: str = "auto"
    same_model: bool = False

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

    def judge_options(self) -> ModelOptions:
        return ModelOptions(
            self.judge_base_url,
            self.judge_temperature,
            self.judge_max_tokens,
            self.timeout,
            self.device,
            role="judge",
        )


class JudgeOptions(_Options):
    run: UserPath
    revision: int | None = None
    fill: bool = False


class RunOptions(_Options):
    release: str | Path
    model: str
    out: UserPath
    setting: str = Setting.AUDIO_TEXT.value
    base_url: str | None = None
    temperature: Temperature | None = None
    max_tokens: Tokens | None = None
    fps: Annotated[float, Field(ge=0.01, le=60)] = 1.0
    voice: str | None = None
    repeats: Count = 1
    describer: str | None = None
    describer_base_url: str | None = None
    clips_dir: UserPath | None = None
    target: str | list[str] | None = None
    type: str | list[str] | None = None
    sample: int | float | str | None = None
    seed: int = 0
    skip_bad: bool = False
    skip_check: bool = False
    allow_empty: bool = False
    accept_changes: bool = False
    dry_run: bool = False

    def chosen_setting(self) -> Setting:
        return choose(Setting, self.setting, "supported setting")

    def model_options(self) -> ModelOptions:
        return ModelOptions(
            self.base_url, self.temperature, self.max_tokens, self.timeout, self.device
        )

    def describer_options(self) -> ModelOptions:
        return ModelOptions(
            self.describer_base_url, None, None, self.timeout, self.device, role="describer"
        )
