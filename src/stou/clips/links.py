"""Where the data sets' recordings are served: Ego4D's manifest, and Aria's files of links."""

import json
import re
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2

from stou import secrets
from stou.clips.remote_file import Link, RemoteFile
from stou.clips.sources import SOURCES
from stou.clips.transport import DeniedError, FetchError
from stou.errors import StouError
from stou.files import FileError, read_text
from stou.suite.spreadsheets import read_table

EGO4D_MANIFEST = "s3://ego4d-consortium-sharing/public/v2_1/full_scale/manifest.csv"

_ADDRESS_COLUMNS = ("canonical_s3_location", "s3_path")
_GROUPS = {"aea": "main_vrs", "nymeria_plus": "recording_head_data_data_vrs"}
_MAX_BYTES = 256 * 2**20

Links = Mapping[str, Link | str]
"""By `source_id`: a recording's link, or else why it has none."""


def read_links(source: str, path: Path | None, source_ids: Collection[str]) -> Links:
    """Without a path, Ego4D's own manifest is fetched."""
    if path is None:
        found = _fetch_manifest(source_ids)
    elif re.match(r"(https?|s3):", str(path), re.IGNORECASE):
        raise StouError(f"{SOURCES[source].links_flag} takes a file. Save it first, and name that.")
    elif source == "ego4d":
        found = _read_manifest(path, source_ids)
    else:
        found = _read_aria_links(path, source, source_ids)
    advice = "save links that include it" if SOURCES[source].aria else "use that of v2 full_scale"
    absent = f"is not listed in {path or 'the manifest'}; {advice}"
    return {name: found.get(name, absent) for name in source_ids}


def explain(source: str, error: Exception) -> str:
    renewal = f"; {SOURCES[source].renewal}" if isinstance(error, DeniedError) else ""
    return f"{error}{renewal}"


def _fetch_manifest(source_ids: Collection[str]) -> Links:
    with tempfile.TemporaryDirectory() as folder:
        try:
            path = RemoteFile(Link(EGO4D_MANIFEST)).download(Path(folder), ".csv")
        except FetchError as error:
            raise StouError(f"Ego4D's manifest {explain('ego4d', error)}.") from None
        return _read_manifest(path, source_ids)


def _read_manifest(path: Path, source_ids: Collection[str]) -> Links:
    rows = read_table(path, ["video_uid"], _MAX_BYTES)
    if not any(column in row.cells for row in rows for column in _ADDRESS_COLUMNS):
        reason = f"has no rows with a column named {' or '.join(_ADDRESS_COLUMNS)}"
        raise FileError(path, "schema", f"{reason}; use the manifest.csv of full_scale")
    links: dict[str, Link | str] = {}
    for row in rows:
        if (name := row["video_uid"]) in source_ids:
            address = next(filter(None, (row[column] for column in _ADDRESS_COLUMNS)), "")
            link = _link(address, f"{path}, {row.place}")
            if links.setdefault(name, link) != link:
                links[name] = f"has a second address in {path}, {row.place}; keep one"
    return links


def _read_aria_links(path: Path, source: str, source_ids: Collection[str]) -> Links:
    again = f"save it again from {SOURCES[source].page}"
    try:
        content = json.loads(read_text(path, _MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise FileError(path, "unreadable", f"is not valid JSON ({error}); {again}") from None
    sequences, group = _field(content, "sequences", dict) or {}, _GROUPS[source]
    files = {name: _field(groups, group, dict) for name, groups in sequences.items()}
    if not any(files.values()):
        reason = f"holds no {SOURCES[source].title} links (no sequence has {group}); {again}"
        raise FileError(path, "schema", reason)
    return {
        name: _link(
            _field(file, "download_url", str) or "",
            str(path),
            _field(file, "file_size_bytes", int) or None,
            (_field(file, "sha1sum", str) or "").lower() or None,
        )
        for name, file in files.items()
        if file and name in source_ids
    }


def _field(parent: object, name: str, kind: type) -> Any:
    value = parent.get(name) if isinstance(parent, dict) else None
    return value if isinstance(value, kind) else None


def _link(address: str, place: str, size: int | None = None, sha1: str | None = None) -> Link | str:
    scheme, _, rest = address.strip().partition("://")
    address = f"{scheme.lower()}://{rest}"
    secrets.remember(rest.partition("?")[2])
    try:
        parts = urlsplit(str(httpx2.URL(address)))
        if parts.scheme in ("s3", "http", "https") and parts.hostname and parts.port != 0:
            return Link(address, size, sha1)
    except (httpx2.InvalidURL, ValueError):
        pass
    return f"has no s3://, http:// or https:// address in {place}; save that file anew"
