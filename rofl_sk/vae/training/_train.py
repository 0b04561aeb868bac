"""From an estimator's settings to a trained net."""

import time
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from rofl_sk._reporting import warn
from rofl_sk._validation import check_number
from rofl_sk.vae.networks import FAMILIES, find_family, make_blueprint
from rofl_sk.vae.networks._distributions import Poisson
from rofl_sk.vae.networks._family import Blueprint, seeded
from rofl_sk.vae.training import _callbacks, _hardware, _speeds
from rofl_sk.vae.training._checkpoint import Checkpoint, find_checkpoint, resume
from rofl_sk.vae.training._contract import check_network
from rofl_sk.vae.training._data import Fields
from rofl_sk.vae.training._net import VAENet, make_net
from rofl_sk.vae.training._plan import Plan, Settings, make_plan
from rofl_sk.vae.training._restarts import GroundRestart
from rofl_sk.vae.training._user_callbacks import guard_callbacks
from rofl_sk.vae.training._validation import (
    BeforeAndAfter,
    HeldOutLoss,
    warn_if_no_better,
)


def private_random_state(seed: Any) -> np.random.RandomState:
    """As scikit-learn's ``check_random_state``, but never NumPy's global generator."""
    return np.random.RandomState() if seed is None else check_random_state(seed)


def _split(
    settings: Settings, fields: Fields, endless: bool
) -> tuple[Fields, Fields | None]:
    """Return the samples to train on, and those that are held out."""
    fraction = settings.get("validation_fraction")  # older pickles lack it
    if fraction is not None:
        fraction = check_number(fraction, "validation_fraction", 0, 1)
    return fields.hold_out(fraction) if fraction and not endless else (fields, None)


def _make_callbacks(
    settings: Settings,
    blueprint: Blueprint,
    plan: Plan,
    fields: Fields,
    held_out: Fields | None,
    checkpoint: Path | None,
    tuning: bool,
) -> list[Any]:
    callbacks: list[Any] = [
        _callbacks.KLAnnealing(),
        _callbacks.LearningRateSchedule(),
        _callbacks.GradientClipping(),
        _callbacks.DivergenceGuard(),
        _callbacks.EpochSummary(),
    ]
    if not (plan.endless or tuning):
        callbacks.append(GroundRestart(fields))
    if held_out:
        callbacks.append(HeldOutLoss(held_out))
    if not plan.endless:
        callbacks.append(BeforeAndAfter(held_out or fields))
    if plan.rank == 0 and not plan.endless:
        if checkpoint:
            callbacks.append(Checkpoint(checkpoint))
        if settings["verbose"]:
            callbacks.append(_callbacks.ProgressBar())
        if plan.device.type == "cpu" and blueprint.family.slow_on_cpu:
            callbacks.append(_callbacks.TimeEstimate(bool(settings["verbose"])))
    return callbacks + guard_callbacks(settings, plan)


def _choose_blueprint(
    settings: Settings, latents: str, size: Any, previous: VAENet | None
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
    seed = int(plan.agree(float(seed)))
    net = make_net(blueprint, seed, plan.recipe)
    if previous:
        net.module_.load_state_dict(previous.module_.state_dict())
    else:
        with torch.no_grad(), seeded(seed):
            net.module_.calibrate(fields.subset(seed))
    return net


def _note_speeds(
    settings: Settings, net: VAENet, plan: Plan, fields: Fields, previous: VAENet | None
) -> None:
    """Warn of data in unexpected units, and record their speed in `net`."""
    trained = previous.speeds if previous else None
    _speeds.check_speed(fields, trained, net.blueprint_.family.speed_range)
    speeds = _speeds.widen_speeds(fields, trained)
    if speeds is None:
        return
    net.running_["speeds"] = speeds
    if not previous and plan.max_steps and plan.beta and settings["beta"] is None:
        _speeds.check_default_beta(speeds[0].item(), plan.recipe)


def _warn_of_collapse(net: VAENet, plan: Plan) -> None:
    last = net.history[-1]
    # A sparse code spreads its KL over many latents, each of which seldom spikes.
    is_sparse = net.module_.distribution is Poisson and last.get("kl", 0) > 1
    if last.get("active_latents") == 0 and not is_sparse:
        target = " to a mean speed near 0.2" if net.blueprint_.takes_flow else ""
        warn(
            f"No latent is active: none has a KL above {_callbacks.ACTIVE_KL} nats "
            f"(posterior collapse). Train for longer, lower beta (now {plan.beta:g}), "
            f"or scale X up{target}.",
            ConvergenceWarning,
        )


def train(
    settings: Settings,
    latents: str,
    X: Any,
    *,
    endless: bool = False,
    previous: VAENet | None = None,
) -> VAENet:
    """Train a new net on `X`, or continue from a copy of the `previous` one.

    An `endless` run is `partial_fit`: one pass that keeps the previous net's clock and
    optimiser. Any other run is a whole schedule. With a previous net that is
    `fine_tune`, which takes only its weights and follows the family's `tuning` recipe.
    """
    start = time.perf_counter()
    if previous:
        fields = Fields(X, previous.blueprint_.size)
    else:
        chosen = find_family(settings["architecture"], latents)
        fields = Fields(X, takes_flow=chosen._takes_flow(latents))
    fields, held_out = _split(settings, fields, endless)
    blueprint = _choose_blueprint(settings, latents, fields.size, previous)
    family, tuning = blueprint.family, previous is not None and not endless
    recipe = family.recipe
    if tuning:
        recipe = family.tuning or replace(recipe, annealing=0.0)
    plan = make_plan(settings, recipe, len(fields), endless)
    trains = endless or plan.max_steps > 0
    blueprint.check_memory(
        plan.batch_size // plan.n_ranks if trains else 1,
        _hardware.memory_of(plan.device),
    )
    checkpoint = None
    if settings["checkpoint_dir"] is not None and not endless:
        checkpoint = find_checkpoint(
            settings, blueprint, plan, fields, held_out, previous
        )
    callbacks = _make_callbacks(
        settings, blueprint, plan, fields, held_out, checkpoint, tuning
    )
    with (
        _hardware.use_threads(family.threads),
        _hardware.own_modes(plan.device, training=True),
        _hardware.explain_lack_of_memory(plan.batch_size),
    ):
        net = _start(settings, blueprint, plan, fields, previous)
        if checkpoint and checkpoint.exists():
            is_seeded = settings["random_state"] is not None
            net = resume(checkpoint, blueprint, plan, is_seeded)
        else:
            net.clock_.seconds += time.perf_counter() - start
        _note_speeds(settings, net, plan, fields, previous)
        if family.name not in FAMILIES:
            check_network(net.module_, fields)
        if trains:
            net.train(fields, plan, callbacks, held_out)
        if trains and not endless:
            warn_if_no_better(net, held_out is not None)
            _warn_of_collapse(net, plan)
    return net
