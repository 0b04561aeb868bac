"""The published network and recipe, and the variant with separable samplers."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from rofl_sk.vae.networks._family import Blueprint, Family, Recipe, count_weight_bytes
from rofl_sk.vae.networks._hierarchy import Network
from rofl_sk.vae.networks.published._ladder import ConvNetwork, Layout

_LAYOUTS = {
    "hierarchical": Layout(),
    "flat": Layout(latents=420, flat=True),
    "spatial": Layout(stages=(2, 3, 6), latents=1, spatial=True),
}


FORMAT_1: dict[str, dict[str, Any]] = {latents: {} for latents in _LAYOUTS}
"""The keywords that give each network the arithmetic of a file of format 1."""


def _network(layout: Layout, size: int) -> Network:
    return ConvNetwork(size, layout)


narrow_spatial_network = partial(
    _network, _LAYOUTS["spatial"]._replace(channels=4, cells=1)
)
"""The fast family's network for latents that are maps, which need convolutions."""


def _optimizer(network: Network, lr: float) -> torch.optim.Optimizer:
    return torch.optim.Adamax(network.parameters(), lr, weight_decay=3e-4)


def _bytes_per_field(blueprint: Blueprint) -> int:
    return 20_000 + 25_000 * blueprint.size**2


PAPER = Family(
    "paper",
    {latents: partial(_network, layout) for latents, layout in _LAYOUTS.items()},
    Recipe(
        beta=0.15,
        lr=0.002,
        batch_size=600,
        steps=160_000,
        epochs=160,
        warm_up=0.0125,
        optimizer=_optimizer,
    ),
    bytes_per_field=_bytes_per_field,
    weight_bytes=count_weight_bytes,
    draws_noise=False,
    slow_on_cpu=True,
    format_1=FORMAT_1,
)

SEPARABLE = replace(
    PAPER,
    name="separable",
    networks={
        latents: partial(_network, _LAYOUTS[latents]._replace(separable=True))
        for latents in ("hierarchical", "flat")
    },
)
