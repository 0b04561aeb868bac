"""The inputs of each step: a batch, its noise, and the output of the front end."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from rofl_sk.vae.networks._hierarchy import Network
from rofl_sk.vae.training._data import Fields, shuffled_batches
from rofl_sk.vae.training._plan import Plan

# A fixed limit, so that the free memory has no effect on the result.
MAX_KEPT_BYTES = 256 * 10**6

T = TypeVar("T")
Inputs = tuple[Tensor, ...]


def step_seed(seed: int, step: int, rank: int, stream: int) -> int:
    return int(np.random.SeedSequence([seed, step, rank, stream]).generate_state(1)[0])


def one_ahead(tasks: Iterable[Callable[[], T]]) -> Generator[T, None, None]:
    """Yield the result of each task, while a second thread works on the next."""
    threads = (torch.get_num_threads(),)  # each thread has a count of its own
    with ThreadPoolExecutor(1, "rofl_sk", torch.set_num_threads, threads) as helper:
        running = []
        for task in tasks:
            running.append(helper.submit(task))
            if len(running) == 2:
                yield running.pop(0).result()
        for future in running:
            yield future.result()


class Feed:
    """The data loader. Its batches are the same with and without a prefetching thread.

    On the CPU, the output of a network's fixed front end is cached in the first epoch,
    if it fits in `MAX_KEPT_BYTES`.
    """

    def __init__(self, fields: Fields, network: Network, plan: Plan, seed: int) -> None:
        self.fields, self.network, self.plan, self.seed = fields, network, plan, seed
        one: tuple[Tensor, ...] = ()
        if plan.device.type == "cpu":
            one = network._measure(fields.take(slice(1)))
        self.measures, self.first_order = bool(one), self._order(epoch=1)
        once = plan.endless or plan.max_steps <= len(self.first_order)
        fits = len(fields) * sum(part.nbytes for part in one) <= MAX_KEPT_BYTES
        self.kept: list[Tensor] = []
        if fits and not (once or plan.distributed):  # ranks get new fields each epoch
            self.kept = [part.new_empty(len(fields), *part.shape[1:]) for part in one]
        self.n_kept = 0  # batches of the first epoch

    def _order(self, epoch: int) -> np.ndarray:
        plan = self.plan
        order = shuffled_batches(len(self.fields), plan.batch_size, self.seed, epoch)
        return order[:, plan.rank :: plan.n_ranks]

    def _keep(self, n_batches: int) -> None:
        """Fill the cache for the first epoch's first `n_batches`, also after resuming.

        Rounding may depend on the batch, so the cache always uses those same batches.
        """
        for rows in self.first_order[self.n_kept : n_batches]:
            measured = self.network._measure(self.fields.take(rows))
            for kept, part in zip(self.kept, measured, strict=True):
                kept.index_copy_(0, torch.tensor(rows), part)
        self.n_kept = n_batches

    def _noise(self, n: int, step: int) -> Tensor:
        device, shape = self.plan.device, (n, sum(self.network.group_sizes))
        if self.plan.beta is None:
            return torch.zeros(shape, dtype=torch.float32, device=device)
        seed = step_seed(self.seed, step, self.plan.rank, 1)
        generator = torch.Generator(device).manual_seed(seed)
        return torch.randn(
            shape, generator=generator, dtype=torch.float32, device=device
        )

    def _inputs(self, rows: Tensor, step: int) -> Inputs:
        flow, measured = self.fields.batch(rows), []
        if self.kept:
            self._keep(step + 1)
            measured = [kept.index_select(0, rows) for kept in self.kept]
        elif self.measures:
            measured = [*self.network._measure(flow)]
        return flow, self._noise(len(flow), step), *measured

    def _pinned(self, rows: Tensor) -> Tensor:
        return self.fields.batch(rows).pin_memory()

    def _send(self, order: Tensor, step: int) -> Iterator[Inputs]:
        """Prefetch batches into pinned memory, and copy them without blocking."""
        batches = one_ahead(partial(self._pinned, rows) for rows in order)
        with closing(batches):
            for i, flow in enumerate(batches, step):
                sent = flow.to(self.plan.device, non_blocking=True)
                yield sent, self._noise(len(flow), i)

    def epoch(self, epoch: int, done: int, step: int) -> Generator[Inputs, None, None]:
        """Yield the inputs that follow `done` batches of an epoch, from this `step`."""
        order = self.fields.indices(self._order(epoch)[done:])
        tasks = (partial(self._inputs, rows, step + i) for i, rows in enumerate(order))
        if self.plan.device.type != "cpu" and not self.fields.is_resident:
            yield from self._send(order, step)
        elif self.measures and self.plan.spare_thread:
            yield from one_ahead(tasks)
        else:
            yield from (task() for task in tasks)
