"""A net's state as plain data, and the callback that resumes training from it."""

import time
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from skorch.history import History

from rofl_sk._storage import load_model, save_model
from rofl_sk.vae.networks._family import Blueprint
from rofl_sk.vae.training._net import Clock, VAENet, make_net

FORMAT_VERSION = 2
_KIND = "training checkpoint"
_INTERVAL = 60.0  # seconds between checkpoints within an epoch

Arrays = dict[str, np.ndarray]


def _prefixed(prefix: str, tensors: dict[str, torch.Tensor]) -> Arrays:
    return {f"{prefix}/{name}": t.detach().cpu().numpy() for name, t in tensors.items()}


def _under(prefix: str, arrays: Arrays) -> dict[str, torch.Tensor]:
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
        "history": net.history.to_list(),
    }
    weights = _prefixed("weights", net.module_.state_dict())
    return state, weights | _prefixed("running", net.running_)


def _restore(net: VAENet, state: dict[str, Any], arrays: Arrays) -> None:
    net.module_.load_state_dict(_under("weights", arrays))
    device = next(net.module_.parameters()).device
    net.running_ = {name: t.to(device) for name, t in _under("running", arrays).items()}
    net.clock_ = Clock(**state["clock"])
    net.history = History(state["history"])


def import_net(blueprint: Blueprint, state: dict[str, Any], arrays: Arrays) -> VAENet:
    """Rebuild the net that `export_net` described."""
    blueprint.check_memory(batch_size=1)
    net = make_net(blueprint, state["clock"]["seed"])
    _restore(net, state, arrays)
    net.clock_.streamed = 0  # the optimiser starts anew
    return net


class Checkpoint(Callback):
    """Resume from `path` if it exists; write it after each epoch and each minute."""

    def __init__(self, path: Path, seeded: bool) -> None:
        self.path = path
        self.seeded = seeded

    def on_train_begin(self, net: VAENet, **kwargs: Any) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.written_ = time.monotonic()
        if not self.path.exists():
            return
        state, arrays = load_model(self.path, _KIND, FORMAT_VERSION)
        _restore(net, state, arrays)
        if net.clock_.progress >= 1 and not self.seeded:
            warnings.warn(
                f"{self.path} holds a finished fit, which is used again. For another "
                "model, delete it or set random_state.",
                stacklevel=2,
            )
        optimizer = net.optimizer_.state_dict()
        optimizer["state"] = {int(i): v for i, v in state.get("optimizer", {}).items()}
        for name, tensor in _under("optimizer", arrays).items():
            index, key = name.split("/")
            optimizer["state"].setdefault(int(index), {})[key] = tensor
        net.optimizer_.load_state_dict(optimizer)

    def on_batch_end(self, net: VAENet, **kwargs: Any) -> None:
        if time.monotonic() - self.written_ >= _INTERVAL:
            self.on_epoch_end(net)

    def on_epoch_end(self, net: VAENet, **kwargs: Any) -> None:
        if net.plan_.rank == 0:
            state, arrays = export_net(net)
            state["optimizer"] = {}
            for index, values in net.optimizer_.state_dict()["state"].items():
                tensors = {k: v for k, v in values.items() if torch.is_tensor(v)}
                rest = {k: v for k, v in values.items() if k not in tensors}
                state["optimizer"][index] = rest
                arrays |= _prefixed(f"optimizer/{index}", tensors)
            save_model(self.path, _KIND, FORMAT_VERSION, state, arrays)
        self.written_ = time.monotonic()
