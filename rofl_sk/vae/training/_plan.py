"""An estimator's settings, checked and resolved for one run."""

import math
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from rofl_sk._validation import check_number, check_option
from rofl_sk.vae.networks._family import PRECISIONS, Recipe
from rofl_sk.vae.training._hardware import find_device, has_bfloat16

Settings = dict[str, Any]
"""An estimator's parameters. Those of an autoencoder have no "beta"."""

# Compiling takes minutes, so it pays only for a long run on a GPU.
_STEPS_TO_COMPILE, _SECONDS_TO_COMPILE = 20_000, 1_200
# Their steps are thousands of small kernels, so even a short run gains from a graph.
_BOUND_BY_LAUNCHES = ("paper", "separable")


class Plan(NamedTuple):
    """The resolved settings of one call of ``fit`` or ``partial_fit``."""

    recipe: Recipe
    beta: float | None  # None for an autoencoder, which has no noise and no KL
    lr: float
    batch_size: int
    max_steps: float  # infinite when only time counts
    max_time: float
    endless: bool  # partial_fit: one pass of an open-ended schedule
    device: torch.device
    bfloat16: bool
    compile: bool
    distributed: bool
    spare_thread: bool  # whether the caller allows torch more than one
    # Pickled models hold a plan as a tuple, so new fields come last, with a default.
    capture: bool = False  # as a CUDA graph

    @property
    def rank(self) -> int:
        return dist.get_rank() if self.distributed else 0

    @property
    def n_ranks(self) -> int:
        return dist.get_world_size() if self.distributed else 1

    def agree(self, value: float) -> float:
        """Return the first process's `value` in every process."""
        if not self.distributed:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.device)
        dist.broadcast(shared, src=0)
        return shared.item()


def _check_settings(settings: Settings) -> None:
    for name, low, options in [
        ("beta", 0, {}),
        ("max_epochs", 0, {"integer": True}),
        ("max_time", 0, {"strict": True}),
        ("batch_size", 1, {"integer": True}),
        ("lr", 0, {"strict": True}),
    ]:
        if settings.get(name) is not None:
            check_number(settings[name], name, low, **options)
    check_option(settings["precision"], "precision", PRECISIONS)
    check_option(settings["compile"], "compile", ["auto", "graph", True, False])
    if settings["distributed"] and not (dist.is_available() and dist.is_initialized()):
        raise ValueError(
            "distributed=True needs a process group. Start the script with torchrun, "
            "and call torch.distributed.init_process_group() before fit."
        )


def _uses_bfloat16(precision: str, recipe: Recipe, device: torch.device) -> bool:
    precision = recipe.precision if precision == "auto" else precision
    return has_bfloat16(device) if precision == "auto" else precision == "bfloat16"


def _can_capture(device: torch.device, distributed: bool) -> bool:
    return device.type == "cuda" and not distributed


def _wants_capture(settings: Settings, compiled: bool, endless: bool) -> bool:
    """Whether to replay the step as a CUDA graph, if the hardware allows.

    Replay skips the network's Python code, so a user's network has to ask for it.
    """
    choice, architecture = settings["compile"], settings["architecture"]
    if choice == "auto" and architecture in _BOUND_BY_LAUNCHES:
        return not endless
    return choice == "graph" or (compiled and isinstance(architecture, str))


def make_plan(settings: Settings, recipe: Recipe, n: int, endless: bool) -> Plan:
    """Fill in from the `recipe` what the settings leave open, for `n` fields."""
    _check_settings(settings)
    device = find_device(settings["device"])
    beta = settings.get("beta")
    if beta is None and "beta" in settings:
        beta = recipe.beta
    batch_size = min(n, int(settings["batch_size"] or recipe.batch_size))
    steps_per_epoch = math.ceil(n / batch_size)
    epochs, max_time = settings["max_epochs"], float(settings["max_time"] or math.inf)
    if epochs is None and max_time == math.inf:
        epochs = recipe._default_epochs(steps_per_epoch)
    max_steps = math.inf if epochs is None else int(epochs) * steps_per_epoch
    compiled = settings["compile"] not in ("graph", False)
    if settings["compile"] == "auto":
        long = max_steps >= _STEPS_TO_COMPILE and max_time >= _SECONDS_TO_COMPILE
        compiled = device.type == "cuda" and long and not endless
    can_capture = _can_capture(device, settings["distributed"])
    plan = Plan(
        recipe=recipe,
        beta=None if beta is None else float(beta),
        lr=float(settings["lr"] or recipe.lr),
        batch_size=batch_size,
        max_steps=max_steps,
        max_time=max_time,
        endless=endless,
        device=device,
        bfloat16=_uses_bfloat16(settings["precision"], recipe, device),
        compile=compiled,
        capture=can_capture and _wants_capture(settings, compiled, endless),
        distributed=bool(settings["distributed"]),
        spare_thread=torch.get_num_threads() > 1,
    )
    if batch_size < plan.n_ranks:
        raise ValueError(
            f"A batch of {batch_size} cannot be shared among {plan.n_ranks} processes."
        )
    return plan
