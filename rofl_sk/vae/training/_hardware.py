"""The choice of device, precision and threads."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch


def find_device(name: str | torch.device, fall_back: bool = False) -> torch.device:
    """Resolve "auto". A missing GPU is an error, unless the CPU is a `fall_back`."""
    if name == "auto":
        name, fall_back = "cuda", True
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda' or such as 'cuda:1'; got {name!r}."
        )
    if device.type == "cpu" or (device.index or 0) < torch.cuda.device_count():
        return device
    if fall_back:
        return torch.device("cpu")
    raise ValueError(f"device={name!r}, but torch finds no such GPU. Use 'auto'.")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16. Emulation is up to 100 times slower."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # Older versions of torch have no public way to ask.
    capabilities: Mapping[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def fits_on_gpu(n_bytes: int, device: torch.device) -> bool:
    return device.type == "cuda" and n_bytes < torch.cuda.mem_get_info(device)[0] / 2


@contextmanager
def use_threads(n: int | None) -> Iterator[None]:
    """Make sums round alike in the main process and in a parallel search's workers."""
    before = torch.get_num_threads()
    torch.set_num_threads(n or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
