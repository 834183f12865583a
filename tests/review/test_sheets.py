import shutil
import subprocess
from contextlib import suppress
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook
from support.commands import stou
from support.reviewing import Client, exported, labels_of, save_rows
from support.simulated import simulate, uneven_grades

from stou.errors import StouError
from stou.review.queue import ReviewQueue
from stou.review.sampling import sample_runs
from stou.review.sheets import read_labels, write_sheet
from stou.store.labels import Labels

ME = ("--reviewer", "reviewer-1")
REPLIES = ["=1+1", "- step one", 'a, "b"\nid,label', "None", "NA", "007", "#N/A", "é 刀 \x07"]
SHOWN = ["'=1+1", "'- step one", *REPLIES[2:-1], "é 刀 \ufffd"]


@pytest.fixture
def rows(run, tmp_path):
    return exported(tmp_path / "blank.csv", run, *ME)


@pytest.fixture
def awkward(job_of, server):
    job = job_of(len(REPLIES))
    server.script = lambda call: REPLIES[call.n] if call.kind == "reply" else None
    job.run()
    return job.out


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    run = simulate(folder / "run", 2, uneven_grades())
    agenda = ReviewQueue(sample_runs([run], None, None, None))
    for name in ("seed.csv", "seed.xlsx"):
        write_sheet(folder / name, agenda, "reviewer-1", dict.fromkeys(agenda.asks, 1))
    return folder, agenda.asks


def filled(rows, *labels):
    return [{**row, "label": label} for row, label in zip(rows, labels, strict=False)]


def test_replies_stay_text_in_both_forms(awkward, tmp_path):
    rows = exported(tmp_path / "a.csv", awkward)
    assert sorted(row["answer"] for row in rows[::5]) == sorted(SHOWN)
    assert all(row["id"].isalpha() for row in rows)
    stou("review", awkward, "--export", tmp_path / "a.xlsx")
    cells = list(load_workbook(tmp_path / "a.xlsx")["Labels"].iter_rows(min_row=2))
    assert [[cell.value or "" for cell in row] for row in cells] == [[*r.values()] for r in rows]
    assert {cell.data_type for row in cells for cell in row if cell.value} == {"s"}


def test_an_import_says_what_changed_and_a_blank_erases_nothing(run, rows, tmp_path):
    sheet = save_rows(tmp_path / "in.csv", filled(rows, "2", "yes", "", "0"))
    result = stou("review", run, "--import", sheet)
    assert result.out == "reviewer-1: 3 new, 0 changed, 0 as before. 3 of 20 questions answered.\n"
    assert "passed over 1 question" in result.err

    save_rows(sheet, filled(rows, "1", "1", "no", ""))
    result = stou("review", run, "--import", sheet)
    assert "1 new, 1 changed, 1 as before" in result.out
    assert f"{rows[0]['id']} (refusal): was 2, now 1" in result.out
    again = exported(tmp_path / "again.csv", run, *ME)
    assert [row["label"] for row in again[:5]] == ["1", "1", "0", "0", ""]
    assert list(Client(run).open()["answers"].values()) == [1, 1, 0, 0]
    for flags in ((), ("--reviewer", "reviewer-2")):
        theirs = exported(tmp_path / f"{len(flags)}.csv", run, *flags)
        assert {row["label"] for row in theirs} == {""}


def test_every_bad_cell_is_named_and_nothing_is_stored(run, rows, tmp_path):
    good = save_rows(tmp_path / "good.csv", filled(rows[-1:], "1"))
    bad = filled(rows, "TRUE", "2", "0.5", "1 or 0", "1", "1", "1", "1", "1")
    bad[4]["id"], bad[5]["id"], bad[6]["id"] = "", "bcd", rows[7]["id"]
    bad[7]["reviewer"] = "(2)"
    bad.append({**bad[8], "label": "0"})
    book = Workbook()
    for row in (bad[0].keys(), *(row.values() for row in bad)):
        book.active.append(list(row))
    book.active.append([rows[10]["id"], "reviewer-1", *[""] * 6, date(2020, 1, 2)])
    book.save(tmp_path / "bad.xlsx")

    result = stou("review", run, "--import", good, "--import", tmp_path / "bad.xlsx")
    assert (result.code, labels_of(run)) == (2, [])
    assert "Mend 10 problems" in result.err
    cells = {2: "label", 3: "label", 4: "label", 5: "label", 6: "id", 7: "id", 8: "id"}
    for number, column in {**cells, 9: "reviewer", 11: "label", 12: "label"}.items():
        assert f"bad.xlsx, tab Sheet, row {number}, {column}" in result.err


def test_a_sheet_that_comes_back_after_its_run_has_grown_loses_nothing(job_of, tmp_path):
    job = job_of(12)
    job.run("--sample", 3)
    rows = exported(tmp_path / "out.csv", job.out, *ME)
    job.run()
    job.judge("openai/second")
    sheet = save_rows(tmp_path / "in.csv", filled(rows, *[1] * 15))
    result = stou("review", job.out, "--sample", 3, "--import", sheet)
    assert "labels kept for another revision" in result.out, result.err
    assert "passed over" not in result.err
    earlier = exported(tmp_path / "earlier.csv", job.out, "--revision", 1, *ME)
    assert [row["label"] for row in earlier] == ["1"] * 15
    with Labels(job.out) as labels:
        assert len(labels.history("reviewer-1")) == 15
    assert stou("agreement", job.out, "--format", "json").json["refusal"]["n"] == 3


def test_a_forgotten_run_gives_a_short_list_and_the_cause(run, rows, tmp_path):
    strange = [{**row, "id": row["id"] + "x", "label": "1"} for row in rows]
    result = stou("review", run, "--import", save_rows(tmp_path / "in.csv", strange))
    assert "Mend 20 problems" in result.err
    assert "and 10 more\nFor ids that are not in the sample: name every run" in result.err


def test_whose_labels_they_are_is_never_guessed(run, rows, tmp_path):
    def attempt(names, *flags, **how):
        named = [
            {**row, "reviewer": n} for row, n in zip(filled(rows, 1, 1, 1), names, strict=True)
        ]
        result = stou("review", run, "--import", save_rows(tmp_path / "a", named, **how), *flags)
        return result.out or result.err

    assert "names no reviewer" in attempt(["", "", ""])
    assert "does not name just one" in attempt(["a", "", "b"])
    assert "--reviewer is reviewer-1" in attempt(["a", "a", "a"], *ME)
    assert "encoding may have changed" in attempt(["é"] * 3, encoding="mac-roman")
    assert "encoding may have changed" in attempt(["刀"] * 3, encoding="cp1252")
    assert labels_of(run) == []
    assert attempt(["é"] * 3, "--reviewer", "É", encoding="mac-roman").startswith("é: 3 new")
    assert attempt(["", " Reviewer  2", ""]).startswith("reviewer 2: 3 new")


def test_an_export_replaces_no_file_and_an_unfilled_sheet_is_no_success(run, rows, tmp_path):
    sheet = save_rows(tmp_path / "a.csv", filled(rows, "2"))
    before = sheet.read_bytes()
    assert (stou("review", run, "--export", sheet).code, sheet.read_bytes()) == (2, before)
    assert (
        "nothing in its label column" in stou("review", run, "--import", tmp_path / "blank.csv").err
    )


def test_a_workbook_with_a_title_a_summary_tab_and_typed_cells(run, rows, tmp_path):
    book = Workbook()
    book.active.append(["This document was exported"])
    tab = book.create_sheet()
    for row in (["Table 1"], [], ["Notes", "Label ", "ID"]):
        tab.append(row)
    for row, value in zip(rows, (3.0, True, False, "Yes", 0), strict=False):
        tab.append([None, value, row["id"].upper()])
    book.save(tmp_path / "a.xlsx")
    assert stou("review", run, "--import", tmp_path / "a.xlsx", *ME).code == 0
    assert [value for *_, value in labels_of(run)] == [3, 1, 0, 1, 0]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_a_sheet_survives_libreoffice(awkward, tmp_path):
    stou("review", awkward, *ME, "--export", tmp_path / "a.xlsx")
    book = load_workbook(tmp_path / "a.xlsx")
    for row, value in enumerate((2, True, False, "yes", "=1-1"), 2):
        book["Labels"].cell(row, 9, value)
    book.save(tmp_path / "a.xlsx")
    office = ["soffice", f"-env:UserInstallation={(tmp_path / 'home').as_uri()}", "--headless"]
    # Semicolons, Windows-1252, and the second tab.
    for form in (
        "xlsx",
        "csv:Text - txt - csv (StarCalc):59,34,1,1,,0,false,true,false,false,false,2",
    ):
        folder = tmp_path / form[:3]
        convert = ["--convert-to", form, "--outdir", folder, tmp_path / "a.xlsx"]
        subprocess.run([*office, *convert], check=True, capture_output=True)
        (awkward / "labels.sqlite").unlink()
        assert stou("review", awkward, "--import", *folder.iterdir()).code == 0
        assert [value for *_, value in labels_of(awkward)] == [2, 1, 0, 1, 0]


@settings(max_examples=60)
@given(st.data())
def test_labels_come_back_however_the_sheet_was_saved(fuzzed, data):
    folder, asks = fuzzed
    notes = st.text(st.sampled_from('id,;\t|"\n\r é刀=label'), max_size=12)
    columns = data.draw(st.permutations(["id", "label", "answer", "My notes"]))
    rows, expected = [], {}
    for name in data.draw(st.permutations(list(asks))):
        refusal = asks[name].dimension == "refusal"
        value = data.draw(st.integers(0, 3 if refusal else 1))
        forms = [f"{value}", f" {value}.0 ", f"{value},00", f"'{value}", ""]
        forms += [] if refusal else [["FALSE", "no", "FALSCH"], ["TRUE", "Y", "VRAI"]][value]
        label = data.draw(st.sampled_from(forms if rows else forms[:1]))
        cells = {"id": name, "label": label}
        rows.append({column: cells.get(column, data.draw(notes)) for column in columns})
        expected |= {("r", name): value} if label else {}
    delimiter = data.draw(st.sampled_from(",;\t"))
    save_rows(
        folder / "saved.csv",
        rows,
        data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252", "mac-roman", "gbk"])),
        data.draw(st.sampled_from(["", f"sep={delimiter}\r\n", "Table 1\n\n"])),
        delimiter=delimiter,
        quoting=data.draw(st.integers(0, 1)),
    )
    assert read_labels([folder / "saved.csv"], asks, "r") == expected


@settings(max_examples=120)
@given(
    st.sampled_from(["seed.csv", "seed.xlsx"]),
    st.randoms(use_true_random=False),
    st.binary(max_size=4),
)
def test_a_damaged_sheet_is_refused_or_gives_only_labels_that_it_had(fuzzed, name, random, junk):
    folder, asks = fuzzed
    data = (folder / name).read_bytes()
    start = random.randrange(len(data))
    junk = bytes(byte for byte in junk if byte not in b"023nN")
    (folder / "damaged").write_bytes(
        data[:start] + junk + data[start + random.choice([0, 1, 99, 10**6]) :]
    )
    with suppress(StouError):
        values = read_labels([folder / "damaged"], asks, "reviewer-1")
        assert set(values.items()) <= {(("reviewer-1", ask), 1) for ask in asks}
