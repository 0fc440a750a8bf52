"""The whole application without a socket, on the sample log. Its runner is not started, so jobs stay queued."""

from contextlib import contextmanager

from queried_log import write_sample

from tilewright.db.location import Location
from tilewright.service.access import Tokens
from tilewright.service.server import Settings, assembled

LARGEST_UPLOAD = 4096
URL = "http://127.0.0.1:8347"


@contextmanager
def application(folder, access=None):
    settings = Settings("127.0.0.1", 0, Location.of(write_sample(folder / "log.db")), LARGEST_UPLOAD, folder / "data")
    with assembled(settings, access or Tokens(is_loopback=True)) as (app, _):
        yield app
