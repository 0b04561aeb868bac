"""The reconstruction terms of the loss."""

import math

from torch import Tensor

_TINY = 1e-20  # keeps the square root's gradient finite at zero


def lengths(flow: Tensor) -> Tensor:
    """Lengths of the vectors in `flow` (n, 2, ...), of shape (n, n_pixels)."""
    vx, vy = flow.flatten(2).unbind(1)
    return (vx * vx).addcmul_(vy, vy).add_(_TINY).sqrt_()


def endpoint_error(reconstruction: Tensor, flow: Tensor) -> Tensor:
    """The length of the error, summed over each field's pixels, of shape (n,)."""
    return lengths(reconstruction - flow).sum(dim=1)


def gaussian_error(reconstruction: Tensor, x: Tensor) -> Tensor:
    """Minus the log-likelihood of each sample under a variance of 1, of shape (n,)."""
    squares = (reconstruction - x).square().flatten(1)
    return (squares + math.log(2 * math.pi)).sum(dim=1) / 2


def weighted_endpoint_error(reconstruction: Tensor, flow: Tensor) -> Tensor:
    """Endpoint error summed over pixels, and averaged over fields with weights.

    A field's weight is 1 / (the sum of its lengths), rescaled so that the batch's
    total length is kept. A still field weighs as one a thousand times slower than
    the batch's mean.
    """
    totals = lengths(flow).sum(dim=1)
    weights = 1 / totals.clamp(min=1e-3 * totals.mean())
    weights = weights * totals.sum() / (weights * totals).sum()
    return (weights * endpoint_error(reconstruction, flow)).mean()
