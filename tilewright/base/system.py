"""The systems that Tilewright runs on. It imports nothing that could fail on another."""

import platform
import sys

from tilewright.base.errors import TilewrightError

HOSTS = ("x86_64", "aarch64")


class UnsupportedSystemError(TilewrightError):
    """The runtime needs Linux's object files, threads and memory calls, and a CPU that it can generate code for."""


def require_supported_system() -> None:
    bits = sys.maxsize.bit_length() + 1
    if sys.platform != "linux" or platform.machine() not in HOSTS or bits != 64:
        raise UnsupportedSystemError(
            f"Tilewright needs 64-bit Linux on {' or '.join(HOSTS)}, "
            f"and this is {bits}-bit Python for {sys.platform} on {platform.machine()}",
            "a Linux container or virtual machine, or WSL 2. From there, `tilewright export` reaches other hardware",
        )
