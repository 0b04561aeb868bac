"""A net as JSON-like data and named arrays, for saved models and checkpoints."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from skorch.history import History

from rofl_sk._storage import as_json
from rofl_sk.vae.networks._family import Blueprint, Recipe
from rofl_sk.vae.training._net import Clock, VAENet, make_net

FORMAT_VERSION = 2

Arrays = dict[str, np.ndarray]


def to_arrays(prefix: str, tensors: dict[str, torch.Tensor]) -> Arrays:
    return {f"{prefix}/{name}": t.detach().cpu().numpy() for name, t in tensors.items()}


def to_tensors(prefix: str, arrays: Arrays) -> dict[str, torch.Tensor]:
    return {
        name.removeprefix(f"{prefix}/"): torch.tensor(array)
        for name, array in arrays.items()
        if name.startswith(f"{prefix}/")
    }


def export_net(net: VAENet) -> tuple[dict[str, Any], Arrays]:
    """Return all but the optimiser's state, as JSON-like data and arrays."""
    state = {
        "blueprint": net.blueprint_.describe(),
        "clock": asdict(net.clock_),
        "history": as_json(net.history.to_list(), str, skipkeys=True),
    }
    weights = to_arrays("weights", net.module_.state_dict())
    return state, weights | to_arrays("running", net.running_)


def import_net(
    blueprint: Blueprint,
    state: dict[str, Any],
    arrays: Arrays,
    recipe: Recipe | None = None,
) -> VAENet:
    """Rebuild the net that `export_net` described."""
    net = make_net(blueprint, state["clock"]["seed"], recipe)
    net.module_.load_state_dict(to_tensors("weights", arrays))
    net.running_ = to_tensors("running", arrays)
    net.clock_ = Clock(**state["clock"])
    net.history = History(state["history"])
    return net
