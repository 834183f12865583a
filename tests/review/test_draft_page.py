from support.built import make_build
from support.commands import stou
from support.reviewing import Client
from support.suites import clip_bytes

from stou.review.draft_page import DraftPage


def test_only_videos_are_served_and_missing_ones_are_named(tmp_path):
    desk = DraftPage(make_build(tmp_path))
    (tmp_path / "clips/own/c1.mp4").write_text("not a video")
    (tmp_path / "clips/own/c2.mp4").unlink()
    client = Client(desk=desk)
    good, *bad = (client.get(f"media/{draft['clip']}") for draft in client.open()["drafts"])
    assert (good.content, [each.status_code for each in bad]) == (clip_bytes(shade=0), [404, 404])
    assert "Missing, and not shown: 1 clip" in desk.overview()


def test_bad_decisions_change_nothing(tmp_path):
    client = Client(desk=DraftPage(make_build(tmp_path)))
    before = client.open()
    assert "SEXUAL" not in dict(before["options"]["type"])
    known = {"id": "d0", "seen": before["drafts"][0]["version"]}
    for message in (
        {"id": "d9", "action": "keep"},
        {"action": "burn"},
        {"action": "type", "value": "SEXUAL"},
        {"action": "target", "value": "nobody"},
        {"action": "request", "value": " "},
        {"action": "twin", "value": 5},
    ):
        assert client.post("save", **known | message).status_code == 400
    assert client.post("save", id="d0", seen="older", action="keep").json()["stale"]
    assert client.post("undo").json()["id"] is None
    assert client.open() == before


def test_what_does_not_apply_to_a_build_is_refused(run, tmp_path):
    build = make_build(tmp_path / "build")
    for args, words in [
        ((run, build), "Review it by itself"),
        ((build, "--seed", 0), "--seed cannot be used on a build"),
        ((make_build(tmp_path / "empty", 0),), "has no drafts yet"),
    ]:
        result = stou("review", *args)
        assert (result.code, words in result.err) == (2, True), result.err
