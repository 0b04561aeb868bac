"""The checks that a saved model passes on its way back."""

from typing import Any

import numpy as np
import torch

from rofl_sk._paths import PathLike
from rofl_sk._reporting import warn
from rofl_sk.vae.networks._family import Blueprint
from rofl_sk.vae.training._checkpoint import Arrays, import_net
from rofl_sk.vae.training._hardware import CPU, own_modes
from rofl_sk.vae.training._net import VAENet

_ZERO_RUN = 16  # weights in a row; training leaves none at exactly zero


def _check_format_1(path: PathLike, blueprint: Blueprint, arrays: Arrays) -> None:
    """Look for the damage that a checksum would show, as far as the values can."""
    if blueprint.size**2 > 4 * sum(array.size for array in arrays.values()):
        raise ValueError(f"there are too few weights for size {blueprint.size}")
    weights = {n: a for n, a in arrays.items() if n.startswith("weights/")}
    for name, array in weights.items():
        if array.dtype != np.float32 or not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite float32")
    for name, array in weights.items():
        learned = np.flatnonzero(np.r_[True, array.ravel() != 0, True])
        if name.endswith(".weight") and np.diff(learned).max() > _ZERO_RUN:
            warn(
                f"{path} seems damaged: {name} holds a block of zeros. Files of format "
                "1 have no checksum, so compare it with a copy."
            )
            return


def restore_net(
    path: PathLike, blueprint: Blueprint, state: dict[str, Any], arrays: Arrays
) -> VAENet:
    """Return the net in a saved model, ready to train on with a new optimiser."""
    if state["format_version"] == 1:
        _check_format_1(path, blueprint, arrays)
    with own_modes(CPU, training=False):
        net = import_net(blueprint, state, arrays)
    net.clock_.streamed = 0
    kl = net.running_.get("latent_kl")
    if kl is not None and kl.shape != torch.Size([sum(net.module_.group_sizes)]):
        raise ValueError("the KL does not have one value for each latent")
    return net
