"""The convolutional building blocks of the published network."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class NormalizedConv(nn.Conv2d):
    """A convolution with the weights ``exp(lognorm) * w / |w|`` for each output.

    torch's own weight normalisation cannot be both pickled and deep-copied.
    """

    def __init__(
        self,
        n_in: int,
        n_out: int,
        kernel: int,
        stride: int = 1,
        padding: int = 0,
        groups: int = 1,
        gain: float = 1.0,
    ) -> None:
        super().__init__(n_in, n_out, kernel, stride, padding, groups=groups)
        self.lognorm = nn.Parameter(torch.full((n_out,), math.log(gain)))

    def kernel(self) -> Tensor:
        norm = torch.linalg.vector_norm(self.weight, dim=(1, 2, 3)) + 1e-8
        return self.weight * (self.lognorm.exp() / norm).view(-1, 1, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        # One pixel gives one pixel at any stride. With a stride of 2, torch's bfloat16
        # kernel for CPUs would put uninitialised memory into the weights' gradient.
        stride = (1, 1) if x.shape[-1] == 1 else self.stride
        return F.conv2d(
            x, self.kernel(), self.bias, stride, self.padding, groups=self.groups
        )


class Expand(NormalizedConv):
    """The transposed convolution that spreads (n, c, 1, 1) latents over a map."""

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.kernel()
        if self.groups == 1:
            kernel = kernel.transpose(0, 1)
        return F.conv_transpose2d(x, kernel, self.bias, groups=self.groups)


class Enlarge(nn.Upsample):
    """Enlarge square maps by nearest neighbour.

    torch.compile turns the usual gradient into a scatter, and torch 2.13 can read its
    result before it is written. So a compiled step takes products with zeros and ones.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return super().forward(x)
        identity = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
        pick = super().forward(identity[None])[0].T
        wide = pick @ x.permute(0, 2, 3, 1)
        tall = pick @ wide.flatten(2)
        return tall.unflatten(2, wide.shape[2:]).permute(0, 3, 1, 2)


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 16, 4)
        self.gate = nn.Sequential(
            nn.Linear(channels, hidden),
            nn.ReLU(),
            nn.Linear(hidden, channels),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x.mean(dim=(2, 3)))[:, :, None, None]


class Halve(nn.Module):
    """A down cell's skip: a 1×1 convolution at each of the four pixel offsets."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            NormalizedConv(channels, channels // 2, 1) for _ in range(4)
        )

    def forward(self, x: Tensor) -> Tensor:
        odd = x.shape[-1] % 2
        x = F.pad(F.silu(x), (0, odd, 0, odd))
        parts = [c(x[:, :, k // 2 :: 2, k % 2 :: 2]) for k, c in enumerate(self.convs)]
        return torch.cat(parts, dim=1)


class Cell(nn.Module):
    """``skip(x) + 0.1 * f(x)``, where f is swish and convolution, then excitation."""

    def __init__(
        self, n_in: int, n_out: int, n_convs: int, skip: nn.Module, stride: int = 1
    ) -> None:
        super().__init__()
        layers = [nn.SiLU(), NormalizedConv(n_in, n_out, 3, stride, padding=1)]
        for _ in range(n_convs - 1):
            layers += [nn.SiLU(), NormalizedConv(n_out, n_out, 3, padding=1)]
        self.skip = skip
        self.branch = nn.Sequential(*layers, SqueezeExcite(n_out))

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.skip(x), self.branch(x), alpha=0.1)


def plain_cells(channels: int, n_cells: int, n_convs: int) -> list[nn.Module]:
    return [Cell(channels, channels, n_convs, nn.Identity()) for _ in range(n_cells)]


def down_cell(channels: int, n_convs: int) -> nn.Module:
    """Halve the map, rounding up, and double the channels."""
    return Cell(channels, 2 * channels, n_convs, Halve(channels), stride=2)


def up_cell(channels: int, size: int, n_convs: int) -> nn.Sequential:
    """Enlarge the map to `size`, and halve the channels."""
    half = channels // 2
    cell = Cell(channels, half, n_convs, NormalizedConv(channels, half, 1))
    return nn.Sequential(Enlarge(size), cell)
