"""Whether other machines may have a file open."""

from __future__ import annotations

import os
import re
from pathlib import Path

MOUNTS = Path("/proc/self/mounts")

# Any other kind may be shared: NFS, SMB, Lustre, Ceph, what FUSE serves, or a folder that a virtual machine is lent.
_LOCAL = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "ramfs", "tmpfs", "xfs", "zfs"}


def is_on_local_disk(path: Path) -> bool:
    real = path.resolve()
    kinds = {}
    for line in os.fsdecode(MOUNTS.read_bytes()).splitlines():
        _, folder, kind, *_ = line.split(" ")
        kinds[Path(re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), folder))] = kind
    return next((kinds[place] for place in (real, *real.parents) if place in kinds), None) in _LOCAL
