"""The published network and recipe, and the variant with separable samplers."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from rofl_sk.vae.networks._family import Blueprint, Family, Recipe, count_weight_bytes
from rofl_sk.vae.networks._hierarchy import Network
from rofl_sk.vae.networks.published._ladder import ConvNetwork
from rofl_sk.vae.networks.published._layout import Layout


class _Builder:
    """Make a network from the arguments of `Layout`, with some defaults changed."""

    def __init__(self, samplers: str, flat: bool = False, **defaults: Any) -> None:
        self.samplers, self.flat = samplers, flat
        self.layout: Callable[..., Layout] = partial(Layout, **defaults)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.layout)

    def __call__(self, size: int, **settings: Any) -> Network:
        return ConvNetwork(self.layout(size, **settings), self.samplers, self.flat)


_spatial = partial(_Builder, "spatial", groups=(2, 3, 6), latents=1)

narrow_spatial_network = _spatial(
    channels=4, pre_cells=2, post_cells=2, encoder_cells=1, decoder_cells=1
)
"""The fast family's network for latents that are maps, which need convolutions."""


def _optimizer(network: Network, lr: float) -> torch.optim.Optimizer:
    return torch.optim.Adamax(network.parameters(), lr, weight_decay=3e-4)


def _bytes_per_field(blueprint: Blueprint) -> int:
    layout = Layout(blueprint.size, **blueprint.params)
    return layout.bytes_per_field(flat=blueprint.latents == "flat")


PAPER = Family(
    "paper",
    {
        "hierarchical": _Builder("dense"),
        "flat": _Builder("dense", flat=True),
        "spatial": _spatial(),
    },
    Recipe(
        beta=0.15,
        lr=0.002,
        batch_size=600,
        steps=160_000,
        epochs=160,
        warm_up=0.0125,
        precision="float32",
        optimizer=_optimizer,
    ),
    bytes_per_field=_bytes_per_field,
    weight_bytes=count_weight_bytes,
    draws_noise=False,
    slow_on_cpu=True,
)

SEPARABLE = replace(
    PAPER,
    name="separable",
    networks={
        "hierarchical": _Builder("separable"),
        "flat": _Builder("separable", flat=True),
    },
)
