"""Run a trained network over arrays, in float32 and a batch at a time."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import Tensor

from rofl_sk._validation import allocate, check_out
from rofl_sk.vae.networks._errors import lengths
from rofl_sk.vae.networks._family import Blueprint
from rofl_sk.vae.networks._hierarchy import Network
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
        self.n_features = 2 * blueprint.size**2
        self.batch_size = max(1, min(512, _BATCH_BYTES // blueprint.bytes_per_field))

    def _fill(self, out: np.ndarray, compute: Callable[[slice], Tensor]) -> np.ndarray:
        with own_modes(self.device, training=False):
            for rows in gen_batches(len(out), self.batch_size):
                out[rows] = compute(rows).cpu().numpy()
        return out

    def _noise(self, rows: slice, rng: np.random.RandomState) -> Tensor:
        shape = (rows.stop - rows.start, self.n_latents)
        return to_tensor(rng.standard_normal(shape), self.device)

    def _new_flow(self, *shape: int) -> np.ndarray:
        return allocate((*shape, self.n_features), np.float32, "Work in parts.")

    def encode(self, fields: Fields, out: np.ndarray | None) -> np.ndarray:
        def compute(rows: slice) -> Tensor:
            trace, _ = self.network.infer(fields.take(rows, self.device))
            return torch.cat(trace.latents, dim=1)

        shape = (len(fields), self.n_latents)
        if out is None:
            return self._fill(allocate(shape, np.float32, _REMEDY), compute)
        check_out(out, shape)
        return self._fill(out, compute)

    def decode(self, latents: np.ndarray) -> np.ndarray:
        def compute(rows: slice) -> Tensor:
            pinned = to_tensor(latents[rows], self.device)
            return self.network.decode(torch.zeros_like(pinned), pinned).flatten(1)

        return self._fill(self._new_flow(len(latents)), compute)

    def sample(
        self, n: int, temperature: float, rng: np.random.RandomState
    ) -> np.ndarray:
        def compute(rows: slice) -> Tensor:
            return self.network.decode(temperature * self._noise(rows, rng)).flatten(1)

        return self._fill(self._new_flow(n), compute)

    def traverse(self, fields: Fields, latent: int, values: np.ndarray) -> np.ndarray:
        def compute(rows: slice) -> Tensor:
            trace, _ = self.network.infer(fields.take(rows, self.device))
            deviations = torch.cat(trace.deviations, dim=1)
            pinned = torch.full_like(deviations, torch.nan)
            frames = []
            for value in values:
                pinned[:, latent] = value
                frames.append(self.network.decode(deviations, pinned).flatten(1))
            return torch.stack(frames, dim=1)

        return self._fill(self._new_flow(len(fields), len(values)), compute)

    def _redraw(self, flow: Tensor) -> Tensor:
        return self.network.render(self.network.infer(flow)[1])

    def reconstruct(self, fields: Fields) -> np.ndarray:
        def compute(rows: slice) -> Tensor:
            return self._redraw(fields.take(rows, self.device)).flatten(1)

        return self._fill(self._new_flow(len(fields)), compute)

    def _mean(self, n: int, compute: Callable[[slice], Tensor]) -> float:
        return float(self._fill(np.empty(n), compute).mean())

    def endpoint_error(self, fields: Fields) -> float:
        def compute(rows: slice) -> Tensor:
            flow = fields.take(rows, self.device)
            return lengths(self._redraw(flow) - flow).mean(dim=1)

        return self._mean(len(fields), compute)

    def nelbo(self, fields: Fields) -> float:
        rng = np.random.RandomState(0)

        def compute(rows: slice) -> Tensor:
            flow = fields.take(rows, self.device)
            trace, state = self.network.infer(flow, self._noise(rows, rng))
            error = lengths(self.network.render(state) - flow).sum(dim=1)
            return error + trace.kl().sum(dim=1)

        return self._mean(len(fields), compute)
