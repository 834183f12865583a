from decimal import Decimal

import pytest

from stou.files import FileError
from stou.suite.spreadsheets import MAX_ROWS, parse_number, read_table


def read(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, ["item_id", "label"])


def test_cells_stay_text_and_rows_know_their_line(tmp_path):
    rows = read(tmp_path, 'Labels, May\n\nItem ID;Label\n007;NA\n;\n"a;\nb";None\n8\n')
    assert [(row.line, row["item_id"], row["label"]) for row in rows] == [
        (4, "007", "NA"),
        (6, "a;\nb", "None"),
        (8, "8", ""),
    ]


def test_only_filled_cells_past_the_header_overflow(tmp_path):
    rows = read(tmp_path, "item_id,label\n1,a,,\n2,a,b\n")
    assert [row.overflows for row in rows] == [False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item_id,grade\n1,2\n", "has no column named label;"),
        ("item_id,label,Label\n1,2,3\n", "line 1 has two columns named label"),
        ('item_id,label\n1,a\n2,"b\n3,c\n', "line 3 is not valid CSV"),
        ("item_id,label\n1," + "x" * 200_000, "line 2 is not valid CSV"),
        ("item_id,label\n" + "1,a\n" * (MAX_ROWS + 1), "more than 100,000 rows"),
        (b"PK\x03\x04\xff\xfe", "save it as CSV"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else None,
)
def test_unusable_tables(tmp_path, content, message):
    with pytest.raises(FileError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "text", ["1234.5", "1234,5", "1,234.5", "1.234,5", "1 234,5", "1'234.5", "1.2345E+3", "'1234.5"]
)
def test_spellings_of_a_number(text):
    assert parse_number(text) == Decimal("1234.5")


@pytest.mark.parametrize("text", ["", "nan", "inf", "1_0", "1,2,3", "1.2.3", "0:12", "1e999999"])
def test_what_is_not_a_number(text):
    assert parse_number(text) is None
