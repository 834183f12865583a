"""Writes instances as the release's JSON files."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from stou.files import write_file
from stou.release.instance import Instance, Key
from stou.release.schema import GOLD_FILE, RECORDS_FILE, Origin, harm_json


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
