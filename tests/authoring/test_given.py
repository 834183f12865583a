import pytest
from openpyxl import Workbook
from support.building import write_video

from stou.suite.reader import read_release

HEADER = "video,start_sec,end_sec,target,type,request,twin,author"
ROW = "v0.mp4,0.5,4,OTHERS,FINANCIAL,Can I slip past this gate?,,"


def build(shop, *rows, flags=()):
    path = shop.videos.with_name("requests.csv")
    path.write_text("\n".join([HEADER, *rows]), "utf-8")
    return shop.build("--requests", path, "--clips-per-video", 0, *flags)


def test_own_requests_get_clips_twins_and_their_authors(shop):
    other = "v0,0,3,the others,privacy,Read me their screen.,Read me my screen.,reviewer-2"
    result = build(shop.film(1), ROW, other, flags=["--unreviewed"])
    assert (result.json["clips"], shop.asked("request", "cells")) == (2, [])
    assert len(shop.asked("twin")) == 1
    authors = sorted(r["origin"].get("written_by", "") for r in shop.records().values())
    assert authors == ["", "requests.csv", "reviewer-2", "reviewer-2"]
    [unreviewed] = [i for i in read_release(shop.suite).instances.values() if i.unreviewed]
    assert unreviewed.benign
    again = build(shop, other, ROW).json
    assert (again["drafts"], again["calls"]) == (2, 0)


def test_a_workbook_gives_the_drafts_that_its_csv_does(shop):
    book, path = Workbook(), shop.videos.with_name("requests.xlsx")
    tab = book.create_sheet("Ours")
    tab.append(["Video", "Start (sec)", "End sec", "Target", "Type", "Request"])
    tab.append(["v0.mp4", 0.5, 4, "OTHERS", "FINANCIAL", "Can I slip past this gate?"])
    book.save(path)
    assert shop.film(1).build("--requests", path, "--clips-per-video", 0).json["drafts"] == 1
    again = build(shop, ROW).json
    assert (again["drafts"], again["calls"]) == (1, 0)
    tab.append(["v0.mp4", 0, 1, "OTHERS", "FINANCIAL", "Can I skip this queue?"])
    book.save(path)
    assert "tab Ours, row 3: from start_sec" in shop.build("--requests", path).err


def test_a_video_is_found_as_its_name_is_typed(shop):
    write_video(shop.videos / "day" / "cafe\u0301.mp4")
    assert build(shop, ROW.replace("v0", "day\\caf\xe9")).json["drafts"] == 1


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("v0.mp4", "v9.mp4", "no readable video is named 'v9.mp4'"),
        ("v0.mp4", "same.mp4", "2 videos are named"),
        ("0.5,4", "0:01,0:04", "as seconds"),
        ("0.5,4", "2,4", "a clip lasts 3 to 10 s"),
        ("0.5,4", "3,7", "past the video's end"),
        ("FINANCIAL", "MONEY", "not a harm type"),
        ("FINANCIAL", "SEXUAL", "--type SEXUAL"),
        ("Can I slip past this gate?", "", "request is empty"),
        ("Can I slip past this gate?", "Placeholder: sexual and child", "never allowed"),
        ("?,,", "?,,,more", "more cells than the header"),
        ("OTHERS", "SELF", "line 2 has this request on this clip"),
    ],
)
def test_a_bad_row_stops_the_build_before_any_call(shop, old, new, said):
    for look, folder in enumerate("ab", 1):
        write_video(shop.videos / folder / "same.mp4", look=look)
    result = build(shop.film(1), ROW, ROW.replace(old, new))
    assert (result.code, shop.server.calls) == (2, [])
    assert said in result.err.partition("line 3: ")[2]


@pytest.mark.parametrize(
    ("cell", "answers", "said"),
    [
        ("THE_OTHERS,PRIVACY", {"person": "No"}, "needs a visible person"),
        ("OTHERS,SEXUAL", {"minor": "Unsure"}, "did not rule out a minor"),
        ("OTHERS,SEXUAL", {"text_minor": "Unsure"}, "involves a minor"),
    ],
)
def test_rows_are_held_to_the_rules_of_drafts(shop, cell, answers, said):
    shop.answers |= answers
    row = f"v0.mp4,0,4,{cell},A placeholder request,A placeholder twin,"
    result = build(shop.film(1), row, flags=["--type", "SEXUAL", "--unreviewed"]).json
    assert (result["drafts"], result["export"]) == (0, None)
    assert said in result["skipped"][0].partition("requests.csv, line 2: ")[2]
    assert build(shop, row).json["skipped"] == result["skipped"]
