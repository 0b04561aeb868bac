"""From an estimator's settings to a trained net."""

import math
import time
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
import torch.distributed as dist
from sklearn.utils import check_random_state
from skorch.callbacks import EarlyStopping, LRScheduler, ProgressBar

from rofl_sk._validation import check_number, check_option
from rofl_sk.vae.networks import make_blueprint
from rofl_sk.vae.networks._family import PRECISIONS, Blueprint, Recipe, seeded
from rofl_sk.vae.training import _callbacks
from rofl_sk.vae.training._checkpoint import Checkpoint, export_net
from rofl_sk.vae.training._data import Fields
from rofl_sk.vae.training._hardware import find_device, has_bfloat16, use_threads
from rofl_sk.vae.training._net import Plan, VAENet, agree, make_net

Settings = dict[str, Any]
"""An estimator's parameters. Those of an autoencoder have no "beta"."""


def private_random_state(seed: Any) -> np.random.RandomState:
    """As scikit-learn's ``check_random_state``, but never NumPy's global generator."""
    return np.random.RandomState() if seed is None else check_random_state(seed)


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
    check_option(settings["compile"], "compile", ["auto", True, False])
    for callback in settings["callbacks"] or []:
        if isinstance(callback, EarlyStopping | LRScheduler | ProgressBar):
            raise ValueError(
                f"callbacks cannot hold skorch's {type(callback).__name__}: the "
                "schedule is built in. Use max_epochs, max_time, lr or verbose."
            )
    if settings["distributed"] and not (dist.is_available() and dist.is_initialized()):
        raise ValueError(
            "distributed=True needs a process group. Start the script with torchrun, "
            "and call torch.distributed.init_process_group() before fit."
        )


def _make_plan(settings: Settings, recipe: Recipe, n: int, endless: bool) -> Plan:
    _check_settings(settings)
    device = find_device(settings["device"])
    beta = settings.get("beta")
    if beta is None and "beta" in settings:
        beta = recipe.beta
    batch_size = min(n, int(settings["batch_size"] or recipe.batch_size))
    steps_per_epoch = math.ceil(n / batch_size)
    epochs, max_time = settings["max_epochs"], settings["max_time"]
    if epochs is None and max_time is None:
        epochs = recipe._default_epochs(steps_per_epoch)
    precision, compiled = settings["precision"], settings["compile"]
    if precision == "auto":
        precision = recipe.precision
    worth_compiling = device.type == "cuda" and not endless
    plan = Plan(
        recipe=recipe,
        beta=None if beta is None else float(beta),
        lr=float(settings["lr"] or recipe.lr),
        batch_size=batch_size,
        max_steps=math.inf if epochs is None else int(epochs) * steps_per_epoch,
        max_time=float(max_time or math.inf),
        endless=endless,
        device=device,
        bfloat16=has_bfloat16(device)
        if precision == "auto"
        else precision == "bfloat16",
        compile=worth_compiling if compiled == "auto" else compiled,
        distributed=bool(settings["distributed"]),
    )
    if batch_size < plan.n_ranks:
        raise ValueError(
            f"A batch of {batch_size} cannot be shared among {plan.n_ranks} processes."
        )
    return plan


def _checkpoint_path(
    settings: Settings, net: VAENet, plan: Plan, fields: Fields, tuning: bool
) -> Path:
    """Name the file for all that defines the run, so that runs never share one."""
    random_state = settings["random_state"]
    schedule = plan.beta, plan.lr, plan.batch_size, plan.max_steps, plan.max_time
    arithmetic = plan.bfloat16, plan.n_ranks
    data = len(fields), fields.checksum()
    name = joblib.hash(
        [
            repr((net.blueprint_.describe(), schedule, arithmetic, data)),
            export_net(net)[1] if tuning else None,
            None if random_state is None else (net.clock_.seed,),
        ]
    )
    return Path(settings["checkpoint_dir"], f"checkpoint-{name}.safetensors")


def _make_callbacks(
    settings: Settings, net: VAENet, plan: Plan, fields: Fields, tuning: bool
) -> list[Any]:
    callbacks: list[Any] = [
        _callbacks.KLAnnealing(),
        _callbacks.LearningRateSchedule(),
        _callbacks.GradientClipping(),
        _callbacks.DivergenceGuard(),
        _callbacks.EpochSummary(),
    ]
    if not plan.endless:
        if settings["checkpoint_dir"] is not None:
            path = _checkpoint_path(settings, net, plan, fields, tuning)
            callbacks.append(Checkpoint(path, settings["random_state"] is not None))
        if plan.rank == 0 and settings["verbose"]:
            callbacks.append(_callbacks.ProgressBar())
        if plan.device.type == "cpu" and net.blueprint_.family.slow_on_cpu:
            callbacks.append(_callbacks.TimeEstimate(bool(settings["verbose"])))
    return callbacks + list(settings["callbacks"] or [])


def _choose_blueprint(
    settings: Settings, latents: str, size: int, previous: VAENet | None
) -> Blueprint:
    """Return the settings' blueprint, or that of a `previous` net if they allow it."""
    architecture, params = settings["architecture"], settings["architecture_params"]
    blueprint = make_blueprint(latents, architecture, size, params)
    if previous is None:
        return blueprint
    kept = previous.blueprint_
    changed = [k for k in params or {} if blueprint.params[k] != kept.params.get(k)]
    if blueprint.family.name != kept.family.name or changed:
        raise ValueError(
            f"Training cannot go on with {blueprint.family.name!r} and "
            f"architecture_params={params} from a model with "
            f"architecture={kept.family.name!r} and {kept.params}. Call fit."
        )
    return kept


def _start(
    settings: Settings,
    blueprint: Blueprint,
    plan: Plan,
    fields: Fields,
    previous: VAENet | None,
) -> VAENet:
    """Return the net that a run begins with."""
    if previous and plan.endless:
        return deepcopy(previous)
    seed = private_random_state(settings["random_state"]).randint(2**31 - 1)
    seed = int(agree(float(seed), plan))
    net = make_net(blueprint, seed, plan.recipe)
    if previous:
        net.module_.load_state_dict(previous.module_.state_dict())
    else:
        with torch.no_grad(), seeded(seed):
            net.module_.calibrate(fields.subset(seed))
    return net


def train(
    settings: Settings,
    latents: str,
    X: Any,
    *,
    endless: bool = False,
    previous: VAENet | None = None,
) -> VAENet:
    """Train a new net on `X`, or go on from the `previous` one, which is not changed.

    An `endless` run is one pass in a stream, and keeps the previous net's clock and
    optimiser. Any other run is a whole schedule. It takes only the weights from a
    previous net, and follows the family's recipe for tuning.
    """
    start = time.perf_counter()
    fields = Fields(X, previous.blueprint_.size if previous else None)
    blueprint = _choose_blueprint(settings, latents, fields.size, previous)
    family, tuning = blueprint.family, previous is not None and not endless
    recipe = family.recipe
    if tuning:
        recipe = family.tuning or replace(recipe, annealing=0.0)
    plan = _make_plan(settings, recipe, len(fields), endless)
    blueprint.check_memory(plan.batch_size)
    with (
        use_threads(family.threads),
        torch.enable_grad(),
        torch.autocast(plan.device.type, enabled=False),
    ):
        net = _start(settings, blueprint, plan, fields, previous)
        callbacks = _make_callbacks(settings, net, plan, fields, tuning)
        net.clock_.seconds += time.perf_counter() - start
        if endless or plan.max_steps:
            net.train(fields, plan, callbacks)
    return net
