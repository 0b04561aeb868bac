"""Small pieces that the fast and the general network share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def linear(n_in: int, n_out: int, gain: float = 1.0, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(n_in, n_out, bias=bias)
    with torch.no_grad():
        layer.weight.mul_(gain)
        if bias:
            layer.bias.mul_(gain)
    return layer


def join(*parts: Tensor) -> Tensor:
    return torch.cat(parts, dim=1)


def outer(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(2) * b.unsqueeze(1)).flatten(1)


def gate(x: Tensor) -> Tensor:
    opening, value = x.chunk(2, dim=1)
    return F.silu(opening) * value
