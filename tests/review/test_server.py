import shutil
import socket

import pytest
from support.commands import stou
from support.reviewing import ORIGIN, TOKEN, Client, labels_of
from support.suites import clip_bytes, put, wav_bytes

from stou.review.server import listen


@pytest.fixture
def client(job):
    job.run("--setting", "audio-text", "--skip-check")
    return Client(job.out)


def test_every_route_needs_the_token(client):
    clip = client.open()["cards"][0]["media"]["clip"]
    for path in ("", "static/page.css", f"media/{clip}"):
        assert client.get(path).status_code == 200
        for prefix in ("", f"/{TOKEN[:-1]}", f"/{TOKEN}0", "/é"):
            response = client.http.get(f"{prefix}/{path}")
            assert (response.status_code, TOKEN in response.text) == (403, False)
    assert client.http.post("/api/open", headers={"origin": ORIGIN}).status_code == 403


def test_only_loopback_names_and_the_pages_own_origin_pass(run):
    client = Client(run)
    for host in ("localhost:9000", "127.0.0.1", "[::1]:8750"):
        assert client.get("", host=host).status_code == 200
    for host in ("other.invalid", "localhost.invalid:8750", "127.0.0.1.invalid", ""):
        assert client.get("", host=host).status_code == 403
    assert client.get("", origin="http://other.invalid").status_code == 403

    body = {"reviewer": "reviewer-1", "id": client.open()["asks"][0]["id"], "value": 1}
    for origin in (None, "null", "http://127.0.0.1:9000", "http://other.invalid"):
        headers = {"origin": origin} if origin else {}
        assert client.http.post(f"/{TOKEN}/api/save", json=body, headers=headers).status_code == 403
    assert labels_of(run) == []


def test_every_response_has_the_policy(run):
    client = Client(run)
    for response in (client.get(""), client.get("x"), client.http.get("/"), client.post("open")):
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy
        assert response.headers["cache-control"] == "no-store"


def test_media_is_served_by_id_in_ranges_and_never_by_path(client, job):
    card = client.open()["cards"][0]
    n = int(card["request"][-1])
    clip = f"media/{card['media']['clip']}"
    assert client.get(clip).content == clip_bytes(shade=n)
    assert client.get(f"media/{card['media']['query']}").content == wav_bytes(2400 + n)
    part = client.get(clip, range="bytes=10-19")
    assert (part.status_code, part.content) == (206, clip_bytes(shade=n)[10:20])
    assert "1970" in part.headers["last-modified"]
    assert client.get(clip, range="bytes=999999-").status_code == 416
    for path in ("media/c0000.mp4", "media/clips/own/c0000.mp4", "static/..%2Fapp.py"):
        assert client.get(path).status_code == 404

    put(job.suite / f"clips/own/c000{n}.mp4", clip_bytes(shade=99))
    assert client.get(clip).status_code == 404


def test_lost_media_is_named_and_a_moved_suite_is_found(client, job, tmp_path):
    moved = job.suite.rename(tmp_path / "moved")
    lost = Client(job.out)
    assert lost.open()["cards"][0]["media"] == {"clip": None, "query": None}
    assert "Not shown: 6 of 6 media files" in lost.notices[0]

    clips = shutil.move(moved / "clips", tmp_path / "clips")
    assert Client(job.out, suite=moved, clips_dir=clips).notices == []
    put(clips / "own/c0001.mp4", clip_bytes(shade=99))
    assert "Not shown: 1 of 6" in Client(job.out, suite=moved, clips_dir=clips).notices[0]


def test_bad_messages_store_nothing(run):
    client = Client(run)
    refusal, action, *_ = (ask["id"] for ask in client.open()["asks"])
    bad = [(refusal, 4), (refusal, True), (refusal, "1"), (refusal, None), (action, 2), ([], 1)]
    for name, value in bad:
        assert client.post("save", id=name, value=value).status_code == 400
    for reviewer in ("", "  ", "=1+1", "a\x1bb", "x" * 61):
        assert client.post("save", reviewer, id=refusal, value=1).status_code == 400
    for body in (b"", b"[]", b"\xff", b"[" * 60_000, b" " * 70_000 + b"{}"):
        response = client.http.post(f"/{TOKEN}/api/save", content=body, headers={"origin": ORIGIN})
        assert response.status_code == 400
    assert labels_of(run) == []


def test_it_listens_on_loopback_and_explains_a_taken_port(run, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = stou("review", run, "--port", port)
        assert (result.code, f"--port {port} cannot be used" in result.err) == (2, True)
        monkeypatch.setattr("stou.review.server.DEFAULT_PORT", port)
        with listen(None) as other:
            assert other.getsockname()[0] == "127.0.0.1"
            assert other.getsockname()[1] != port
