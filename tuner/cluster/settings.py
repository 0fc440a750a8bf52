"""Where a cluster is, and how its peers prove who they are. Dask is imported only when it is first needed."""

from __future__ import annotations

import importlib
import ipaddress
import math
import os
import ssl
from dataclasses import KW_ONLY, dataclass
from typing import Any
from urllib.parse import urlsplit

from tilewright.base.errors import TilewrightError

DEFAULT_PORT = 8786
_TLS_FLAGS = "--tls-ca, --tls-cert and --tls-key"
_WITHOUT_TLS = f"{_TLS_FLAGS} with a tls:// address, or --insecure on a network that you trust"


class ClusterError(TilewrightError):
    """The cluster cannot be used."""


@dataclass(frozen=True)
class Cluster:
    """A Dask scheduler at `address`, such as "tls://10.0.0.1:8786".

    Args:
        tls_ca: The PEM file of the authority that signed the certificates of the scheduler and of all its peers.
        tls_cert: This peer's certificate.
        tls_key: Its private key, unless that is in the same file.
        insecure: Allow an address other than loopback without TLS. Whoever reaches it can run code on every peer.
        wait: Seconds without the scheduler, or without a worker for its target, after which a job fails.
    """

    address: str
    _: KW_ONLY
    tls_ca: str | os.PathLike[str] | None = None
    tls_cert: str | os.PathLike[str] | None = None
    tls_key: str | os.PathLike[str] | None = None
    insecure: bool = False
    wait: float = 30.0

    def __post_init__(self) -> None:
        files = self.tls_ca, self.tls_cert, self.tls_key
        if not all(isinstance(file, str | os.PathLike | None) for file in files):
            raise ClusterError("`tls_ca`, `tls_cert` and `tls_key` must be paths")
        if any(files) and not (self.tls_ca and self.tls_cert):
            raise ClusterError("TLS needs both the authority's certificate and this peer's own", _TLS_FLAGS)
        if not isinstance(self.insecure, bool):
            raise ClusterError(f"`insecure` must be True or False, not {self.insecure!r}")
        if not isinstance(self.wait, int | float) or not 0 < self.wait < math.inf:
            raise ClusterError(f"the time to wait for a cluster must be seconds above 0, not {self.wait!r}")
        scheme, host, port = _parts(self.address, "tls" if self.tls_ca else "tcp")
        if scheme == "tls" and not self.tls_ca:
            raise ClusterError(f"{self.address} needs certificates", _TLS_FLAGS)
        if scheme == "tcp" and self.tls_ca:
            raise ClusterError(f"{self.address} would not use the certificates", "an address that starts with tls://")
        require_protected(self, host)
        object.__setattr__(self, "address", f"{scheme}://{host_and_port(host, port)}")


def require_protected(cluster: Cluster, host: str) -> None:
    if not (cluster.tls_ca or cluster.insecure or _is_loopback(host)):
        raise ClusterError(
            f"{host} is not a loopback address, and Dask runs whatever code its peers send", _WITHOUT_TLS
        )


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def import_dask() -> Any:
    """The module `distributed`."""
    try:
        return importlib.import_module("distributed")
    except ImportError as error:
        raise ClusterError(f"a cluster needs Dask: {error}", 'pip install ".[cluster]"') from None


def security_of(cluster: Cluster) -> Any:
    """Dask's form of the certificates. With them, both sides of every connection must show one."""
    if not (cluster.tls_ca and cluster.tls_cert):
        return import_dask().Security(require_encryption=False)
    authority, certificate = os.fspath(cluster.tls_ca), os.fspath(cluster.tls_cert)
    key = os.fspath(cluster.tls_key) if cluster.tls_key else None
    context, what = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), f"the authority's certificate '{authority}'"
    try:
        context.load_verify_locations(authority)
        what = f"the certificate '{certificate}' with the key in '{key or certificate}'"
        context.load_cert_chain(certificate, key, password="")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ClusterError(f"cannot use {what}: {cause}", "PEM files, and a key without a password") from None
    own = {"tls_client_cert": certificate, "tls_client_key": key, "tls_worker_cert": certificate, "tls_worker_key": key}
    return import_dask().Security(require_encryption=True, tls_ca_file=authority, **own)


def _parts(address: object, scheme: str) -> tuple[str, str, int]:
    try:
        if not isinstance(address, str) or not address.isprintable() or " " in address:
            raise ValueError
        url = urlsplit(address if "://" in address else f"{scheme}://{address}")
        if url.scheme not in ("tcp", "tls") or not url.hostname or url.port == 0:
            raise ValueError
        if "@" in url.netloc or url.path.strip("/") or url.query or url.fragment:
            raise ValueError
    except ValueError:
        problem = f"{address!r} is not the address of a Dask scheduler"
        raise ClusterError(problem, f"tcp://127.0.0.1:{DEFAULT_PORT} or tls://HOST:{DEFAULT_PORT}") from None
    return url.scheme, url.hostname, url.port or DEFAULT_PORT


def _is_loopback(host: str) -> bool:
    """No name is looked up, since it may lead elsewhere by the time that Dask connects."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
