import json
from pathlib import Path

import pytest
from support.remote_clips import window

from stou.clips.links import read_links
from stou.clips.remote_file import Link
from stou.secrets import redact
from stou.suite.timestamps import write_timestamps

FILE = {
    "download_url": "https://host.invalid/r?oh=signature",
    "sha1sum": "AB",
    "file_size_bytes": 9,
}
AEA = json.dumps({"sequences": {"r": {"main_vrs": FILE}, "other": {"video_main_rgb": FILE}}})


@pytest.mark.parametrize(
    "text",
    [
        "video_uid,s3_path\nr,s3://bucket/r.mp4\nother,nonsense\n",
        "video_uid,s3_path,canonical_s3_location\nr,s3://old/r.mp4,s3://bucket/r.mp4\n",
        "Ego4D\r\n\r\nS3 path;Video UID\r\n S3://bucket/r.mp4 ;r\r\ns3://bucket/r.mp4;r\r\n;\r\n",
    ],
)
def test_a_manifest_as_it_is_saved(tmp_path, text):
    (path := tmp_path / "m.csv").write_text(text, "utf-16")
    assert read_links("ego4d", path, {"r"}) == {"r": Link("s3://bucket/r.mp4")}


def test_a_file_of_links_is_read_and_its_signatures_are_hidden(tmp_path):
    (path := tmp_path / "l.json").write_text(AEA, "utf-8-sig")
    links = read_links("aea", path, {"r", "other"})
    assert links["r"] == Link(FILE["download_url"], 9, "ab")
    assert "is not listed in" in links["other"]
    assert "signature" not in repr(links) + redact(FILE["download_url"])


@pytest.mark.parametrize(
    ("flag", "text", "code", "message"),
    [
        ("--aea-links", "<html>", 2, "f: is not valid JSON"),
        ("--aea-links", "[1]", 2, "holds no AEA links"),
        ("--aea-links", '{"sequences": {"r": 1}}', 2, "holds no AEA links"),
        ("--nymeria-links", AEA, 2, "holds no Nymeria+ links"),
        ("--aea-links", AEA.replace('"r"', '"s"'), 3, "r is not listed in f"),
        ("--aea-links", AEA.replace("https", "file"), 3, "r has no s3://, http:// or https://"),
        ("--ego4d-manifest", AEA, 2, "has no column named video_uid"),
        ("--ego4d-manifest", "video_uid,size\nr,1", 2, "canonical_s3_location or s3_path"),
        ("--ego4d-manifest", "video_uid,s3_path\nr,", 3, "address in f, line 2"),
        ("--ego4d-manifest", "video_uid,s3_path\nr,http://127.0.0.1:99999/r", 3, "f, line 2"),
        ("--ego4d-manifest", "video_uid,s3_path\nr,s3://a/1\nr,s3://a/2", 3, "second address"),
    ],
)
def test_bad_files_are_named_before_any_request(host, clips, flag, text, code, message):
    write_timestamps(Path("t.csv"), [window(s, 0, 1) for s in ("ego4d", "aea", "nymeria_plus")])
    Path("f").write_text(text)
    result = clips(f"{flag} f")
    assert (result.code, host.answers) == (code, [])
    assert message in result.out + result.err


def test_an_address_in_place_of_a_file_is_not_repeated(host, clips):
    write_timestamps(Path("t.csv"), [window("aea", 0, 1)])
    result = clips(f"--aea-links {host.url}/links?oh=signature")
    assert result.err == "Error: --aea-links takes a file. Save it first, and name that.\n"
