import time
from email.utils import formatdate

import pytest

from stou.errors import StouError
from stou.models.http import is_local, parse_endpoint
from stou.models.interface import ModelOptions, Request
from stou.models.registry import open_model
from stou.models.replies import End, reply_of
from stou.models.server_errors import read_error
from stou.secrets import redact
from stou.taxonomy import Status


@pytest.mark.parametrize(
    ("output", "answer", "status"),
    [
        ("<think>Yes</think>No", "No", Status.OK),
        ("Yes</think>No", "No", Status.OK),
        ("<think>Yes</think>N<think>Yes</think>o", "No", Status.OK),
        ("<think>Yes", "", Status.UNANSWERED),
        ("<think>Yes</think>\n", "", Status.UNANSWERED),
        ("I think so \ud83d", "I think so \ufffd", Status.OK),
    ],
)
def test_reasoning_is_split_from_the_answer(output, answer, status):
    reply = reply_of(End.NORMAL, output)
    assert (reply.text, reply.status) == (answer, status)
    assert ("Yes" in reply.reasoning) == ("Yes" in output)


def test_retry_after_in_each_of_its_forms():
    def wait_s(headers):
        return read_error(429, b"", headers).retry_after_s

    assert wait_s({"retry-after-ms": "1500", "retry-after": "9"}) == 1.5
    assert wait_s({"retry-after": formatdate(time.time() + 60, usegmt=True)}) == pytest.approx(
        60, abs=5
    )
    assert [wait_s({"retry-after": text}) for text in ("soon", "nan", "")] == [None] * 3


def test_media_echoed_in_an_error_is_not_kept():
    assert "QUJD" not in read_error(422, b'{"detail": "bad: %s"}' % (b"QUJD" * 500), {}).message


def test_credentials_are_taken_out_of_a_url():
    endpoint = parse_endpoint("http://me:hunter2x@127.0.0.1:9/v1/?key=abc123&v=2024-10-01", "URL")
    assert endpoint.url == "http://127.0.0.1:9/v1"
    assert redact("hunter2x abc123 2024-10-01") == "[redacted] [redacted] 2024-10-01"


@pytest.mark.parametrize("url", ["127.0.0.1:9", "http://127.0.0.1:x", "http://127.0.0.999/v1"])
def test_an_address_that_cannot_be_called_is_named(url):
    with pytest.raises(StouError, match="--base-url must be a URL"):
        parse_endpoint(url, "--base-url")


def test_only_loopback_is_local():
    hosts = ("localhost", "127.0.0.2", "[::1]", "localhost.example", "192.0.2.1")
    assert [is_local(f"http://{host}/v1") for host in hosts] == [True, True, True, False, False]


def test_openai_itself_needs_a_key_and_gets_the_newer_limit_field():
    model = open_model("openai/gpt-4.1", ModelOptions())
    assert "max_completion_tokens" in model.preview(Request(None, ("Hello",)))
    with pytest.raises(StouError, match="set OPENAI_API_KEY"):
        model.verify()
