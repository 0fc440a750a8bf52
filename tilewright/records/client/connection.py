"""Requests to a service, and its refusals as errors. No redirect is followed, so the token goes nowhere else."""

from __future__ import annotations

import json
import os
import re
import ssl
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from tilewright.base.errors import TilewrightError
from tilewright.base.text import printable

TOKEN_VARIABLE = "TILEWRIGHT_TOKEN"
USUAL_WAIT_SECONDS = 60.0

_VISIBLE = re.compile(r"[!-~]+")
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_ABOUT_TOKENS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_CHECK_THE_URL = "check the URL, and that `tilewright serve` runs there"


class ServiceError(TilewrightError):
    """A service refuses a request, and would refuse it again."""


class UnavailableError(ServiceError):
    """A service does not answer, or not as one. It may do so later."""


@dataclass(frozen=True)
class Answer:
    status: int
    content: bytes


class Service:
    """A service at a URL, which may have a path if a proxy stands before it."""

    def __init__(self, url: str) -> None:
        self.url = url.strip().rstrip("/")
        try:
            parts = urlsplit(self.url)
            self._address = (parts.hostname or "").encode("idna").decode(), parts.port
            if parts.scheme not in ("http", "https") or not parts.hostname or not _VISIBLE.fullmatch(self.url):
                raise ValueError
        except ValueError:
            raise ServiceError("the service's URL is no valid HTTP or HTTPS URL", "http://127.0.0.1:8347") from None
        if re.search("[@?#]", self.url):  # The URL gets printed, and these could hold a secret.
            raise ServiceError("a service's URL takes no user, password or query", f"put a token in ${TOKEN_VARIABLE}")
        self._connection = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._prefix = parts.path

    def ask(self, method: str, path: str, data: object = None) -> Any:
        """JSON for JSON."""
        if data is None:
            return self.decoded(self.send(method, path))
        return self.decoded(self.send(method, path, json.dumps(data).encode(), {"Content-Type": "application/json"}))

    def decoded(self, answer: Answer) -> Any:
        try:
            return json.loads(answer.content)
        except (ValueError, RecursionError):
            raise self.stranger() from None

    def send(
        self,
        method: str,
        path: str,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        also: HTTPStatus | None = None,
        wait: float = USUAL_WAIT_SECONDS,
    ) -> Answer:
        """A success, or else the status `also`. `wait` is the longest silence."""
        host, port = self._address
        try:
            with closing(self._connection(host, port or self._connection.default_port, timeout=wait)) as connection:
                connection.connect()
                # A service that refuses an upload says why, and hangs up, while the body is still being sent.
                with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                    connection.request(method, self._prefix + path, body, {**_authorization(), **(headers or {})})
                response = connection.getresponse()
                answer = Answer(response.status, response.read())
        except ssl.SSLCertVerificationError as error:
            problem = f"the certificate of the service at {self.url} is not trusted: {error.verify_message}"
            raise UnavailableError(problem, "name the file of its authority in $SSL_CERT_FILE") from None
        except (OSError, HTTPException) as error:
            cause = printable(str(getattr(error, "strerror", None) or error))
            raise UnavailableError(f"cannot reach the service at {self.url}: {cause}", _CHECK_THE_URL) from None
        if answer.status == also or HTTPStatus.OK <= answer.status < HTTPStatus.MULTIPLE_CHOICES:
            return answer
        raise self._refusal(answer)

    def stranger(self, what: str = "answers") -> UnavailableError:
        return UnavailableError(f"{self.url} {what}, but not as a tuning service does", _CHECK_THE_URL)

    def _refusal(self, answer: Answer) -> ServiceError:
        try:
            told = self.decoded(answer)
            cause, remedy = str(told["error"]), str(told["remedy"])
        except (UnavailableError, TypeError, KeyError):
            return self.stranger(f"answers with status {answer.status}")  # A proxy, say, whose service is down.
        if answer.status >= HTTPStatus.INTERNAL_SERVER_ERROR or answer.status in _PASSING:
            return UnavailableError(f"the service at {self.url} cannot answer now: {cause}", remedy)
        if answer.status in _ABOUT_TOKENS and "token" in cause:
            remedy = f"set ${TOKEN_VARIABLE} to a read token to compile, or to the write token to submit"
        return ServiceError(f"the service at {self.url} refuses: {cause}", remedy)


def _authorization() -> dict[str, str]:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if token and not _VISIBLE.fullmatch(token):
        raise ServiceError(f"${TOKEN_VARIABLE} holds a space or a character outside ASCII, as no token does")
    return {"Authorization": f"Bearer {token}"} if token else {}
