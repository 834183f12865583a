"""When stored answers came, and how long they took."""

from typing import NamedTuple

from stou.store.store import Store


class Timing(NamedTuple):
    day: str
    """In UTC, as YYYY-MM-DD."""
    latency_s: float | None
    concurrency: int | None


def timings(store: Store) -> dict[str, Timing]:
    """By the answer's key."""
    sql = (
        "SELECT key, substr(created, 1, 10), json_extract(reply, '$.latency_s'), "
        "json_extract(reply, '$.concurrency') FROM answers"
    )
    return {key: Timing(*timing) for key, *timing in store.db.each_row(sql)}
