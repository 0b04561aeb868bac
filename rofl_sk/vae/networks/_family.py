"""A family of networks as one record, and the blueprint of one of its members."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from rofl_sk._validation import check_memory
from rofl_sk.vae.networks._hierarchy import Network

GLOBAL_GENERATOR = threading.Lock()
"""Held by whoever seeds torch's global generator."""


@dataclass(frozen=True)
class Recipe:
    """The defaults of training."""

    beta: float = 0.3
    lr: float = 0.01
    batch_size: int = 512
    steps: int = 3_000
    epochs: int | None = None
    warm_up: float = 0.03
    optimizer: Callable[[Network, float], torch.optim.Optimizer] | None = None

    def _default_epochs(self, steps_per_epoch: int) -> int:
        return self.epochs or min(250, math.ceil(self.steps / steps_per_epoch))


@dataclass(frozen=True)
class Family:
    """All that sets an architecture apart."""

    name: str
    networks: Mapping[str, Callable[..., Network]]
    recipe: Recipe
    bytes_per_field: Callable[["Blueprint"], int]
    weight_bytes: Callable[["Blueprint"], int]
    threads: int | None = None
    slow_on_cpu: bool = False


class Blueprint(NamedTuple):
    """All that fixes a network's shape."""

    latents: str  # "hierarchical", "flat" or "spatial"
    family: Family
    size: int

    def describe(self) -> dict[str, Any]:
        """Return the blueprint as plain data."""
        return {
            "latents": self.latents,
            "architecture": self.family.name,
            "size": self.size,
        }

    @property
    def bytes_per_field(self) -> int:
        return self.family.bytes_per_field(self)

    def construct(self) -> Network:
        return self.family.networks[self.latents](self.size)

    def check_memory(self, batch_size: int) -> None:
        """Refuse a network or a batch that is past the limit."""
        n_bytes = batch_size * self.bytes_per_field + 1_000 * self.size**2
        check_memory(
            n_bytes + self.family.weight_bytes(self),
            f"Training architecture={self.family.name!r} on batches of {batch_size} "
            f"fields of size {self.size}",
            "Lower batch_size, or cut the fields into patches.",
        )

    def build(self, seed: int) -> Network:
        """Return a new network. torch's global generator is left as it was."""
        with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.construct().float()


def count_weight_bytes(blueprint: Blueprint) -> int:
    """The memory of the weights, their gradients and an optimiser's two moments."""
    with torch.device("meta"):
        return 16 * sum(p.numel() for p in blueprint.construct().parameters())
