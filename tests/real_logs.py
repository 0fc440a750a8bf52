"""Places for real tuning logs, so that one test runs on SQLite and on PostgreSQL. PYTEST_DONT_REWRITE

A test module takes the fixtures with `pytest_plugins = ["real_logs"]`. Each process starts at most one server, when a
test first needs it. The server listens on a socket in a private folder, and on no port.
"""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

PASSWORD = "open-sesame"  # In every server URL, so that any test can check that it is never shown.

_ON_PATH = [Path(found).resolve() for found in [shutil.which("initdb")] if found]
_INITDB = next(iter([*_ON_PATH, *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]), None)
_SETTINGS = ("listen_addresses=", "fsync=off", "shared_buffers=16MB", "autovacuum=off", "jit=off")
_numbers = itertools.count()

SERVERS = ["postgresql"] if _INITDB else []


@contextmanager
def _running_server(folder):
    owner = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root.
    if owner:
        shutil.chown(folder, "nobody")
    data, options = f"{folder}/data", ["-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
    subprocess.run([_INITDB, "-D", data, *options], cwd=folder, check=True, stdout=subprocess.DEVNULL, **owner)
    command = [_INITDB.with_name("postgres"), "-D", data, "-k", folder, "-p", "5432", *(f"--{s}" for s in _SETTINGS)]
    with (
        open(f"{folder}/server.log", "w") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **owner) as server,
    ):
        try:
            yield server
        finally:
            server.send_signal(signal.SIGQUIT)


def _connect_when_ready(server, folder):
    while True:
        try:
            return psycopg.connect(host=folder, port=5432, user="tester", dbname="postgres", autocommit=True)
        except psycopg.OperationalError:
            assert server.poll() is None, Path(folder, "server.log").read_text()
            time.sleep(0.05)


@pytest.fixture(scope="session")
def new_server_log():
    """A function that gives the URL of one more empty schema, which is far cheaper to make than a database."""
    with (
        tempfile.TemporaryDirectory(prefix="tilewright-pg-", dir="/tmp") as folder,  # A socket's path must be short.
        _running_server(folder) as server,
        _connect_when_ready(server, folder) as connection,
    ):

        def create():
            name = f"log{next(_numbers)}"
            connection.execute(f"CREATE SCHEMA {name}")
            settings = f"host={folder}&port=5432&application_name={name}&options=-csearch_path%3D{name}"
            return f"postgresql://tester:{PASSWORD}@/postgres?{settings}"

        yield create


@pytest.fixture(scope="session", params=["sqlite", *SERVERS])
def new_log(request, tmp_path_factory):
    """A function that gives one more place for a log, as `db=` takes it. The test runs once on each database."""
    if request.param == "sqlite":
        return lambda: str(tmp_path_factory.mktemp("log") / "log.db")
    return request.getfixturevalue("new_server_log")


@pytest.fixture
def any_log(new_log):
    """A place where no log is yet. The test runs once on each database."""
    return new_log()
