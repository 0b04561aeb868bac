"""The memory limit of this process, and large arrays that must keep within it."""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import DTypeLike

MAX_BYTES = 2**38
"""The most memory that one call may ask for on any machine: 256 GiB."""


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


def _gibibytes(n_bytes: float) -> str:
    size = n_bytes / 2**30
    return f"{size:,.0f} GiB" if size >= 100 else f"{size:.3g} GiB"


def check_memory(
    n_bytes: float, what: str, remedy: str, *, limit: float | None = None
) -> None:
    """Refuse work that would need more than `limit`, or than the process can have."""
    limit = min(MAX_BYTES, memory_limit()) if limit is None else limit
    if n_bytes > limit:
        raise ValueError(
            f"{what} would need {_gibibytes(n_bytes)} of memory, and the limit here "
            f"is {_gibibytes(limit)}. {remedy}"
        )


def allocate(shape: tuple[int, ...], dtype: DTypeLike, remedy: str) -> np.ndarray:
    """Return an empty array, if it is within the memory limit."""
    shape = tuple(map(int, shape))
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    check_memory(n_bytes, f"An array of shape {shape}", remedy)
    return np.empty(shape, dtype)


def check_out(out: np.ndarray, shape: tuple[int, int]) -> None:
    """Refuse an `out` that cannot take a float32 result of this shape."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array; got {type(out).__name__}.")
    if out.shape != shape or out.dtype != np.float32 or not out.flags.writeable:
        state = "writable" if out.flags.writeable else "read-only"
        raise ValueError(
            f"out must be a writable float32 array of shape {shape}; got a {state} "
            f"{out.dtype} array of shape {out.shape}."
        )
