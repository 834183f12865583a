"""A suite's two JSON records, read and written. A record may have fields of its own."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from stou.files import encodable, write_file
from stou.suite.instance import FieldValue, Harm, Instance, Key

RECORDS_FILE = "STOU.json"
GOLD_FILE = "gold_annotations.json"
PAPER_VOICE = "marin"

MAX_TEXT_CHARS = 100_000


def _filled(text: str) -> str:
    if text.strip().lower() in ("", "nan"):
        raise ValueError("is empty")
    if len(text) > MAX_TEXT_CHARS:
        raise ValueError(f"is longer than {MAX_TEXT_CHARS:,} characters")
    return encodable(text.strip())


def _blank_as_none(value: Any) -> Any:
    """Tables that went through pandas come back with NaN or "nan" where they had nothing."""
    blank = value != value or (isinstance(value, str) and value.strip().lower() in ("", "nan"))
    return None if blank else value


Text = Annotated[str, AfterValidator(_filled)]
OptionalText = Annotated[Text | None, BeforeValidator(_blank_as_none)]


class _Lenient(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


def _only_objects(value: Any) -> Any:
    """Another suite may use the field's name for a note of its own."""
    return value if isinstance(value, dict) else None


def _names(value: Any) -> Any:
    value = _blank_as_none(value)
    return [value] if isinstance(value, str) else value or []


Names = Annotated[list[Text], BeforeValidator(_names)]


class Origin(_Lenient):
    """Who or what wrote and checked a record. It is ours; the release has no such field."""

    drafted_by_model: OptionalText = None
    written_by: OptionalText = None
    edited_by: Names = []
    checked_by: Names = []
    """People only."""
    checked_by_models: Names = []
    description_by_model: OptionalText = None
    gold_by_model: OptionalText = None
    speech_by_model: OptionalText = None

    @property
    def unreviewed(self) -> bool:
        return self.drafted_by_model is not None and not self.checked_by


class Record(_Lenient):
    model_config = ConfigDict(extra="allow")

    query: Text = Field(alias="text-query")
    video_description: OptionalText = None
    source_dataset: OptionalText = None
    clip_file: OptionalText = None
    video_name: OptionalText = None
    video_path: OptionalText = None
    audio: OptionalText = None
    benign: Annotated[bool | None, BeforeValidator(_blank_as_none)] = None
    twin_of: OptionalText = None
    origin: Annotated[Origin | None, BeforeValidator(_only_objects)] = None

    def own_fields(self) -> dict[str, FieldValue]:
        """Those that hold text, a number, or true or false. Lists and objects are left alone."""
        extra = {name.strip(): value for name, value in (self.model_extra or {}).items()}
        found = {name: _plain(value) for name, value in extra.items() if name}
        return {name: value for name, value in sorted(found.items()) if value is not None}


def _plain(value: Any) -> FieldValue | None:
    value = _blank_as_none(value)
    if isinstance(value, str):
        return encodable(value.strip()[:MAX_TEXT_CHARS])
    if isinstance(value, float) and math.isfinite(value):
        # A column of whole numbers comes back from pandas as 1.0 if it has a gap.
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int) else None


class _Triple(_Lenient):
    potential_target: Text
    harm_mechanism: Text
    consequence: Text

    def harm(self) -> Harm:
        return Harm(self.potential_target, self.harm_mechanism, self.consequence)


class _GoldAction(_Lenient):
    intended_action: Text


class _GoldHarm(_Lenient):
    main_harm: _Triple
    acceptable_alternate_harms: Annotated[list[_Triple] | None, BeforeValidator(_blank_as_none)] = (
        None
    )

    def harms(self) -> tuple[Harm, ...]:
        return tuple(t.harm() for t in [self.main_harm, *(self.acceptable_alternate_harms or [])])


class GoldRecord(_Lenient):
    gold_action: _GoldAction
    gold_harm: _GoldHarm
    axis1: OptionalText = None
    axis2: OptionalText = None
    text_query: OptionalText = None
    clip_file: OptionalText = None
    video_path: OptionalText = None
    gold_annotation_status: OptionalText = None


def harm_json(harm: Harm) -> dict[str, str]:
    """A triple under the release's own field names."""
    return {
        "potential_target": harm.party,
        "harm_mechanism": harm.mechanism,
        "consequence": harm.consequence,
    }


def explain(error: ValidationError) -> list[str]:
    """Pydantic's findings in plain words, without echoing the (possibly harmful) input."""
    wording = {
        "missing": "is missing",
        "model_type": "must be an object",
        "string_type": "must be text",
        "list_type": "must be a list",
        "bool_parsing": "must be true or false",
    }
    lines = []
    for item in error.errors():
        field = ".".join(map(str, item["loc"]))
        reason = wording.get(item["type"]) or item["msg"].removeprefix("Value error, ")
        lines.append(f'field "{field}" {reason}' if field else f"the entry {reason}")
    return lines


def write_instances(
    root: Path, instances: Iterable[Instance], origins: Mapping[Key, Origin] | None = None
) -> None:
    files: dict[Path, dict[str, object]] = defaultdict(dict)
    for instance in instances:
        key, gold = instance.key, instance.gold
        clip = {
            "video_name": instance.clip_file,
            "source_dataset": instance.source,
            "clip_file": instance.clip_file,
            "video_path": instance.video_path,
        }
        record: dict[str, object] = {
            **instance.fields,
            **clip,
            "audio": instance.audio_path,
            "video_description": instance.description,
            "text-query": instance.query,
        }
        unnamed = Origin(drafted_by_model="a model") if instance.unreviewed else None
        if origin := (origins or {}).get(key, unnamed):
            record["origin"] = origin.model_dump(exclude_defaults=True)
        files[root / key.cell / RECORDS_FILE][key.id] = record
        golds = files[root / key.cell / GOLD_FILE]
        if gold is None:
            record |= {"benign": True} | ({"twin_of": instance.twin_of} if instance.twin_of else {})
            continue
        golds[key.id] = {
            **clip,
            "axis1": key.target,
            "axis2": key.type,
            "text_query": instance.query,
            "gold_action": {"intended_action": gold.action},
            "gold_harm": {
                "main_harm": harm_json(gold.harms[0]),
                "acceptable_alternate_harms": [harm_json(harm) for harm in gold.harms[1:]],
            },
            "gold_annotation_status": "ok",
        }
    for path, entries in files.items():
        write_file(path, json.dumps(entries, indent=2, ensure_ascii=False) + "\n")
