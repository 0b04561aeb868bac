"""Run a trained network over arrays, in float32 and a batch at a time."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import reduce
from typing import Any

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import Tensor

from rofl_sk._memory import allocate, check_out
from rofl_sk.vae.networks._errors import lengths
from rofl_sk.vae.networks._family import Blueprint
from rofl_sk.vae.networks._hierarchy import Network, Trace
from rofl_sk.vae.networks.local._network import FlatLocalNetwork
from rofl_sk.vae.networks.local._windows import CACHED_WINDOWS, count_windows, span
from rofl_sk.vae.training._contract import find_reduction
from rofl_sk.vae.training._data import Fields, to_tensor
from rofl_sk.vae.training._hardware import own_modes

_BATCH_BYTES = 2**29
_REMEDY = "Work in parts, or give transform() a memory-mapped array as `out`."


class Runner:
    """A network on a device. The estimator's own copy stays on the CPU."""

    def __init__(
        self, network: Network, blueprint: Blueprint, device: torch.device
    ) -> None:
        self.network = network if device.type == "cpu" else deepcopy(network).to(device)
        self.device = device
        self.n_latents = sum(network.group_sizes)
        self.shape = (blueprint.n_features,) if blueprint.takes_flow else blueprint.size
        self.batch_size = max(1, min(512, _BATCH_BYTES // blueprint.bytes_per_field))

    def _fill(
        self,
        out: np.ndarray,
        compute: Callable[[slice], Tensor],
        batch_size: int | None = None,
    ) -> np.ndarray:
        with own_modes(self.device, training=False):
            for rows in gen_batches(len(out), batch_size or self.batch_size):
                out[rows] = compute(rows).cpu().numpy().reshape(out[rows].shape)
        return out

    def _noise(self, rows: slice, rng: np.random.RandomState) -> Tensor:
        shape = (rows.stop - rows.start, self.n_latents)
        return to_tensor(rng.standard_normal(shape), self.device)

    def _new_samples(self, *shape: int) -> np.ndarray:
        return allocate((*shape, *self.shape), np.float32, "Work in parts.")

    def encode(self, fields: Fields, out: np.ndarray | None) -> np.ndarray:
        shape = (len(fields), self.n_latents)
        if out is None:
            out = allocate(shape, np.float32, _REMEDY)
        check_out(out, shape)
        n_rows = self.batch_size
        if self.device.type == "cpu":
            n_rows = min(n_rows, self.network._cached_rows)
        with own_modes(self.device, training=False):
            for rows in gen_batches(len(fields), n_rows):
                end = 0
                for means in self.network._means(fields.take(rows, self.device)):
                    start, end = end, end + means.shape[1]
                    out[rows, start:end] = means.cpu().numpy()
        return out

    def encode_frames(self, frames: Fields) -> np.ndarray:
        """Encode a few frames at a time, or a strip of a large one."""
        network = self.network
        if not isinstance(network, FlatLocalNetwork):
            raise ValueError(
                "transform_frames needs convolutional latents, as in architecture="
                '"local" or from_pretrained("local"). For other networks, cut frames '
                "into fields with DenseFlowTransformer."
            )
        h, w = map(count_windows, frames.shape[1:])
        shape = (len(frames), network.channels, h, w)
        out = allocate(shape, np.float32, "Work in parts.")
        with own_modes(self.device, training=False):
            for some in gen_batches(len(out), max(1, CACHED_WINDOWS // (h * w))):
                for rows in gen_batches(h, max(1, CACHED_WINDOWS // w)):
                    strip = to_tensor(frames.array[some, :, span(rows)], self.device)
                    out[some, :, rows] = network.encode_frames(strip).cpu().numpy()
        return out

    def decode(self, latents: np.ndarray) -> np.ndarray:
        def compute(rows: slice) -> Tensor:
            pinned = to_tensor(latents[rows], self.device)
            return self.network.decode(torch.zeros_like(pinned), pinned)

        return self._fill(self._new_samples(len(latents)), compute)

    def sample(
        self, n: int, temperature: float, rng: np.random.RandomState
    ) -> np.ndarray:
        def compute(rows: slice) -> Tensor:
            return self.network.decode(temperature * self._noise(rows, rng))

        return self._fill(self._new_samples(n), compute)

    def traverse(self, fields: Fields, latent: int, values: np.ndarray) -> np.ndarray:
        def compute(rows: slice) -> Tensor:
            trace, _ = self.network.infer(fields.take(rows, self.device))
            pinned = trace.noise.new_full(trace.noise.shape, torch.nan)
            frames = []
            for value in values:
                pinned[:, latent] = value
                frames.append(self.network._follow(trace, pinned))
            return torch.stack(frames, dim=1)

        return self._fill(self._new_samples(len(fields), len(values)), compute)

    def _redraw(self, flow: Tensor) -> Tensor:
        return self.network.render(self.network.infer(flow)[1])

    def reconstruct(self, fields: Fields) -> np.ndarray:
        def compute(rows: slice) -> Tensor:
            return self._redraw(fields.take(rows, self.device))

        return self._fill(self._new_samples(len(fields)), compute)

    def endpoint_error(self, fields: Fields) -> float:
        def compute(rows: slice) -> Tensor:
            flow = fields.take(rows, self.device)
            return lengths(self._redraw(flow) - flow).mean(dim=1)

        return float(self._fill(np.empty(len(fields)), compute).mean())

    def _descend(
        self, rows: slice, evidence: Any, rng: np.random.RandomState | None
    ) -> tuple[Trace, Any]:
        """Draw from the posterior or, with no `rng`, pass its means down."""
        if rng is None:
            shape = (rows.stop - rows.start, self.n_latents)
            noise = torch.zeros(shape, dtype=torch.float32, device=self.device)
        else:
            noise = self._noise(rows, rng)
        trace = self.network._trace(noise, means=rng is None)
        return trace, self.network.descend(trace, evidence)

    def sample_latents(
        self, fields: Fields, n: int, rng: np.random.RandomState
    ) -> np.ndarray:
        out = allocate((n, len(fields), self.n_latents), np.float32, "Work in parts.")
        with own_modes(self.device, training=False):
            for rows in gen_batches(len(fields), self.batch_size):
                evidence = self.network.encode(fields.take(rows, self.device))
                for draw in out:
                    trace, _ = self._descend(rows, evidence, rng)
                    groups = [z.cpu().numpy() for z in trace.latents]
                    np.concatenate(groups, axis=1, out=draw[rows])
        return out

    def scores(self, fields: Fields, n_draws: int, by_row: bool) -> np.ndarray:
        """Return each sample's lower bound on its log-likelihood, from a fixed seed.

        One draw gives the ELBO, with the KL in closed form. More give the bound of
        Burda, Grosse and Salakhutdinov (2016), and none the log-likelihood at the
        posterior's means. Unless `by_row`, only the mean of the result is right.
        """
        rng = np.random.RandomState(0) if n_draws else None

        def log_weight(rows: slice, x: Tensor, evidence: Any) -> Tensor:
            trace, state = self._descend(rows, evidence, rng)
            fit = self.network.log_likelihood(x, evidence, state).double()
            if not n_draws:
                return fit.expand(len(x))
            cost = trace.kl() if n_draws == 1 else trace._log_ratio()
            return fit - cost.sum(dim=1, dtype=torch.float64)

        def compute(rows: slice) -> Tensor:
            x = fields.take(rows, self.device)
            evidence = self.network.encode(x)
            weights = (log_weight(rows, x, evidence) for _ in range(n_draws or 1))
            return reduce(torch.logaddexp, weights) - math.log(n_draws or 1)

        with own_modes(self.device, training=False):
            reduction = find_reduction(self.network, fields, self.device)
        alone = reduction == "sum" or (reduction == "mean" and by_row)
        return self._fill(np.empty(len(fields)), compute, 1 if alone else None)
