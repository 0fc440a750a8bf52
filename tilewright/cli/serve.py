"""`tilewright serve`."""

from __future__ import annotations

import importlib.util
import logging
import re
from pathlib import Path
from typing import Annotated

from typer import Option

from tilewright.base.errors import InputError
from tilewright.cli.cluster_options import ClusterAddress, Insecure, TlsCa, TlsCert, TlsKey, cluster_of
from tilewright.cli.options import Db
from tilewright.db.location import Location

_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", re.ASCII | re.IGNORECASE)


def serve(
    host: Annotated[str, Option(metavar="ADDRESS", help="Off loopback, set $TILEWRIGHT_WRITE_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any that is free.")] = 8347,
    db: Db = None,
    data: Annotated[Path | None, Option(metavar="FOLDER", help="For uploads. Left out, it is beside the log.")] = None,
    max_upload: Annotated[str, Option(metavar="SIZE", help="The largest file that a client may send.")] = "2GiB",
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name that a proxy serves under. Repeatable.")
    ] = None,
    https_cert: Annotated[Path | None, Option(metavar="FILE", help="Serve HTTPS, with this certificate.")] = None,
    https_key: Annotated[Path | None, Option(metavar="FILE", help="The key of that certificate.")] = None,
    cluster: ClusterAddress = None,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    insecure: Insecure = False,
) -> None:
    """Tune submitted models and hand out their records, over HTTP."""
    workers, largest = cluster_of(cluster, tls_ca, tls_cert, tls_key, insecure), _read_size(max_upload)
    for module in ("fastapi", "fastapi_offline", "prometheus_client", "uvicorn"):
        if importlib.util.find_spec(module) is None:
            raise InputError(f"the service needs the package {module}", 'pip install ".[serve]"')
    from tilewright.service import server  # noqa: PLC0415 - it needs the extra

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("tilewright").setLevel(logging.INFO)
    log = Location.of(db)
    settings = server.Settings(host, port, log, largest, data, workers, allow_host or (), https_cert, https_key)
    server.serve(settings, ready=lambda url: print(f"serving on {url}", flush=True))


def _read_size(text: str) -> int:
    if (match := _SIZE.fullmatch(text.strip())) is None or float(match[1]) == 0:
        raise InputError(f"{text!r} is no size", "--max-upload 500MB, or 8GiB")
    number, prefix, binary = match.groups(" ")
    return int(float(number) * (1024 if binary == "i" else 1000) ** " kmgt".index(prefix.lower()))
