"""The memory and cores that this process may use, within the limits of its cgroup (v1 or v2) and of those above it.

Containers, Slurm and systemd set such limits, and neither `psutil` nor `os` reads them.
"""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_PROC_SELF = Path("/proc/self")
_MEMORY_FILES = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))
"""For v2 and v1: the limit's file, the usage's file, and the prefix of the keys in memory.stat that count children."""


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate. File cache counts as available."""
    available = psutil.virtual_memory().available
    for directory in _iterate_cgroup_directories("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            # Without a limit, the file is absent or says "max".
            with contextlib.suppress(OSError, ValueError):
                limit, usage = (int((directory / name).read_text()) for name in (limit_file, usage_file))
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                cache = sum(int(statistics.get(prefix + key, 0)) for key in ("active_file", "inactive_file"))
                available = min(available, max(limit - usage + cache, 0))
    return available


@functools.cache
def count_usable_cores() -> int:
    """Return the cores in this process's affinity mask, or its CPU quota rounded up if that is fewer."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for directory in _iterate_cgroup_directories("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            # Without a quota, the file is absent or says "max" or -1.
            with contextlib.suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (directory / name).read_text().split())
                count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def _iterate_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroups that may have `controller`, and of their visible ancestors."""
    try:
        memberships, mounts = (
            os.fsdecode((_PROC_SELF / name).read_bytes()).splitlines() for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    # The v2 hierarchy is the one that lists no controller.
    rows = (line.split(":", 2) for line in memberships)
    paths = {name: PurePosixPath(path) for _, names, path in rows for name in names.split(",")}
    for fields in (line.split(" ") for line in mounts):
        root, mount_point, filesystem, options = *fields[3:5], fields[-3], fields[-1].split(",")
        is_v1 = filesystem == "cgroup" and controller in options
        path = paths.get(controller) if is_v1 else paths.get("") if filesystem == "cgroup2" else None
        if path is not None:
            relative = path.relative_to(root) if path.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount_point, each) for each in (relative, *relative.parents))
