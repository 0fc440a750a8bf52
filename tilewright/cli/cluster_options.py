"""The options of the commands that reach a Dask cluster."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from tilewright.tuner.cluster.settings import Cluster, ClusterError

ClusterAddress = Annotated[
    str | None, Option("--cluster", metavar="ADDRESS", help="Measure on the workers of this Dask scheduler.")
]
TlsCa = Annotated[Path | None, Option(metavar="FILE", help="The certificate of the cluster's authority.")]
TlsCert = Annotated[Path | None, Option(metavar="FILE", help="The certificate to show to the cluster.")]
TlsKey = Annotated[Path | None, Option(metavar="FILE", help="Its private key.")]
Insecure = Annotated[
    bool, Option("--insecure", help="Allow a cluster off loopback without TLS. Whoever reaches it can run code.")
]


def cluster_of(
    address: str | None, tls_ca: Path | None, tls_cert: Path | None, tls_key: Path | None, insecure: bool
) -> Cluster | None:
    if address is not None:
        return Cluster(address, tls_ca=tls_ca, tls_cert=tls_cert, tls_key=tls_key, insecure=insecure)
    if tls_ca or tls_cert or tls_key or insecure:
        raise ClusterError("--insecure and the --tls options are for a cluster, and none is named", "--cluster ADDRESS")
    return None
