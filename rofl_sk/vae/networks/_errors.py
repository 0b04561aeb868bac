"""Endpoint errors: the reconstruction terms of the loss."""

from torch import Tensor

_TINY = 1e-20  # keeps the square root's gradient finite at zero


def lengths(flow: Tensor) -> Tensor:
    """Lengths of the vectors in `flow` (n, 2, ...), of shape (n, n_pixels)."""
    vx, vy = flow.flatten(2).unbind(1)
    return (vx * vx).addcmul_(vy, vy).add_(_TINY).sqrt_()


def weighted_endpoint_error(reconstruction: Tensor, flow: Tensor) -> Tensor:
    """Endpoint error summed over pixels, and averaged over fields with weights.

    A field's weight is 1 / (the sum of its lengths), rescaled so that the batch's
    total length is kept. A still field weighs as one a thousand times slower than
    the batch's mean.
    """
    totals = lengths(flow).sum(dim=1)
    weights = 1 / totals.clamp(min=1e-3 * totals.mean())
    weights = weights * totals.sum() / (weights * totals).sum()
    return (weights * lengths(reconstruction - flow).sum(dim=1)).mean()
