"""Gemini on Vertex AI: the same requests and responses, under a Google Cloud project or a key."""

import asyncio
import os
import re
import threading
from typing import Any, ClassVar

import google.auth
from google.auth.exceptions import GoogleAuthError, TransportError
from google.auth.transport.requests import Request as TokenRequest

from stou import secrets
from stou.errors import StouError
from stou.models.gemini.generate import Gemini
from stou.models.http import transport_failure
from stou.models.interface import FatalError, ModelOptions, Reply, Request

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_MULTI_REGIONS = ("us", "eu")


class Vertex(Gemini):
    provider = "vertex"
    api_version = "v1"
    url_variable = "GOOGLE_VERTEX_BASE_URL"
    key_variables = ("GOOGLE_API_KEY",)
    privacy_fields: ClassVar[dict[str, bool]] = {}  # Vertex has no `store`

    def __init__(self, model: str, options: ModelOptions) -> None:
        own_key = os.environ.get(f"STOU_{options.role.upper()}_API_KEY")
        # Google's default credentials are read only for a project that the user has named.
        self._project = None if own_key else os.environ.get("GOOGLE_CLOUD_PROJECT")
        self._location = (self._project and os.environ.get("GOOGLE_CLOUD_LOCATION")) or "global"
        if not re.fullmatch("[a-z0-9-]+", self._location):
            raise StouError("GOOGLE_CLOUD_LOCATION must be a location such as us-central1.")
        super().__init__(model, options)
        if self._project:
            self._key_variable = "GOOGLE_APPLICATION_CREDENTIALS"
        self._credentials: Any = None
        self._signing_in = threading.Lock()

    def verify(self) -> None:
        if self._project:
            return
        if not self._key and self.endpoint == self._usual_url:
            raise FatalError(
                f"{self.info.name} needs a project or a key: set GOOGLE_CLOUD_PROJECT to use "
                "Google's default credentials, or GOOGLE_API_KEY to a key of Vertex AI."
            )
        super().verify()

    async def ask(self, request: Request) -> Reply:
        if self._project:
            await asyncio.to_thread(self._sign_in)
        return await super().ask(request)

    @property
    def _usual_url(self) -> str:
        if self._location in _MULTI_REGIONS:
            return f"https://aiplatform.{self._location}.rep.googleapis.com"
        region = "" if self._location == "global" else f"{self._location}-"
        return f"https://{region}aiplatform.googleapis.com"

    def _account(self) -> dict[str, Any]:
        if not self._project:
            return {**super()._account(), "enterprise": True}
        place = {"project": self._project, "location": self._location}
        return {"enterprise": True, "credentials": self._credentials, **place}

    def _sign_in(self) -> None:
        """Before the SDK would, so that the token is known as a secret when a response holds it."""
        with self._signing_in:
            try:
                self._credentials = self._credentials or google.auth.default(_SCOPES)[0]
                if not self._credentials.valid:
                    self._credentials.refresh(TokenRequest())
            except TransportError as error:
                raise transport_failure(error) from None
            except GoogleAuthError as error:
                raise FatalError(
                    f"{self.info.name} cannot sign in ({secrets.redact(str(error))}). Run `gcloud "
                    "auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
                ) from None
            secrets.remember(self._credentials.token)
