"""A family of networks as one record, and the blueprint of one of its members."""

import inspect
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from rofl_sk._memory import check_memory
from rofl_sk._validation import check_number, check_option
from rofl_sk.vae.networks._hierarchy import Network

PRECISIONS = ("auto", "float32", "bfloat16")

_GLOBAL_GENERATOR = threading.RLock()
_CPU = torch.device("cpu")


@contextmanager
def seeded(seed: int, device: torch.device = _CPU) -> Iterator[None]:
    """Seed torch's global generators for a while, then put them back as they were."""
    gpus = [device] if device.type == "cuda" else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@dataclass(frozen=True)
class Recipe:
    """How a :class:`Family` is trained, where the estimator's settings do not say.

    Parameters
    ----------
    beta : float, default=0.3
        The weight of the KL.
    lr : float, default=0.01
        The peak learning rate.
    batch_size : int, default=512
        Fields in a step.
    steps : int, default=3000
        The usual length of the schedule. `partial_fit` anneals β as if over this many.
    epochs : int, default=None
        None takes as many as make up `steps`, and 250 at most.
    warm_up : float, default=0.03
        The share of the schedule over which the learning rate rises.
    annealing : float, default=0.5
        The share over which β rises. At 0 it has its full value from the start.
    max_grad_norm : float, default=250.0
        The gradient's norm is clipped at this, and at twice this during the warm-up.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        What the estimator's ``precision="auto"`` stands for.
    optimizer : callable, default=None
        ``optimizer(network, lr)`` returns a torch optimiser. The schedule sets each
        group's rate, times its ``"lr_scale"`` if it has one. None is SOAP, with a
        weight decay of 0.01.
    speed : float, default=0.7
        The speed of the data that `beta` suits, as :ref:`units <vae-units>` defines
        it. `fit` warns of data five times faster or slower. Give None if the loss does
        not depend on the scale of the flow.

    Examples
    --------
    >>> import torch
    >>> from rofl_sk.vae import Recipe
    >>> def adam(network, lr):
    ...     return torch.optim.Adam(network.parameters(), lr)
    >>> Recipe(lr=0.001, optimizer=adam).batch_size
    512
    """

    beta: float = 0.3
    lr: float = 0.01
    batch_size: int = 512
    steps: int = 3_000
    epochs: int | None = None
    warm_up: float = 0.03
    annealing: float = 0.5
    max_grad_norm: float = 250.0
    precision: str = "auto"
    optimizer: Callable[[Network, float], torch.optim.Optimizer] | None = None
    speed: float | None = 0.7

    def __post_init__(self) -> None:
        check_number(self.beta, "beta", 0)
        check_number(self.lr, "lr", 0, strict=True)
        check_number(self.batch_size, "batch_size", 1, integer=True)
        check_number(self.steps, "steps", 1, integer=True)
        if self.epochs is not None:
            check_number(self.epochs, "epochs", 1, integer=True)
        check_number(self.warm_up, "warm_up", 0, 0.99)
        check_number(self.annealing, "annealing", 0, 0.98)
        check_number(self.max_grad_norm, "max_grad_norm", 0, strict=True)
        check_option(self.precision, "precision", PRECISIONS)

    def _default_epochs(self, steps_per_epoch: int) -> int:
        return int(self.epochs or min(250, math.ceil(self.steps / steps_per_epoch)))


def _small_network(blueprint: "Blueprint") -> int:
    return 20_000 + 75 * blueprint.n_features


@dataclass(frozen=True)
class Family:
    """All that sets an architecture apart. Give it to an estimator as `architecture`.

    Parameters
    ----------
    name : str
        Stands for the family in saved files.
    networks : dict
        For any of "hierarchical", "flat" and "spatial" latents, a :class:`Network`
        subclass or a function that returns a network. It is called with the side of a
        field (see `Network.takes_flow` for other samples), and with the estimator's
        `architecture_params` as keywords. Those of its defaults that are plain data
        are saved too, so they may change later.
    recipe : Recipe, default=Recipe()
        The defaults of training from nothing.
    tuning : Recipe, default=None
        Those of `fine_tune`. None is `recipe` without annealing.
    bytes_per_field : callable, default=that of a small dense network
        About what a step needs for each field of its batch. It is given an object
        with the attributes ``latents``, ``size`` and ``params``.
    weight_bytes : callable, default=None
        Likewise, what the weights, their gradients and the optimiser need. None
        counts nothing.
    threads : int, default=None
        torch's threads during training. A fixed number gives the same model in a
        parallel search as in a serial one. None leaves them as they are.
    draws_noise : bool, default=True
        Whether a step may draw from torch's global generator, as dropout does. It is
        then seeded for each step, and put back afterwards.
    slow_on_cpu : bool, default=False
        Whether a fit on the CPU should estimate its time, and warn if that is long.
    speed_range : (float, float), default=(0.05, 5.0)
        The multiples of its training speed within which a network is reliable.
        Outside them, its methods warn that the units may be wrong.

    Examples
    --------
    >>> from rofl_sk.vae import Family, Network, Recipe
    >>> class Small(Network): ...  # see Network
    >>> Family("small", {"flat": Small}, Recipe(lr=0.003), threads=1)
    Family(name='small')
    """

    name: str
    networks: Mapping[str, Callable[..., Network]]
    recipe: Recipe = Recipe()
    tuning: Recipe | None = None
    bytes_per_field: Callable[["Blueprint"], int] = _small_network
    weight_bytes: Callable[["Blueprint"], int] | None = None
    threads: int | None = None
    draws_noise: bool = True
    slow_on_cpu: bool = False
    speed_range: tuple[float, float] = (0.05, 5.0)

    def _takes_flow(self, latents: str) -> bool:
        return getattr(self.networks[latents], "takes_flow", True)

    def __repr__(self) -> str:
        return f"Family(name={self.name!r})"


def _like(value: Any, default: Any) -> Any:
    """Restore the tuples in a keyword's value, which JSON has turned into lists."""
    if not (isinstance(value, list) and isinstance(default, tuple)):
        return value
    return tuple(_like(item, default[0] if default else None) for item in value)


def sample_shape(size: int | tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a sample, given the `size` of a `Blueprint`."""
    return size if isinstance(size, tuple) else (2, size, size)


class Blueprint(NamedTuple):
    """All that fixes a network's shape and arithmetic."""

    latents: str  # "hierarchical", "flat" or "spatial"
    family: Family
    size: Any  # the side of a field or, if the samples are not flow, their shape
    params: dict[str, Any]  # the network's keywords, as JSON gives them back

    @property
    def takes_flow(self) -> bool:
        return not isinstance(self.size, tuple)

    @property
    def n_features(self) -> int:
        return math.prod(sample_shape(self.size))

    def describe(self) -> dict[str, Any]:
        """Return the blueprint as plain data."""
        return {
            "latents": self.latents,
            "architecture": self.family.name,
            "size": self.size,
            "params": self.params,
        }

    @property
    def bytes_per_field(self) -> int:
        return self.family.bytes_per_field(self)

    def construct(self) -> Network:
        network, params = self.family.networks[self.latents], dict(self.params)
        for name, keyword in inspect.signature(network).parameters.items():
            if isinstance(keyword.default, tuple) and name in params:
                params[name] = _like(params[name], keyword.default)
        return network(self.size, **params)

    def check_memory(self, batch_size: int, limit: int | None = None) -> None:
        """Refuse a network or a batch that needs more memory than there is."""
        n_bytes = batch_size * self.bytes_per_field + 500 * self.n_features
        if self.family.weight_bytes:
            n_bytes += self.family.weight_bytes(self)
        check_memory(
            n_bytes,
            f"Training architecture={self.family.name!r} on batches of {batch_size} "
            f"fields of size {self.size}",
            "Lower batch_size, or cut the fields into patches.",
            limit=limit,
        )

    def build(self, seed: int) -> Network:
        """Return a new network. torch's global generator is left as it was."""
        with seeded(seed):
            network = self.construct()
        if not isinstance(network, Network) or not getattr(network, "group_sizes", []):
            raise TypeError(
                f"architecture={self.family.name!r} must make a rofl_sk.vae.Network "
                "that sets group_sizes, a list with each group's number of latents."
            )
        if network.takes_flow != self.takes_flow:
            raise TypeError(
                "takes_flow is read before the network is built. Set it in the body of "
                "the class, and give the Family that class itself."
            )
        return network.float().eval()


def count_weight_bytes(blueprint: Blueprint) -> int:
    """The memory of the weights, their gradients and an optimiser's two moments."""
    with torch.device("meta"):
        return 16 * sum(p.numel() for p in blueprint.construct().parameters())
