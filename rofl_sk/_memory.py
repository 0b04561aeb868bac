"""How much memory this process can have."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil


def _control_group_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the limits that a container or a cluster's job has on Linux, in bytes."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):  # versions 2 and 1 of the interface
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            file = root / "sys/fs/cgroup" / controllers / folder / name
            with suppress(OSError, ValueError):  # not mounted, or "max"
                yield int(file.read_text())


@cache
def _machine_limit() -> int:
    installed = psutil.virtual_memory().total + psutil.swap_memory().total
    return min([installed, *_control_group_limits()])


def memory_limit() -> int:
    """Return the most bytes that one call may ask for.

    That is the least of the machine's memory with its swap, the limit of the
    container or job, and what ``ulimit -v`` and ``ulimit -d`` leave. What other
    programs hold just now plays no part, so that a call is always refused or never.
    """
    limit = _machine_limit()
    if sys.platform == "linux":
        import resource

        for kind, used in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            cap = resource.getrlimit(kind)[0]
            if cap != resource.RLIM_INFINITY:
                limit = min(limit, cap - getattr(psutil.Process().memory_info(), used))
    return max(limit, 0)
