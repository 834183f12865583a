"""The models that a command calls, by role, and the checks that each is the one stored before."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from stou.errors import StouError
from stou.files import digest
from stou.judges.interface import Judge
from stou.judges.panel import Panel, judges_of
from stou.judges.registry import find_judge
from stou.models.interface import FatalError, Model, ModelInfo, ModelOptions
from stou.models.plugin.source import OTHER_FILES, last_edit_s
from stou.models.presets import load_presets
from stou.options import CallOptions, GradingOptions
from stou.protocol.pack import Pack
from stou.store.store import Store


@dataclass(frozen=True)
class Roles:
    judge: Judge | Panel | None = None
    models: dict[str, Model] = field(default_factory=dict)
    """By role: model, describer, transcriber, drafter or engine."""
    borrowed: set[str] = field(default_factory=set)
    """The roles whose model several runs share, so that no one of them closes it."""

    @property
    def judges(self) -> Mapping[str, Judge]:
        """The judge, or a panel's members as judge1, judge2 and so on."""
        return judges_of(self.judge) if self.judge else {}

    def all(self) -> dict[str, Model | Judge]:
        return {**self.models, **self.judges}


def model_options(
    options: CallOptions, role: str, base_url: str | None, **more: Any
) -> ModelOptions:
    presets = load_presets(options.presets)
    return ModelOptions(
        base_url,
        timeout_s=options.timeout,
        device=options.device,
        presets=presets,
        role=role,
        **more,
    )


def open_judge(options: GradingOptions, pack: Pack) -> Judge | Panel:
    assert options.judge is not None
    return find_judge(options.judge, judge_options(options), pack)


def judge_options(options: GradingOptions) -> ModelOptions:
    return model_options(
        options,
        "judge",
        options.judge_base_url,
        temperature=options.judge_temperature,
        temperature_optional=True,
        max_tokens=options.judge_max_tokens,
    )


def stored_identity(store: Store, model: ModelInfo, role: str, *, same_model: bool) -> ModelInfo:
    """A plug-in's identity as this store knows it.

    Format 1 hashed only the file that defines the function. The calls that it stored are reused
    if the plug-in's other files are older than they are, or with --same-model. The store then
    notes those files' hash, so that a later edit makes another model.
    """
    if (files := model.identity.get(OTHER_FILES)) is None:
        return model
    old = replace(model, identity={k: v for k, v in model.identity.items() if k != OTHER_FILES})
    note, began = f"files of {digest(old.identity)}", store.first_call(old, role)
    if began and store.note(note) is None:
        if last_edit_s(files) > datetime.fromisoformat(began).timestamp() + 1 and not same_model:
            raise StouError(
                f"A file that {model.name} is named in or imports is newer than its results in "
                f"{store.folder}. If it gives the same answers, add --same-model. If not, give it "
                f"a label of its own, as in '{model.name.partition('#')[0]}#new', or choose "
                "another --out."
            )
        store.put_note(note, files)
    return old if store.note(note) == files else model


class Provenance:
    """Stops when a model's URL or served version changes: a new checkpoint may keep its name."""

    def __init__(
        self,
        sources: set[tuple[str | None, str | None]],
        model: ModelInfo,
        endpoint: str | None,
        *,
        same_model: bool,
    ) -> None:
        self.model, self._same_model = model, same_model
        self._versions = {served for _, served in sources if served}
        endpoints = {known for known, _ in sources if known}
        if endpoints and endpoint not in endpoints:
            self._ask(f"came from {', '.join(sorted(endpoints))}, and now it is at {endpoint}")

    def saw(self, served: str | None) -> None:
        if served and self._versions and served not in self._versions:
            known = ", ".join(sorted(self._versions))
            self._ask(f"came from version {known}, and now {served} answers")
        if served:
            self._versions.add(served)

    def _ask(self, change: str) -> None:
        if not self._same_model:
            name = self.model.name
            raise FatalError(
                f"This run's results of {name} {change}. Is it the same model? If so, add "
                f"--same-model. If not, give it a label of its own, as in "
                f"'{name.partition('#')[0]}#new', or start a new run with another --out."
            )
