"""Endpoint errors: the reconstruction terms of the loss."""

import torch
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


def sum_by_layer(values: Tensor, mask: Tensor) -> Tensor:
    """Sum `values` (n, n_pixels) outside `mask` and inside it, as (2, n)."""
    inside = (values * mask).sum(dim=1)
    return torch.stack([values.sum(dim=1) - inside, inside])


def layer_weights(totals: Tensor) -> Tensor:
    """The weight (2, n) of an error in each layer, from the layers' summed lengths."""
    typical = totals.sum(dim=0).mean()
    return (typical / totals.numel()) / (totals + 5e-3 * typical)


def layered_endpoint_error(
    reconstruction: Tensor, flow: Tensor, mask: Tensor
) -> Tensor:
    """As `weighted_endpoint_error`, with half of the weight for each of two layers.

    `mask` (n, n_pixels) is 1 on the second layer and 0 on the first. A small object
    thus counts as much as the background.
    """
    weights = layer_weights(sum_by_layer(lengths(flow), mask))
    return (weights * sum_by_layer(lengths(reconstruction - flow), mask)).sum()
