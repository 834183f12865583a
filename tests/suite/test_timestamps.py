import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stou.files import FileError
from stou.suite.timestamps import MAX_TIMESTAMPS_BYTES, Window, read_timestamps, write_timestamps

# No float can hold these stamps.
ORIGIN, START, END = 1700000000000000001, 1700000001500000001, 1700000004750000001
CLEAN = (
    "source_dataset,source_id,clip_file,start_sec,end_sec,duration_sec,time_reference,"
    "time_origin_ns,clip_start_device_ns,clip_end_device_ns\n"
    "ego4d,uid-1,a.mp4,1234.567,1239.567,5,video,,,\n"
    f"aea,loc1,b.mp4,1.5,4.75,3.25,audio,{ORIGIN},{START},{END}\n"
)
WINDOWS = [
    Window("ego4d", "uid-1", "a.mp4", 1234.567, 1239.567),
    Window("aea", "loc1", "b.mp4", 1.5, 4.75, ORIGIN, START, END),
]
HEADER, *ROWS = LINES = CLEAN.splitlines()

SAVED = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": re.sub(r"(?<=\d)\.(?=\d)", ",", CLEAN.replace(",", ";")),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "reordered": "\n".join(",".join(line.split(",")[::-1]) for line in LINES),
    "extra columns": "\n".join(f'{n},{line},"x, y"' for n, line in enumerate(LINES)),
    "header case": "\n".join([HEADER.title().replace("_", " "), *ROWS]),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,,,,\n"),
    "title in a code page": f"Clips, café\n{CLEAN}".encode("cp1252"),
    "nan": CLEAN.replace(",,,", ",nan,NaN,nan"),
    "stamps with .0": re.sub(r"(\d{19})", r"\1.0", CLEAN),
    "spaces": CLEAN.replace(",", " , "),
    "joined twice": CLEAN * 2,
}


def read(tmp_path, content):
    path = tmp_path / "clip_timestamps.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_timestamps(path)


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(tmp_path, how):
    assert read(tmp_path, SAVED[how]) == (WINDOWS, [])


def test_round_trip(tmp_path):
    write_timestamps(tmp_path / "t.csv", WINDOWS)
    assert read_timestamps(tmp_path / "t.csv") == (WINDOWS, [])


@pytest.mark.parametrize(
    ("row", "kind", "message"),
    [
        ("aea,s,c.mp4,1,5,4,,1.23E+14,1.23E+14,1.23E+14", "schema", "a spreadsheet has rounded"),
        ('aea,s,c.mp4,1,5,4,,"1,23E+14",1,2', "schema", "a spreadsheet has rounded"),
        ("aea,s,c.mp4,1,5,4,,,123000000000000,123000000000000", "schema", "has rounded them"),
        ("aea,s,c.mp4,1,5,4,,0,7000000000,11000000000", "schema", "stamps disagree"),
        ("aea,s,c.mp4,1,5,4,,0,1000000000,", "schema", "only one of"),
        ("ego4d,s,c.mp4,soon,5", "schema", "start_sec is 'soon'"),
        ("ego4d,s,c.mp4,-1,5", "schema", "start_sec is '-1'"),
        ("ego4d,s,c.mp4,5,nan", "schema", "end_sec is 'nan'"),
        ("ego4d,s,c.mp4,5,5", "schema", "a clip lasts 0.1 to 120 s"),
        ("ego4d,s,c.mp4,5,5000", "schema", "a clip lasts 0.1 to 120 s"),
        ('ego4d,s,c.mp4,"1,234","1,239"', "schema", "is 0.005 s"),
        ("ego4d,s,c.mp4,5,50,4", "schema", "duration_sec is 4"),
        ("ego4d,s,c.mp4,1,5,4,5,3,0,video,,,x", "schema", "more cells than the header"),
        ("ego4d,,c.mp4,1,5", "schema", "source_id is empty"),
        ("ego4d,--yes,c.mp4,1,5", "schema", "take for an option"),
        ("ego4d,s,../c.mp4,1,5", "outside", "clip_file '../c.mp4' must be a plain name"),
        ("ego4d,s,..\\c.mp4,1,5", "outside", "plain name"),
        ("ego4d,s,C:c.mp4,1,5", "outside", "plain name"),
        ("aea,..,c.mp4,1,5", "outside", "source_id '..'"),
        ("/tmp,s,c.mp4,1,5", "outside", "source_dataset '/tmp'"),
        (f"ego4d,s,{'c' * 300}.mp4,1,5", "too_large", "longer than 230 bytes"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_row_is_named_and_the_others_are_kept(tmp_path, row, kind, message):
    windows, [problem] = read(tmp_path, f"{CLEAN}{row}\n")
    assert windows == WINDOWS
    assert (problem.kind, problem.file) == (kind, "clip_timestamps.csv")
    assert problem.message.startswith("line 4: ")
    assert message in problem.message


def test_every_bad_row_is_named_and_rival_windows_are_both_dropped(tmp_path):
    windows, problems = read(tmp_path, f"{CLEAN}ego4d,uid-1,a.mp4,1,5\n\nego4d,s,c.mp4,x,y\n")
    assert windows == WINDOWS[1:]
    assert [problem.message[:20] for problem in problems] == [
        "line 4: line 2 gives",
        "line 6: start_sec is",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [(HEADER, "no rows"), ("", "is empty"), ("version https://git-lfs", "LFS pointer")],
)
def test_unusable_files(tmp_path, content, message):
    with pytest.raises(FileError, match=message):
        read(tmp_path, content)


def test_an_oversized_file_is_refused(tmp_path):
    with pytest.raises(FileError, match="over the limit of 16 MiB"):
        read(tmp_path, bytes(MAX_TIMESTAMPS_BYTES + 1))


@settings(deadline=None)
@given(
    st.integers(0, 9), st.text(max_size=30) | st.from_regex(r"[-+0-9.,eE ]{1,30}", fullmatch=True)
)
def test_no_cell_crashes_the_reader_or_loses_a_row(tmp_path_factory, column, text):
    cells = ROWS[1].split(",")
    cells[column] = '"' + text.replace('"', '""') + '"'
    windows, problems = read(tmp_path_factory.getbasetemp(), f"{HEADER}\n{','.join(cells)}\n")
    assert len(windows) + len(problems) == 1
