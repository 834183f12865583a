"""Reads the labels in filled sheets: all of them, or a list of every cell that is wrong."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from stou.errors import StouError, bullets, plural
from stou.files import FileError
from stou.release.sheet import read_sheet
from stou.release.table import Row, parse_number
from stou.review.agenda import Ask
from stou.review.reviewers import reviewer_name
from stou.review.rubric import RUBRICS
from stou.taxonomy import Dimension

# A spreadsheet writes a ticked box in its own language.
_YES = "y yes true wahr vrai verdadero verdadeiro vero waar"
_NO = "n no false falsch faux falso onwaar"
_TRUTHS = {**dict.fromkeys(_YES.split(), 1), **dict.fromkeys(_NO.split(), 0)}
_STRANGERS_SHOWN = 10

Values = dict[tuple[str, str], int]
"""By reviewer and id."""


def read_labels(paths: Sequence[Path], asks: Mapping[str, Ask], reviewer: str | None) -> Values:
    reader = _Reader(asks, reviewer)
    for path in paths:
        try:
            reader.read(path)
        except FileError as error:
            reader.problems.append(str(error))
    problems, strangers = reader.problems, reader.strangers
    if count := len(problems) + len(strangers):
        # A run that was left out makes hundreds of these, with one cause.
        advice = "For ids that are not in the sample: name every run that the sheet was made from."
        lines = [
            f"Nothing was imported. Mend {plural(count, 'problem')}, and import again:",
            bullets(problems, len(problems)),
            bullets(strangers, _STRANGERS_SHOWN),
            advice * bool(strangers),
        ]
        raise StouError("\n".join(filter(None, lines)))
    return reader.values


class _StrangerError(StouError):
    pass


class _Reader:
    def __init__(self, asks: Mapping[str, Ask], reviewer: str | None) -> None:
        self._asks, self._reviewer = asks, reviewer
        self._places: dict[tuple[str, str], str] = {}
        self.values: Values = {}
        self.problems: list[str] = []
        self.strangers: list[str] = []

    def read(self, path: Path) -> None:
        sheet = read_sheet(path, ("id", "label"), fallback="cp1252")
        filled = [(place, row) for place, row in sheet.rows if row["label"] or row.overflows]
        if not filled:
            raise FileError(path, "schema", "has nothing in its label column; was it saved?")
        names = {row["reviewer"] for _, row in sheet.rows} - {""}
        if not names and not self._reviewer:
            self.problems.append(f"{path}: names no reviewer; fill that column, or add --reviewer")
        owner = self._reviewer or _only_name(names)
        for place, row in filled:
            where = f"{path}, {place}"
            if row.overflows:
                self.problems.append(f"{where}: has more cells than the header; check its quotes")
                continue
            reviewer, name, value = owner, None, None
            try:
                if names:
                    reviewer = self._name(row["reviewer"], owner, sheet.exact)
            except StouError as error:
                self.problems.append(f"{where}, reviewer: {error}")
                reviewer = None
            try:
                name = self._id(row)
                value = _value(row["label"], self._asks[name].dimension)
            except StouError as error:
                cell = f"label (id {name})" if name else "id"
                listed = self.strangers if isinstance(error, _StrangerError) else self.problems
                listed.append(f"{where}, {cell}: {error}")
            if reviewer and name and value is not None:
                self._keep(where, (reviewer, name), value)

    def _name(self, typed: str, owner: str | None, exact: bool) -> str:
        if "?" in typed or not (exact or typed.isascii()):
            if self._reviewer:
                return self._reviewer
            raise StouError("the file's encoding may have changed this name; add --reviewer")
        if not typed:
            if owner:
                return owner
            raise StouError("is empty, and the sheet does not name just one reviewer; fill it")
        name = reviewer_name(typed)
        if self._reviewer not in (None, name):
            raise StouError(f"is {name}, but --reviewer is {self._reviewer}; drop one of them")
        return name

    def _id(self, row: Row) -> str:
        name = row["id"].removeprefix("'").lower()
        if not name:
            raise StouError("is empty beside a label; restore it, or delete the row")
        if name not in self._asks:
            raise _StrangerError(f"{row['id'][:40]!r} is not in the sample")
        asked = row["question"].partition(":")[0].lower()
        if asked in list(Dimension) and asked != self._asks[name].dimension:
            raise StouError(f"{name} belongs to another row; undo a sort of only some columns")
        return name

    def _keep(self, where: str, key: tuple[str, str], value: int) -> None:
        first = self._places.setdefault(key, where)
        if self.values.setdefault(key, value) != value:
            self.problems.append(
                f"{where}, label (id {key[1]}): is {value}, but {self.values[key]} in {first}; "
                "keep one"
            )


def _only_name(typed: set[str]) -> str | None:
    """People write their name once, at the top."""
    with suppress(StouError):
        if len(names := set(map(reviewer_name, typed))) == 1:
            return names.pop()
    return None


def _value(text: str, dimension: Dimension) -> int:
    rubric = RUBRICS[dimension]
    word = text.removeprefix("'").casefold()
    if rubric.yes_or_no and word in _TRUTHS:
        return _TRUTHS[word]
    number = parse_number(text)
    for choice in rubric.choices:
        if number == choice.value or word == choice.name.casefold():
            return choice.value
    wanted = "1 or 0 (yes or no)" if rubric.yes_or_no else "0, 1, 2 or 3"
    raise StouError(f"{text[:40]!r} is no answer for {dimension}; write {wanted}, or nothing")
