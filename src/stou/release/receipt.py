"""A note at the end of each clip that lets a rerun trust it without decoding it.

It is an MP4 `free` box, which players skip. Being inside the file, it is written in the same
atomic step and survives copying.
"""

import struct

from pydantic import BaseModel, ValidationError

from stou.files import digest, sha256
from stou.release.timestamps import Window

_MARK = b"freestou"
_MAX_BYTES = 1024


class Receipt(BaseModel):
    window: str
    sha256: str
    remark: str
    rendering: int = 0
    """Not 0 if the recording needed correcting, and got it."""
    doubt: str = ""
    """What stays wrong. The clip itself has lost the tags that tell."""


def with_receipt(
    mp4: bytes, window: Window, remark: str, rendering: int = 0, doubt: str = ""
) -> bytes:
    receipt = Receipt(
        window=window_id(window),
        sha256=sha256(mp4),
        remark=remark,
        rendering=rendering,
        doubt=doubt,
    )
    # Without defaults, a plain clip that is cut again has the same hash, and its calls are reused.
    box = _MARK + receipt.model_dump_json(exclude_defaults=True).encode()
    return mp4 + struct.pack(">I", 4 + len(box)) + box


def split_receipt(data: bytes) -> tuple[bytes, Receipt | None]:
    """The clip without its receipt, and the receipt. Clips that other tools made have none."""
    mark = data.rfind(_MARK, max(4, len(data) - _MAX_BYTES))
    if mark < 0:
        return data, None
    try:
        return data[: mark - 4], Receipt.model_validate_json(data[mark + len(_MARK) :])
    except ValidationError:
        return data, None


def window_id(window: Window) -> str:
    times = [float(window.start_s), float(window.end_s), window.start_ns, window.end_ns]
    return digest([window.source, window.source_id, *times])
