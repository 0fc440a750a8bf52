"""Who may ask what. One middleware stands before every route, so a new route cannot be left open."""

from __future__ import annotations

import base64
import hmac
import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tilewright.service.errors import RefusalError, StartupError, problem

READ_TOKEN, WRITE_TOKEN = "TILEWRIGHT_READ_TOKEN", "TILEWRIGHT_WRITE_TOKEN"
API_PAGE, HEALTH, UPLOADS = "/docs", "/health", "/v1/uploads"
LARGEST_BODY = 2**20  # Of anything but an upload.

_TOKEN = re.compile(r"[!-~]{16,}")
_HOW_TO_MAKE_ONE = f"export {WRITE_TOKEN}=$(openssl rand -hex 24), and {READ_TOKEN} likewise"
_AUTHORITY = re.compile(r"(?:\[(?P<address>[^\]]*)\]|(?P<name>[^:]*))(?::(?P<port>\d*))?")
_IMPLIED_PORTS = ("", "80", "443")
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="Tilewright"'}  # It makes a browser ask for the token.
_SAFE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Tokens:
    """Without tokens, whoever can connect may do anything. `hosts` are the names that a proxy serves under."""

    is_loopback: bool
    read_token: str | None = field(default=None, repr=False)
    write_token: str | None = field(default=None, repr=False)
    hosts: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for name, token in ((READ_TOKEN, self.read_token), (WRITE_TOKEN, self.write_token)):
            if token is not None and not _TOKEN.fullmatch(token):
                raise StartupError(f"${name} must be 16 or more ASCII characters, without spaces", _HOW_TO_MAKE_ONE)
        if self.write_token is None and self.read_token is not None:
            raise StartupError(f"${READ_TOKEN} is set, and ${WRITE_TOKEN} is not", _HOW_TO_MAKE_ONE)
        if self.write_token is None and (not self.is_loopback or self.hosts):
            raise StartupError("a service that other machines can reach needs a token", _HOW_TO_MAKE_ONE)
        if self.write_token is not None and self.write_token == self.read_token:
            raise StartupError("the read token and the write token must differ", _HOW_TO_MAKE_ONE)

    def check(self, method: str, path: str, headers: Headers) -> None:
        if path == HEALTH:
            return
        self._check_site(headers)
        if self.write_token is None:
            return
        given = _token_in(headers)
        may_write, may_read = (
            own is not None and hmac.compare_digest(given, own.encode()) for own in (self.write_token, self.read_token)
        )
        if not may_write and not may_read:
            cause = "the token is wrong" if given else "this service needs a token"
            remedy = "set $TILEWRIGHT_TOKEN, or send Authorization: Bearer TOKEN"
            if "text/html" in headers.get("accept", ""):
                remedy = "reload the page, and give the read or the write token as the password, with any user name"
            raise RefusalError(401, cause, remedy)
        if not may_write and method not in ("GET", "HEAD"):
            raise RefusalError(403, "this token may only read", "use the write token")

    def _check_site(self, headers: Headers) -> None:
        """Any web page can make a browser send requests here, with a remembered token or under a rebound name."""
        host, origin = headers.get("host", ""), headers.get("origin")
        name, _ = split_authority(host)
        if self.is_loopback and not _is_local(name) and name not in self.hosts:
            raise RefusalError(403, f"the service does not answer to the Host {host!r}", "serve --allow-host NAME")
        if origin is not None and not self._is_own_page(origin, host, headers.get("sec-fetch-site")):
            cause = f"the service refuses requests from pages of the Origin {origin!r}"
            raise RefusalError(403, cause, "behind a proxy: serve --allow-host NAME")

    def _is_own_page(self, origin: str, host: str, browsers_word: str | None) -> bool:
        """A proxy may drop or add the port in Host. Browsers tell for themselves, but only over HTTPS or loopback."""
        if browsers_word is not None:
            return browsers_word == "same-origin"
        page_name, page_port = split_authority(origin.partition("://")[2])
        name, port = split_authority(host)
        return page_name in self.hosts or (page_name == name != "" and port in (page_port, *_IMPLIED_PORTS))


def split_authority(text: str) -> tuple[str, str]:
    """The name and the port, each of which may be empty."""
    parts = _AUTHORITY.fullmatch(text.lower())
    return (parts["address"] or parts["name"] or "", parts["port"] or "") if parts else ("", "")


def tokens_in(environment: Mapping[str, str]) -> tuple[str | None, str | None]:
    """To read and to write. One that is set but empty is an error later, since a secret has failed to arrive."""
    read, write = (environment.get(name) for name in (READ_TOKEN, WRITE_TOKEN))
    return read and read.strip(), write and write.strip()


def _is_local(name: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name == "localhost"


def _token_in(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.strip().encode() if scheme.lower() == "bearer" else b""


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: Tokens, largest_upload: int) -> None:
        self._app, self._access, self._largest_upload = app, access, largest_upload

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _SAFE_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
                if scope["path"] == API_PAGE:  # FastAPI writes its script into the page.
                    MutableHeaders(scope=message)["Content-Security-Policy"] += "; script-src 'self' 'unsafe-inline'"
            await send(message)

        headers = Headers(scope=scope)
        limit = self._largest_upload if scope["path"] == UPLOADS else LARGEST_BODY
        try:
            self._access.check(scope["method"], scope["path"], headers)
            if int(headers.get("content-length", 0)) > limit:
                remedy = "serve --max-upload SIZE" if scope["path"] == UPLOADS else f"send files to {UPLOADS}"
                raise RefusalError(413, _too_large(limit), remedy)
        except RefusalError as error:
            # Asked for a password, a browser would hide the refusal of a script's token from the script.
            is_bearer = headers.get("authorization", "").lower().startswith("bearer")
            challenge = {"WWW-Authenticate": "Bearer"} if is_bearer else _CHALLENGE
            refusal = error.status, error.message, error.remedy, challenge if error.status == 401 else None
            answer = problem(Request(scope), *refusal)
            await answer(scope, receive, send_safely)
        else:
            await self._app(scope, _limited(receive, limit), send_safely)


def _limited(receive: Receive, limit: int) -> Receive:
    """A chunked body announces no length."""
    received = 0

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise HTTPException(413, _too_large(limit))  # FastAPI turns any other error here into a 400.
        return message

    return counting


def _too_large(limit: int) -> str:
    return f"the body is larger than the limit of {limit} bytes"
