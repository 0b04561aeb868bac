"""The choice of device, precision and threads, whatever the caller has set in torch."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from rofl_sk._reporting import warn

CPU = torch.device("cpu")


def _fault_of(gpu: torch.device) -> str | None:
    """Say why a GPU that torch counts cannot be used, as with an old driver or card."""
    try:
        if not torch.cuda.is_available():
            return "torch.cuda.is_available() is False"
        torch.ones(1, device=gpu).add(1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0] or repr(error)
    return None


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
    if device.type == "cpu":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        if fall_back:
            return CPU
        raise ValueError(f"device={name!r}, but torch finds no such GPU. Use 'auto'.")
    fault = _fault_of(device)
    if fault is None:
        return device
    problem = f"The GPU cannot be used ({fault})."
    remedy = "Check that its driver suits this build of torch, or set device='cpu'."
    if not fall_back:
        raise ValueError(f"{problem} {remedy}")
    warn(f"{problem} The CPU takes its place. {remedy}")
    return CPU


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16. Emulation is up to 100 times slower."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # Older versions of torch have no public way to ask.
    capabilities: Mapping[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def memory_of(device: torch.device) -> int | None:
    """A GPU's memory in bytes. None stands for the process's own limit."""
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else None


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


def _restore_precision(operation: Any, before: str) -> None:
    operation.fp32_precision = "none"  # it may only have followed a wider setting
    if operation.fp32_precision != before:
        operation.fp32_precision = before


@contextmanager
def _full_float32(device: torch.device, convolutions: bool) -> Iterator[None]:
    """Keep float32 products from being rounded to TF32 or bfloat16.

    torch has an older and a newer set of switches, and the older ones raise once the
    newer ones disagree with them. So this stays with whichever the caller has used.
    """
    backends: Any = torch.backends
    newer, on_gpu = [], device.type == "cuda"
    with ExitStack() as undo:
        try:
            if (before := torch.get_float32_matmul_precision()) != "highest":
                torch.set_float32_matmul_precision("highest")
                undo.callback(torch.set_float32_matmul_precision, before)
        except RuntimeError:
            newer.append((backends.cuda if on_gpu else backends.mkldnn).matmul)
        try:
            if convolutions and on_gpu and backends.cudnn.allow_tf32:
                backends.cudnn.allow_tf32 = False
                undo.callback(setattr, backends.cudnn, "allow_tf32", True)
        except RuntimeError:
            newer.append(backends.cudnn.conv)
        if not on_gpu and hasattr(backends, "fp32_precision"):
            newer.append(backends.mkldnn.conv)
        for operation in newer:
            if operation.fp32_precision not in ("ieee", "none"):
                undo.callback(_restore_precision, operation, operation.fp32_precision)
                operation.fp32_precision = "ieee"
        yield


@contextmanager
def own_modes(device: torch.device, *, training: bool) -> Iterator[None]:
    """Shut out the caller's modes of gradients, precision and default device.

    Convolutions on a GPU keep TF32 while training, as it is much the faster.
    """
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(training),
        torch.autocast(device.type, enabled=False),
        _full_float32(device, convolutions=not training),
        nullcontext() if torch.get_default_device() == CPU else CPU,
    ):
        yield


@contextmanager
def explain_lack_of_memory(batch_size: int) -> Iterator[None]:
    """Add the remedy to an allocator's error, where the estimate was too low."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        lacking = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (lacking or "DefaultCPUAllocator" in str(error)):
            raise
        raise type(error)(
            f"Training on batches of {batch_size} ran out of memory. Lower batch_size, "
            "or cut the fields into patches."
        ) from error
