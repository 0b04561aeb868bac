"""Checks that a user's network does what `Network` asks of it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rofl_sk._reporting import warn
from rofl_sk.vae.networks._family import seeded
from rofl_sk.vae.networks._hierarchy import Network
from rofl_sk.vae.training._data import Fields
from rofl_sk.vae.training._hardware import CPU

_N_SAMPLES, _COPIES = 4, 4

Term = Callable[[Tensor, Any, Any], Tensor]


def _evaluate(network: Network, term: Term, x: Tensor) -> Tensor:
    trace = network._trace(x.new_zeros(len(x), sum(network.group_sizes)), means=True)
    evidence = network.encode(x)
    value = term(x, evidence, network.descend(trace, evidence))
    if not torch.is_tensor(value) or value.shape not in ((), (len(x),)):
        raise ValueError(
            "The network's compare and log_likelihood must give a tensor with a term "
            f"for each sample, or their mean. For {len(x)} samples, got "
            f"{getattr(value, 'shape', value)!r}. Sum over the values of each sample."
        )
    return value


def _reduction(network: Network, term: Term, x: Tensor) -> str:
    """Tell a sum over the batch from a mean: it grows when the batch is repeated."""
    with torch.no_grad(), seeded(0, x.device):
        once = _evaluate(network, term, x)
        if once.ndim:
            return "none"
        repeated = _evaluate(network, term, torch.cat([x] * _COPIES))
    is_sum = (repeated - _COPIES * once).abs() < 0.2 * (repeated - once).abs()
    return "sum" if is_sum else "mean"


def find_reduction(network: Network, fields: Fields, device: torch.device) -> str:
    """Say how the likelihood reduces over a batch: "none", "mean" or "sum"."""
    x = fields.take(slice(_N_SAMPLES), device)
    return _reduction(network, network.log_likelihood, x)


def check_network(network: Network, fields: Fields) -> None:
    """Before training, catch the mistakes in a network that would raise no error."""
    x = fields.take(slice(_N_SAMPLES), CPU)
    with torch.no_grad(), seeded(0):
        trace, state = network.infer(x)
        by_default = type(network).compare is Network.compare
        shape = network.render(state).shape if by_default else x.shape
    if (drawn := sum(z.shape[1] for z in trace.latents)) != sum(network.group_sizes):
        raise ValueError(
            f"descend draws {drawn} latents, but group_sizes adds up to "
            f"{sum(network.group_sizes)}."
        )
    if shape != x.shape:
        raise ValueError(
            f"render must return the shape of the batch, {tuple(x.shape)}; got "
            f"{tuple(shape)}."
        )
    if _reduction(network, lambda *args: network.compare(*args)[1], x) == "sum":
        warn(
            "The network's compare sums over the batch, while the KL is a mean, so "
            "beta is in effect divided by batch_size. Return a term for each sample, "
            "or their mean."
        )
