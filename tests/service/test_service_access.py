"""Tokens, Host and Origin, and the settings that a service refuses to start with."""

import re
import socket

import pytest
from fastapi.testclient import TestClient
from service_in_process import application
from starlette.datastructures import Headers

from tilewright.cli.app import main
from tilewright.service.access import READ_TOKEN, WRITE_TOKEN, Tokens
from tilewright.service.errors import RefusalError

READ, WRITE = "read-" * 4, "write-" * 4


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with application(tmp_path_factory.mktemp("service"), Tokens(False, READ, WRITE)) as app, TestClient(app) as client:
        yield client


def test_every_route_but_health_needs_a_token_and_only_one_may_write(client):
    paths = client.app.openapi()["paths"]
    routes = [(method, re.sub(r"{\w+}", "x", path)) for path in paths for method in paths[path] if path != "/health"]
    routes += [("get", path) for path in ("/", "/docs", "/openapi.json", "/static/site.js", "/health/", "/nothing")]
    for method, path in routes:
        tokens = {}, bearer(WRITE[:-1]), bearer(READ), bearer(WRITE)
        none, wrong, read, write = (client.request(method, path, headers=each).status_code for each in tokens)
        assert (none, wrong) == (401, 401) and write not in (401, 403)
        assert read == (write if method == "get" else 403)
    assert client.get("/health").json()["status"] == "ok"


def test_a_browser_is_asked_for_the_token_and_no_other_site_can_use_it(client):
    assert client.get("/").headers["WWW-Authenticate"].startswith("Basic")
    for origin, status in ("http://testserver", 201), ("http://other.test", 403), ("null", 403):
        assert client.post("/v1/uploads", auth=("", WRITE), headers={"Origin": origin}).status_code == status
    for garbled in (b"Basic ***", b"Basic \xff", b"Bearer \xff", b"Bearer", WRITE):
        assert client.get("/v1/jobs", headers={"Authorization": garbled}).status_code == 401


@pytest.mark.parametrize(
    ("headers", "refused"),
    [
        ({"host": "LOCALHOST:8347"}, None),
        ({"host": "[::1]:8347", "origin": "http://[::1]:8347"}, None),
        ({"host": "127.0.0.1"}, None),
        ({}, "Host"),
        ({"host": "rebound.test:8347", "origin": "http://rebound.test:8347"}, "Host"),
        ({"host": "127.0.0.1.rebound.test"}, "Host"),
        ({"host": "localhost:1@rebound.test"}, "Host"),
        ({"host": "127.0.0.1:8347", "origin": "http://127.0.0.1:3000"}, "Origin"),
        ({"host": "127.0.0.1:8347", "origin": "http://127.0.0.1"}, "Origin"),
        ({"host": "localhost", "origin": "https://localhost:8443"}, None),
        ({"host": "localhost:443", "origin": "https://localhost"}, None),
        ({"host": "localhost", "origin": "http://localhost:3000", "sec-fetch-site": "same-site"}, "Origin"),
    ],
)
def test_on_loopback_host_and_origin_are_checked(headers, refused):
    try:
        Tokens(is_loopback=True).check("GET", "/v1/jobs", Headers(headers))
    except RefusalError as error:
        assert error.status == 403 and refused in error.message
    else:
        assert refused is None


def test_a_wrong_token_gets_a_page_that_says_so(client):
    page = client.get("/", auth=("", "wrong"), headers={"Accept": "text/html"})
    assert (page.status_code, "<strong>the token is wrong" in page.text) == (401, True)


def test_a_proxys_name_is_allowed_and_still_needs_the_token():
    access = Tokens(True, None, WRITE, frozenset({"tuning.test"}))
    site = {"host": "tuning.test", "origin": "https://tuning.test"}
    access.check("POST", "/v1/jobs", Headers(site | bearer(WRITE)))
    with pytest.raises(RefusalError, match="needs a token"):
        access.check("GET", "/v1/jobs", Headers(site))


@pytest.mark.parametrize(
    ("flags", "environment", "cause"),
    [
        ("--host 192.0.2.1", {}, "needs a token"),
        ("--allow-host tuning.test", {}, "needs a token"),
        ("", {WRITE_TOKEN: ""}, "16 or more"),
        ("", {READ_TOKEN: READ}, "is not"),
        ("", {READ_TOKEN: READ, WRITE_TOKEN: READ}, "must differ"),
        ("--max-upload plenty", {}, "no size"),
        ("--https-cert missing.pem", {}, "cannot use the certificate"),
        ("", {}, "already in use"),
    ],
)
def test_bad_settings_stop_the_service_before_it_writes(flags, environment, cause, default_log, monkeypatch, capsys):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit) as end:
        main(["serve", "--host", "127.0.0.1", "--port", str(taken.getsockname()[1]), *flags.split()])
    assert end.value.code == 2 and cause in capsys.readouterr().err
    assert list(default_log.parent.iterdir()) == []
