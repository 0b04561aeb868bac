"""The local family: a convolutional code of spike counts."""

from dataclasses import replace

from rofl_sk.vae.networks._family import Blueprint, Family, Recipe, count_weight_bytes
from rofl_sk.vae.networks.local._network import FlatLocalNetwork, LocalNetwork


def _bytes_per_field(blueprint: Blueprint) -> int:
    params = blueprint.params
    per_place = 150 * params["channels"] + 20 * (params["width"] + params["decoder"])
    return 20_000 + per_place * blueprint.size**2 // 4


_RECIPE = Recipe(
    beta=0.14,
    lr=0.007,
    batch_size=128,
    steps=450,
    annealing=0,
    precision="float32",
    speed=None,
)

LOCAL = Family(
    "local",
    {"hierarchical": LocalNetwork, "flat": FlatLocalNetwork},
    _RECIPE,
    tuning=replace(_RECIPE, lr=0.002, batch_size=64, steps=300),
    bytes_per_field=_bytes_per_field,
    weight_bytes=count_weight_bytes,
    threads=1,
    draws_noise=False,
    speed_range=(0.005, 3.0),
)
