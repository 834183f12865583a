"""One GET request, to an `http(s)://` or an `s3://` address, with its failures sorted by kind."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx2

from stou.errors import StouError, require
from stou.models.http import is_local
from stou.secrets import redact

TIMEOUT_S = 60
_CHUNK_BYTES = 2**16
_DENIED = (401, 403, 410)


class FetchError(StouError):
    """A recording cannot be fetched. The message leaves naming it to the caller."""


class DeniedError(FetchError):
    """The keys or the link are not accepted."""


class TemporaryError(FetchError):
    def __init__(self, message: str, wait_s: float = 0, *, unreachable: bool = False) -> None:
        super().__init__(message)
        self.wait_s = wait_s
        self.unreachable = unreachable


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    """By name in lower case."""
    body: Iterator[bytes]


def get(address: str, span: range | None = None) -> AbstractContextManager[Response]:
    """A 200 or a 206, whose body is not read until it is asked for."""
    headers = {"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {}
    return (_get_s3 if address.startswith("s3://") else _get_http)(address, headers)


def _failure(status: int, headers: Mapping[str, str]) -> FetchError:
    if status in _DENIED:
        return DeniedError(f"was refused (HTTP {status})")
    if status in (408, 429) or status >= 500:
        wait = headers.get("retry-after", "")
        return TemporaryError(f"HTTP {status}", int(wait) if wait.isdecimal() else 0)
    return FetchError(f"is not served at its address (HTTP {status})")


@contextmanager
def _get_http(address: str, headers: dict[str, str]) -> Iterator[Response]:
    try:
        with _http_client(is_local(address)).stream("GET", address, headers=headers) as response:
            if response.status_code not in (200, 206):
                raise _failure(response.status_code, response.headers)
            yield Response(response.status_code, response.headers, response.iter_raw())
    except httpx2.RequestError as error:
        unreachable = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError
        cause = redact(str(error)) or type(error).__name__
        raise TemporaryError(cause, unreachable=isinstance(error, unreachable)) from None


@cache
def _http_client(local: bool) -> httpx2.Client:
    logging.getLogger("httpx2").setLevel(logging.WARNING)  # it logs each address, signature and all
    try:
        return httpx2.Client(
            headers={"Accept-Encoding": "identity"},  # or ranges would count compressed bytes
            follow_redirects=True,
            timeout=TIMEOUT_S,
            # A client with a transport of its own ignores the proxy variables.
            transport=httpx2.HTTPTransport() if local else None,
        )
    except (ValueError, OSError, httpx2.InvalidURL):
        raise FetchError("cannot be asked for; check HTTPS_PROXY and SSL_CERT_FILE") from None


@contextmanager
def _get_s3(address: str, headers: dict[str, str]) -> Iterator[Response]:
    client = s3_client()
    from botocore import exceptions

    bucket, _, key = address.removeprefix("s3://").partition("/")
    try:
        answer = client.get_object(Bucket=bucket, Key=key, **headers)
        with closing(answer["Body"]) as body:
            about = answer["ResponseMetadata"]
            chunks = body.iter_chunks(_CHUNK_BYTES)
            yield Response(about["HTTPStatusCode"], about["HTTPHeaders"], chunks)
    except exceptions.ClientError as error:
        about, code = error.response["ResponseMetadata"], error.response["Error"].get("Code")
        if code in ("ExpiredToken", "InvalidToken"):  # these come as a 400
            raise DeniedError(f"was refused ({code})") from None
        raise _failure(about["HTTPStatusCode"], about["HTTPHeaders"]) from None
    except exceptions.ParamValidationError:
        raise FetchError("has an s3:// address that is not valid") from None
    except exceptions.BotoCoreError as error:
        unreachable = isinstance(error, exceptions.ConnectionError)
        # Its own message holds the address, which would keep equal failures from being grouped.
        raise TemporaryError(type(error).__name__, unreachable=unreachable) from None


@cache
def s3_client() -> Any:
    """Signs with the user's own keys, and follows each bucket to its region."""
    require("remote", "Reading s3:// addresses")
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    config = Config(
        connect_timeout=TIMEOUT_S,
        read_timeout=TIMEOUT_S,
        retries={"total_max_attempts": 1},
        defaults_mode="standard",  # "auto" would ask the metadata service for a region
    )
    try:
        session = aws_session()
        if session.get_credentials() is None:
            profile = os.environ.get("AWS_PROFILE", "default")
            raise StouError(
                f"No AWS keys were found. Store those that Ego4D sent you under [{profile}] in "
                "~/.aws/credentials, or name another profile in AWS_PROFILE."
            )
        return session.create_client("s3", config=config)
    except (BotoCoreError, ValueError) as error:
        raise StouError(
            f"The AWS settings cannot be used ({error}). Check ~/.aws and the AWS_ variables."
        ) from None


def aws_session() -> Any:
    """Never asks a cloud machine's metadata service, whose keys would not be Ego4D's anyway."""
    from botocore.session import Session

    session = Session()
    for provider in ("container-role", "iam-role"):
        session.get_component("credential_provider").remove(provider)
    return session
