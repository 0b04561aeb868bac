"""The general family: any flow, at any scale of speed."""

from dataclasses import replace

from rofl_sk.vae.networks._family import Blueprint, Family, Recipe, count_weight_bytes
from rofl_sk.vae.networks.general._network import (
    FlatGeneralNetwork,
    GeneralNetwork,
    SpatialGeneralNetwork,
)


def _bytes_per_field(blueprint: Blueprint) -> int:
    per_pixel = 400 + 50 * blueprint.params.get("channels", 32)
    return 60_000 + per_pixel * blueprint.size**2


_RECIPE = Recipe(
    beta=0.5, lr=0.005, batch_size=256, steps=3_000, max_grad_norm=2_000, speed=None
)

GENERAL = Family(
    "general",
    {
        "hierarchical": GeneralNetwork,
        "flat": FlatGeneralNetwork,
        "spatial": SpatialGeneralNetwork,
    },
    _RECIPE,
    tuning=replace(_RECIPE, lr=0.002, batch_size=64, steps=600, annealing=0),
    bytes_per_field=_bytes_per_field,
    weight_bytes=count_weight_bytes,
    threads=1,
    draws_noise=False,
    speed_range=(1e-3, 5.0),
)
