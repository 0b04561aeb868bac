"""The fast network's loss over pixels, with its gradients written out.

Autograd would keep a dozen arrays of the batch's size, where these work in place.
"""

import torch
from torch import Tensor

from rofl_sk.vae.networks._errors import lengths

MASK_BIAS = -2.0
_CERTAIN = 30.0  # a logit; much beyond it, sigmoids are denormal and slow


def sum_by_layer(values: Tensor, mask: Tensor) -> Tensor:
    """Sum `values` (n, n_pixels) outside `mask` and inside it, as (2, n)."""
    inside = (values * mask).sum(dim=1)
    return torch.stack([values.sum(dim=1) - inside, inside])


def layer_weights(totals: Tensor) -> Tensor:
    """The weight (2, n) of an error in each layer, from the layers' summed lengths.

    Each layer gets half of a field's weight, so a small object counts as much as the
    background.
    """
    typical = totals.sum(dim=0).mean()
    return (typical / totals.numel()) / (totals + 5e-3 * typical)


def _with_gradient(value: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
    """Return `value`, as a function of `x` that has this `gradient`."""
    return value + ((x - x.detach()) * gradient).sum()


def flow_error(
    layers: Tensor, fields: Tensor, flow: Tensor, mask: Tensor, weights: Tensor
) -> Tensor:
    """Return the weighted sum of the endpoint errors of two layers.

    `layers` (2, n, k) are coefficients of `fields` (k, 2 * n_pixels), and the second
    is added where `mask` (n, n_pixels) is 1. `weights` (2, n) are those of a pixel
    outside the mask, and of one inside it.
    """
    with torch.no_grad():
        shape = (len(mask), 2, -1)
        miss = torch.addmm(flow.flatten(1), layers[0], fields, beta=-1).view(shape)
        miss.addcmul_((layers[1] @ fields).view(shape), mask[:, None])
        distances = lengths(miss)
        outside, inside = weights[:, :, None]
        weights = (mask * (inside - outside)).add_(outside)
        error = weights.flatten() @ distances.flatten()
        first = miss.mul_(weights.div_(distances)[:, None]).flatten(1) @ fields.T
        second = miss.mul_(mask[:, None]).flatten(1) @ fields.T
    return _with_gradient(error, layers, torch.stack([first, second]))


def mask_logits(outline: Tensor, terms: Tensor) -> Tensor:
    return (outline @ terms).add_(MASK_BIAS)


def mask_error(outline: Tensor, terms: Tensor, moments: Tensor) -> Tensor:
    """Return the mean cross-entropy of `mask_logits` against a soft mask.

    That is softplus(logits) - logits * mask. So the mask counts only through its
    `moments`, its mean products with the `terms`, of which the first is 1.
    """
    with torch.no_grad():
        logits = mask_logits(outline, terms).clamp_(min=-_CERTAIN)
        chance = logits.clamp(max=_CERTAIN).sigmoid_()
        gradient = (chance @ terms.T / terms.shape[1] - moments) / len(outline)
        overlap = (outline * moments).sum(dim=1) + MASK_BIAS * moments[:, 0]
        error = logits.sub_(chance.log_()).mean() - overlap.mean()
    return _with_gradient(error, outline, gradient)
