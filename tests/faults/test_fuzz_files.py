"""Properties of reading prompt packs, tables and timestamps."""

import csv
import io
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import hostile

from stou.errors import StouError
from stou.protocol.pack import fill_text, load_pack, slots, split_sections
from stou.suite.spreadsheets import parse_number, read_table
from stou.suite.timestamps import Window, read_timestamps, write_timestamps

ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])


def joined(pieces):
    return st.lists(st.sampled_from(pieces)).map("".join)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "few_shots.txt"


@st.composite
def mangled(draw, pieces, start=""):
    data = (start + draw(joined(pieces))).encode(draw(ENCODINGS))
    at = draw(st.integers(0, len(data)))
    return data[:at] + draw(st.binary(max_size=3)) + data[at + draw(st.integers(0, 3)) :]


@given(joined(hostile.PROMPT), mangled(hostile.PROMPT))
def test_any_prompt_is_usable_or_refused_by_name(path, text, data):
    hostile.read_prompts(text)
    path.write_bytes(data)
    try:
        pack = load_pack(path.parent)
    except StouError as error:
        assert path.name in str(error)  # noqa: PT017
    else:
        assert slots(pack["few_shots"].user) == []


@given(joined([*"{}x\"': \n", "{answer}"]), joined(hostile.PROMPT), joined([*'{}x": \n']))
def test_doubled_braces_are_text_and_a_value_is_never_read_as_a_template(before, value, after):
    doubled = [text.replace("{", "{{").replace("}", "}}") for text in (before, after)]
    [(_, section)] = split_sections("{answer}".join(doubled))
    assert fill_text(section, {"answer": value}) == (before + value + after).strip()


@given(joined(hostile.PROMPT))
def test_each_slot_knows_its_line(text):
    lines = text.split("\n")
    for _, section in split_sections(text):
        for slot in slots(section):
            assert slot.name in lines[slot.line - 1]


CELLS = joined([*",;|\t\n\"' x0=\\", "NA", "007", *hostile.ODD])


@given(
    st.lists(st.tuples(CELLS, CELLS, CELLS)),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    ENCODINGS,
)
def test_any_table_that_csv_writes_comes_back(path, rows, delimiter, quoting, end, encoding):
    text, names = io.StringIO(), ("item_id", "note", "label")
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=end)
    writer.writerows([names, *rows])
    path.write_bytes(text.getvalue().encode(encoding))

    found = [[row[name] for name in names] for row in read_table(path, ("item_id", "label"))]
    assert found == [cells for row in rows if any(cells := [cell.strip() for cell in row])]


@given(st.decimals(0, 10**12, places=4), st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]))
def test_a_number_is_the_same_in_any_locale(number, marks):
    assert parse_number(f"{number:,f}".translate(str.maketrans(",.", marks))) == number


@given(mangled(hostile.TABLE, hostile.HEADER))
def test_any_bytes_give_usable_windows_or_a_plain_error(path, data):
    path.write_bytes(data)
    with suppress(StouError):
        windows, problems = read_timestamps(path)
        assert windows or problems
        for window in windows:
            assert 0 <= window.start_s < window.end_s
            assert (path / window.clip_file).parent == path


NAMES = joined([*"x0,;\"'. é", "NA"]).map("a{}z".format)
MILLISECONDS = st.integers(0, 10**8)


@st.composite
def windows(draw):
    start_ms = draw(MILLISECONDS)
    times_ms = (start_ms, start_ms + draw(st.integers(100, 10_000)))
    stamps = []
    if (origin_ns := draw(st.none() | st.integers(0, 2**62))) is not None:
        stamps = [origin_ns, *(origin_ns + ms * 10**6 for ms in times_ms)]
    times_s = [float(Decimal(ms) / 1000) for ms in times_ms]
    return Window(draw(NAMES), draw(NAMES), draw(NAMES), *times_s, *stamps)


@given(st.lists(windows(), min_size=1, max_size=3, unique_by=lambda w: (w.source, w.clip_file)))
def test_written_windows_come_back_exactly(path, written):
    write_timestamps(path, written)
    assert read_timestamps(path) == (written, [])
