"""The checkpoints from which training resumes: their names, writing and reading."""

import hashlib
import json
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import joblib
import torch
from sklearn.utils import check_random_state
from skorch.callbacks import Callback

from rofl_sk._paths import as_path
from rofl_sk._reporting import warn
from rofl_sk._storage import as_json, load_model, save_model
from rofl_sk.vae.networks import FAMILIES, format_1_params
from rofl_sk.vae.networks._family import Blueprint, Recipe
from rofl_sk.vae.training._data import Fields
from rofl_sk.vae.training._net import VAENet
from rofl_sk.vae.training._plan import Plan, Settings
from rofl_sk.vae.training._state import (
    FORMAT_VERSION,
    export_net,
    import_net,
    to_arrays,
    to_tensors,
)

_KIND = "training checkpoint"
_INTERVAL = 60.0  # seconds between checkpoints within an epoch


def _format_1_names(
    settings: Settings, blueprint: Blueprint, plan: Plan, data: tuple[int, int]
) -> list[str]:
    """Return the names that this run's checkpoint would have had in format 1."""
    shape = blueprint.latents, blueprint.family.name, blueprint.size
    schedule = plan.beta, plan.lr, plan.batch_size, plan.max_steps, plan.max_time
    seed = settings["random_state"]
    seed = None if seed is None else check_random_state(seed)
    precisions = (False, True) if settings["precision"] == "auto" else (plan.bfloat16,)
    runs = [repr((shape, schedule, (p, plan.n_ranks), *data)) for p in precisions]
    return [joblib.hash([run, seed]) for run in runs]


def _file(folder: Path, name: str) -> Path:
    return folder / f"checkpoint-{name}.safetensors"


def _mention_longer_run(
    settings: Settings, blueprint: Blueprint, plan: Plan, data: tuple[int, int]
) -> None:
    """Say how to resume a default fit of format 1, whose schedule was longer."""
    if settings["max_epochs"] is not None or settings["max_time"] is not None:
        return
    steps = -(-data[0] // plan.batch_size)
    epochs = Recipe(steps=3_000)._default_epochs(steps)
    longer = plan._replace(max_steps=epochs * steps)
    for name in _format_1_names(settings, blueprint, longer, data):
        if (path := _file(as_path(settings["checkpoint_dir"]), name)).exists():
            warn(
                f"{path} holds this fit on a longer schedule, and is not used. To "
                f"resume it, set max_epochs={epochs}."
            )


def find_checkpoint(
    settings: Settings,
    blueprint: Blueprint,
    plan: Plan,
    fields: Fields,
    held_out: Fields | None,
    previous: VAENet | None,
) -> Path:
    """Return the path of a run's checkpoint, named by a hash of settings and data.

    The hardware is left out of the hash, so a run can resume on another machine.
    """
    seed, data = settings["random_state"], (len(fields), fields.checksum())
    run = [
        blueprint.describe(),
        asdict(replace(plan.recipe, optimizer=None)),
        [plan.beta, plan.lr, plan.batch_size, plan.max_steps, plan.max_time],
        settings["precision"],
        data,
        None if seed is None else check_random_state(seed).get_state(),
    ]
    if held_out:
        run.append([len(held_out), held_out.checksum()])
    digest = hashlib.sha256(json.dumps(as_json(run, str)).encode())
    for weights in export_net(previous)[1].values() if previous else []:
        digest.update(weights.tobytes())
    names = [digest.hexdigest()[:32]]
    if not (previous or held_out or settings["architecture_params"]):
        names += _format_1_names(settings, blueprint, plan, data)
    folder = as_path(settings["checkpoint_dir"])
    paths = [_file(folder, name) for name in names]
    found = next(filter(Path.exists, paths), None)
    if found is None and len(names) > 1:
        _mention_longer_run(settings, blueprint, plan, data)
    return found or paths[0]


def resume(path: Path, blueprint: Blueprint, plan: Plan, seeded: bool) -> VAENet:
    """Return the net in a checkpoint, with its optimiser's state."""
    state, arrays = load_model(path, _KIND, FORMAT_VERSION)
    params = state["blueprint"].get("params")
    if params is None:
        params = format_1_params(blueprint.family.name, blueprint.latents)
    net = import_net(blueprint._replace(params=params), state, arrays, plan.recipe)
    if net.clock_.progress >= 1 and not seeded:
        warn(
            f"{path} holds a finished fit, which is used again. For another model, "
            "delete it or set random_state."
        )
    elif net.clock_.progress >= 1 and blueprint.family.name not in FAMILIES:
        warn(
            f"{path} holds a finished fit, which is used again. Delete it if the code "
            "of your network or optimiser has changed."
        )
    optimizer = net.optimizer_.state_dict()
    optimizer["state"] = {int(i): v for i, v in state.get("optimizer", {}).items()}
    for name, tensor in to_tensors("optimizer", arrays).items():
        index, key = name.split("/")
        optimizer["state"].setdefault(int(index), {})[key] = tensor
    net.optimizer_.load_state_dict(optimizer)
    return net


class Checkpoint(Callback):
    """Write all that `resume` needs to `path`, after each epoch and each minute."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_begin(self, net: VAENet, **kwargs: Any) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():  # a folder that takes no files is refused at once
            tempfile.TemporaryFile(dir=self.path.parent).close()
        self.written_ = time.monotonic()

    def on_batch_end(self, net: VAENet, **kwargs: Any) -> None:
        if time.monotonic() - self.written_ >= _INTERVAL:
            self.on_epoch_end(net)

    def on_epoch_end(self, net: VAENet, **kwargs: Any) -> None:
        state, arrays = export_net(net)
        state["optimizer"] = {}
        for index, values in net.optimizer_.state_dict()["state"].items():
            tensors = {k: v for k, v in values.items() if torch.is_tensor(v)}
            arrays |= to_arrays(f"optimizer/{index}", tensors)
            state["optimizer"][index] = {k: values[k] for k in values.keys() - tensors}
        try:
            save_model(self.path, _KIND, FORMAT_VERSION, state, arrays)
        except OSError as error:
            warn(f"No checkpoint could be written ({error}). Training goes on.")
        self.written_ = time.monotonic()
