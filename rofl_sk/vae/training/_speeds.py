"""Warnings about flow whose speed suggests other units than the model's."""

import numpy as np
import torch
from torch import Tensor

from rofl_sk._fields.units import warn_if_rescaled
from rofl_sk._reporting import warn
from rofl_sk.vae.networks._family import Recipe
from rofl_sk.vae.training._data import Fields

_SAMPLE_VALUES = 2**19
_ENOUGH_FIELDS = 30  # fewer may all be slow by chance
_BETA_TOLERANCE = 5


def _moving_speeds(fields: Fields) -> np.ndarray:
    """Return the mean speed of each of a sample of fields, leaving out still ones.

    Each pixel is weighted by its own speed, so a still surround plays no part.
    """
    if not fields.is_flow:
        return np.empty(0)
    n = min(len(fields), max(_ENOUGH_FIELDS, _SAMPLE_VALUES // fields.array[0].size))
    rows = np.sort(np.random.default_rng(0).choice(len(fields), n, replace=False))
    flow = np.asarray(fields.array[rows], np.float32).reshape(n, 2, -1)
    squares = np.einsum("ijk,ijk->ik", flow, flow)
    energy, total = squares.sum(axis=1), np.sqrt(squares, out=squares).sum(axis=1)
    return energy[total > 0] / total[total > 0]


def _upper_speed(speeds: np.ndarray) -> float:
    return float(np.quantile(speeds, 0.9))


def check_speed(
    fields: Fields, trained: Tensor | None, speed_range: tuple[float, float]
) -> None:
    """Warn if the speed of `fields` is far from that of the training data.

    `trained` holds the least and the greatest training speed, and `speed_range` the
    multiples of those that pass.
    """
    warn_if_rescaled(fields.array)
    if trained is None or not len(speeds := _moving_speeds(fields)):
        return
    speed, (least, most) = _upper_speed(speeds), trained.tolist()
    if speed > speed_range[1] * most:
        contrast = f"{speed / most:.3g} times as fast as"
    elif speed < speed_range[0] * least and len(speeds) >= _ENOUGH_FIELDS:
        contrast = f"{least / speed:.3g} times slower than"
    else:
        return
    warn(
        f"X is {contrast} the flow that the model was trained on, so its latents lie "
        "outside the training range. Are the units the same? The library's flow is in "
        "rad/s: convert deg/s with np.radians(X), and multiply flow per frame by the "
        "frame rate."
    )


def widen_speeds(fields: Fields, trained: Tensor | None) -> Tensor | None:
    """Extend the range of `trained` speeds to include that of `fields`."""
    if not len(speeds := _moving_speeds(fields)):
        return trained
    known = [_upper_speed(speeds), *([] if trained is None else trained.tolist())]
    return torch.tensor([min(known), max(known)], dtype=torch.float32)


def check_default_beta(speed: float, recipe: Recipe) -> None:
    """Warn if the recipe's β, which has the units of flow, does not suit `speed`."""
    ratio = speed / (recipe.speed or speed)
    if not 1 / _BETA_TOLERANCE < ratio < _BETA_TOLERANCE:
        effect = "few or no latents will be active" if ratio < 1 else "KL hardly counts"
        warn(
            f"The speeds in X are {ratio:.2g} times those that the default beta suits, "
            f"so {effect}. Are the units rad/s? Multiply X by {1 / ratio:.2g} "
            "(DenseFlowTransformer rescales flow), or set "
            f"beta={recipe.beta * ratio:.2g}."
        )
