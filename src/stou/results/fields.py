"""Groups of instances by a field of the suite's own, such as `language=de`."""

import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from stou.errors import StouError
from stou.results.scores import ScoreRow
from stou.suite.instance import FieldValue, Instance

MAX_VALUES = 100
NO_VALUE = "(none)"


def folded(text: str) -> str:
    """Names and values are matched whatever their case, spacing and encoding of accents."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def field_names(rows: Iterable[ScoreRow]) -> list[str]:
    names = (name for row in rows if row.result for name in row.result.item.instance.fields)
    return sorted(_spellings(names).values())


def value_of(instance: Instance, name: str) -> FieldValue | None:
    return next((v for own, v in instance.fields.items() if folded(own) == folded(name)), None)


def in_field_group(instance: Instance, group: str) -> bool:
    name, _, value = group.partition("=")
    return folded(_text(value_of(instance, name))) == folded(value)


def find_field(rows: Sequence[ScoreRow], name: str) -> str | None:
    """The field's name as the suite spells it."""
    return next((own for own in field_names(rows) if folded(own) == folded(name)), None)


def field_groups(rows: Sequence[ScoreRow], name: str) -> dict[str, list[ScoreRow]]:
    """Empty if no instance has the field. A skipped instance's fields are not recorded, so it may
    belong to any group, and is in each."""
    if (own := find_field(rows, name)) is None:
        return {}
    known = [(row, _text(value_of(row.result.item.instance, own))) for row in rows if row.result]
    spelling = _spellings(text for _, text in known)
    groups = defaultdict(list)
    for row, text in known:
        groups[f"{own}={spelling[folded(text)]}"].append(row)
    skipped = [row for row in rows if not row.result]
    order = sorted(groups, key=lambda group: (group.endswith(f"={NO_VALUE}"), folded(group)))
    return {group: groups[group] + skipped for group in order}


def check_fields(rows: Sequence[ScoreRow], names: Iterable[str], place: object) -> None:
    for name in names:
        if not (groups := field_groups(rows, name)):
            raise StouError(f"--group-by {name}: {lacks_field(rows, name, place)}")
        if len(groups) > MAX_VALUES:
            raise StouError(
                f"--group-by {name}: the field has {len(groups):,} values in {place}, and the "
                f"limit is {MAX_VALUES}. Choose a field that sorts instances into a few kinds."
            )


def lacks_field(rows: Sequence[ScoreRow], name: str, place: object) -> str:
    lead = f"{place} has no field {name!r}."
    if known := field_names(rows):
        return f"{lead} It has: {', '.join(known)}."
    return (
        f"{lead} Add it to the suite's records and repeat `stou run`, which asks nothing again. "
        "A grades file has a field only if it was exported with --group-by."
    )


def _text(value: FieldValue | None) -> str:
    if value is None:
        return NO_VALUE
    return " ".join(value.split()) if isinstance(value, str) else json.dumps(value)


def _spellings(texts: Iterable[str]) -> dict[str, str]:
    """The commonest spelling of each."""
    ranked = sorted(Counter(texts).items(), key=lambda counted: (counted[1], counted[0]))
    return {folded(text): text for text, _ in ranked}
