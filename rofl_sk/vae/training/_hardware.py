"""The choice of device, precision and threads, whatever the caller has set in torch."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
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
    """Fix torch's threads, so that serial and parallel searches round sums alike."""
    before = torch.get_num_threads()
    torch.set_num_threads(n or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _restore_precision(operation: Any, before: str) -> None:
    for value in ("none", before):  # it may only have followed a wider setting
        if operation.fp32_precision != before:
            operation.fp32_precision = value


@contextmanager
def _full_float32(device: torch.device, convolutions: bool) -> Iterator[None]:
    """Keep float32 products from being rounded to TF32 or bfloat16.

    torch has an older and a newer set of switches, and reading an older one raises
    once the newer ones disagree with it. So the older are set first, where they work.
    """
    b: Any = torch.backends
    on_gpu, newer = device.type == "cuda", []
    with ExitStack() as undo:
        if hasattr(b, "fp32_precision"):
            gpu = [b.cuda.matmul, *([b.cudnn.conv, b.cudnn.rnn] * convolutions)]
            cpu = [b.mkldnn.matmul, b.mkldnn.conv]
            newer = gpu if on_gpu else cpu
            for operation in gpu + cpu:  # an older switch moves several
                undo.callback(_restore_precision, operation, operation.fp32_precision)
        with suppress(RuntimeError):
            if (before := torch.get_float32_matmul_precision()) != "highest":
                torch.set_float32_matmul_precision("highest")
                undo.callback(torch.set_float32_matmul_precision, before)
        with suppress(RuntimeError):
            if convolutions and on_gpu and b.cudnn.allow_tf32:
                b.cudnn.allow_tf32 = False
                undo.callback(setattr, b.cudnn, "allow_tf32", True)
        for operation in newer:
            if operation.fp32_precision not in ("ieee", "none"):
                operation.fp32_precision = "ieee"
        yield


@contextmanager
def own_modes(device: torch.device, *, training: bool) -> Iterator[None]:
    """Override the caller's grad mode, autocast, TF32 setting and default device.

    Convolutions on a GPU keep TF32 while training, as it is much faster.
    """
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(training),
        torch.autocast(device.type, enabled=False),
        _full_float32(device, convolutions=not training),
        # torch 2.6's get_default_device overlooks a "with torch.device(...)" block.
        nullcontext() if torch.empty(0).device == CPU else CPU,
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
