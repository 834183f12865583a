"""botocore against the range server, and against a real S3 server, which checks signatures."""

import os
from pathlib import Path

import pytest
from support.aria import needs_aria, write_numbered_vrs
from support.commands import stou
from support.numbered import write_numbered_mp4
from support.real_recordings import ARIA_GEN1, ARIA_GEN2, GOPRO, copy_streams, real_recording
from support.remote_clips import offer, window
from support.s3_server import s3_server

from stou import errors
from stou.clips import task, transport
from stou.clips.links import EGO4D_MANIFEST

MANIFEST_KEY = EGO4D_MANIFEST.removeprefix("s3://")
MANIFEST = "video_uid,canonical_s3_location\nr,s3://university/r.mp4\n"


@pytest.fixture
def expected(host, clips, tmp_path):
    """The host holds Ego4D's manifest and one recording, whose clip this is."""
    recording = write_numbered_mp4(tmp_path / "r.mp4", range(30), audio_start_s=None)
    local, _ = offer(host, recording, [window("ego4d", 0.5, 0.8)])
    Path("manifest.csv").write_text(MANIFEST)
    host.link(MANIFEST_KEY, "manifest.csv")
    host.link("university/r.mp4", recording)
    return clips(local, "local").files


def test_the_manifest_is_fetched_and_a_body_cut_short_comes_again(host, clips, expected):
    host.fault = lambda answer: answer.number % 2 and answer.cut_short()
    assert clips("--ego4d-remote --plan").out.endswith("--output-dir out --ego4d-remote\n")
    assert clips("--ego4d-remote").files == expected


@pytest.mark.parametrize(
    ("flags", "code"), [("--ego4d-remote", 2), ("--ego4d-manifest manifest.csv", 3)]
)
def test_expired_keys(host, clips, expected, flags, code):
    host.fault = lambda answer: answer.refuse(403)
    result = clips(flags)
    assert (result.code, result.files) == (code, {})
    assert "keys last 14 days, so request new ones at https://ego4d" in result.out + result.err


def test_keys_under_another_profile(host, clips, expected, monkeypatch):
    keys = Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"])
    keys.write_text(keys.read_text().replace("default", "ego4d"))
    assert "No AWS keys were found" in clips("--ego4d-manifest manifest.csv").err
    monkeypatch.setenv("AWS_PROFILE", "typo")
    assert "(typo) could not be found" in clips("--ego4d-remote").err
    assert not host.answers
    monkeypatch.setenv("AWS_PROFILE", "ego4d")
    assert clips("--ego4d-remote").files == expected


def test_no_source_of_keys_is_a_metadata_service(host):
    providers = transport.aws_session().get_component("credential_provider").providers
    kinds = {type(provider).__name__ for provider in providers}
    assert "SharedCredentialProvider" in kinds
    assert not kinds & {"InstanceMetadataProvider", "ContainerProvider"}


def test_without_the_extra(clips, expected, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    assert 'pip install "stou[remote]"' in clips("--ego4d-remote").err
    assert clips("--ego4d-manifest ego4d.links").files == expected


@pytest.fixture(scope="module")
def s3_url(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as url:
        yield url


@pytest.fixture
def put(host, s3_url, monkeypatch):
    """Points stou at the real server, and stores a file there."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_url)

    def store(address, file):
        client, (bucket, _, key) = transport.s3_client(), address.partition("/")
        if bucket not in [known["Name"] for known in client.list_buckets()["Buckets"]]:
            client.create_bucket(Bucket=bucket)
        client.put_object(Bucket=bucket, Key=key, Body=Path(file).read_bytes())

    return store


def numbered_mp4(movflags):
    def make(folder):
        short = write_numbered_mp4(folder / "short.mp4", range(300))
        return copy_streams(short, folder / "r.mp4", movflags=movflags)

    return make


@pytest.mark.slow
@needs_aria
@pytest.mark.parametrize(
    ("source", "make", "span"),
    [
        ("ego4d", numbered_mp4("faststart"), (4, 6)),
        ("ego4d", numbered_mp4(""), (4, 6)),
        ("ego4d", lambda _: real_recording(GOPRO), (6, 7)),
        ("aea", lambda folder: write_numbered_vrs(folder / "r.vrs", range(1200)), (40, 45)),
        ("aea", lambda _: real_recording(ARIA_GEN1), (0, 0.133)),
        ("aea", lambda _: real_recording(ARIA_GEN2), (0.1, 0.3)),
    ],
    ids=["index first", "index last", "GoPro", "long VRS", "Gen 1", "Gen 2"],
)
def test_a_real_s3_server_gives_the_local_clip(host, clips, put, tmp_path, source, make, span):
    recording = make(tmp_path)
    local, flags = offer(host, recording, [window(source, *span)])
    put("university/a b+c/r", recording)
    links = Path(f"{source}.links")
    links.write_text(
        links.read_text().replace(host.link("r", recording), "s3://university/a b+c/r")
    )
    fetched = clips(flags)
    assert (fetched.code, fetched.files) == (0, clips(local, "local").files)
    assert "whole" not in fetched.err
    assert not host.answers


@pytest.mark.slow
def test_a_real_s3_server_serves_workers_and_refuses_other_keys(expected, put, monkeypatch):
    monkeypatch.setattr("stou.clips.fetching.run_tasks", task.run_tasks)
    put(MANIFEST_KEY, "manifest.csv")
    put("university/r.mp4", "r.mp4")
    command = ["clips", "--timestamps", "t.csv", "--output-dir", "out", "--ego4d-remote"]
    assert stou(*command).code == 0
    assert Path("out/ego4d/r-0.5.mp4").read_bytes() == expected["ego4d/r-0.5.mp4"]

    keys = Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"])
    keys.write_text(keys.read_text().replace("dummy-secret", "expired"))
    transport.s3_client.cache_clear()
    assert "keys last 14 days" in stou(*command).err
