"""The fast family: two layers of flow, learned in minutes on a CPU."""

from rofl_sk.vae.networks._family import Blueprint, Family, Recipe, count_weight_bytes
from rofl_sk.vae.networks.fast._layered import FlatLayeredNetwork, LayeredNetwork
from rofl_sk.vae.networks.published import narrow_spatial_network


def _bytes_per_field(blueprint: Blueprint) -> int:
    per_pixel = 2_000 if blueprint.latents == "spatial" else 150
    return 20_000 + per_pixel * blueprint.size**2


def _weight_bytes(blueprint: Blueprint) -> int:
    return count_weight_bytes(blueprint) if blueprint.latents == "spatial" else 0


FAST = Family(
    "fast",
    {
        "hierarchical": LayeredNetwork,
        "flat": FlatLayeredNetwork,
        "spatial": narrow_spatial_network,
    },
    Recipe(beta=0.3, lr=0.01, batch_size=512, steps=2_300),
    bytes_per_field=_bytes_per_field,
    weight_bytes=_weight_bytes,
    threads=1,
    draws_noise=False,
)
