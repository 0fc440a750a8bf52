"""Keeps the tests repeatable, off the network, and away from the user's own tuning log and code cache."""

import os
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read when onnxruntime is imported, which test modules do as they load.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["TILEWRIGHT_VERIFY"] = "1"

# An example may compile kernels, so its time says nothing about its health.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("fuzz", settings.get_profile("repeatable"), derandomize=False, print_blob=True)
settings.load_profile("repeatable")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job would ignore Ctrl-C.
    if hasattr(config, "workerinput"):
        os.environ["TILEWRIGHT_COMPILE_WORKERS"] = "0"  # The cores are taken.
        return  # Parallel workers inherit the environment, and so share one code cache.
    home = tempfile.TemporaryDirectory(prefix="tilewright-tests-")
    config.add_cleanup(home.cleanup)
    os.environ["TILEWRIGHT_CACHE"] = os.path.join(home.name, "cache")
    os.environ["TILEWRIGHT_DB"] = os.path.join(home.name, "tuning.db")


@pytest.fixture(autouse=True)
def default_log(tmp_path_factory, monkeypatch):
    """Where this test's default tuning log would be. It does not exist until the test tunes."""
    path = tmp_path_factory.mktemp("log") / "tuning.db"
    monkeypatch.setenv("TILEWRIGHT_DB", str(path))
    return path
