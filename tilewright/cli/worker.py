"""`tilewright worker`."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from tilewright.cli.cluster_options import Insecure, TlsCa, TlsCert, TlsKey
from tilewright.cli.options import Target
from tilewright.cli.output import tell
from tilewright.compiler.arguments import target_named
from tilewright.tuner.cluster.settings import Cluster

_HOST_HELP = "Where the scheduler reaches this worker. Left out, the address that leads to the scheduler."


def worker(
    scheduler: Annotated[str, Option(metavar="ADDRESS", help="A Dask scheduler, such as tls://10.0.0.1:8786.")],
    target: Target = None,
    host: Annotated[str | None, Option(metavar="ADDRESS", help=_HOST_HELP)] = None,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="The port to listen on. 0 takes any.")] = 0,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    insecure: Insecure = False,
) -> None:
    """Join a Dask cluster, and measure on this machine for the jobs that tune its target."""
    cluster = Cluster(scheduler, tls_ca=tls_ca, tls_cert=tls_cert, tls_key=tls_key, insecure=insecure)
    from tilewright.tuner.cluster.worker import work  # noqa: PLC0415 - it loads the benches

    work(cluster, target_named(target), host, port, tell)
