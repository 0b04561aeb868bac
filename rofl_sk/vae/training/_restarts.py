"""Random restarts of the general network's background (its *ground*).

While β is low, the background's few latents can settle in a local optimum, in which
nearby latents code unlike flow. Their layers get no gradient from the rest of the
network, so they can be trained again alone, in seconds. The restart with the lowest
loss is kept, so the ground-truth factors play no part.
"""

from copy import deepcopy
from typing import Any, cast

import numpy as np
import torch
import torch.distributed as dist
from sklearn.utils import gen_batches
from skorch.callbacks import Callback
from torch import Tensor

from rofl_sk.vae.networks._family import seeded
from rofl_sk.vae.networks.general._network import GeneralNetwork
from rofl_sk.vae.networks.general._sketch import Sketch
from rofl_sk.vae.training._data import Fields
from rofl_sk.vae.training._feed import step_seed
from rofl_sk.vae.training._net import VAENet
from rofl_sk.vae.training._plan import Plan
from rofl_sk.vae.training._schedule import annealed_beta, learning_rate
from rofl_sk.vae.training._soap import SOAP

_MAX_STARTS, _N_STEPS, _BATCH_SIZE = 8, 500, 256
_MAX_FIELDS, _MAX_VALUES = 50_000, 2**25
_PROGRESS = 0.55  # β has just reached its full value
# One restart for each so many steps or seconds, which adds a quarter at most.
_STEPS_A_START, _SECONDS_A_START = 125, 50.0


@torch.no_grad()
def _measure(network: GeneralNetwork, fields: Fields) -> list[Tensor]:
    parts = [
        network.sketch.ground_data(network.normalize(fields.take(rows))[0])
        for rows in gen_batches(len(fields), _BATCH_SIZE)
    ]
    return [torch.cat(part) for part in zip(*parts, strict=True)]


def _train_ground(sketch: Sketch, data: list[Tensor], beta: float, lr: float) -> None:
    optimizer = SOAP(sketch.ground_layers().parameters(), lr, 0.01)
    for progress in np.arange(0.5, _N_STEPS) / _N_STEPS:
        optimizer.param_groups[0]["lr"] = learning_rate(progress, lr, 0.03, False)
        rows = torch.randint(len(data[0]), (_BATCH_SIZE,))
        batch = [part[rows] for part in data]
        optimizer.zero_grad()
        sketch.ground_loss(annealed_beta(progress, beta, 0.2), *batch).backward()
        optimizer.step()


def best_ground(net: VAENet, fields: Fields, beta: float, n_starts: int) -> Sketch:
    """Train the background from several seeds on the CPU, and return the best."""
    network, blueprint = deepcopy(net.module_).cpu(), net.blueprint_
    n_fields = min(_MAX_FIELDS, max(_BATCH_SIZE, _MAX_VALUES // blueprint.n_features))
    data = _measure(network, fields.spread(n_fields))
    judged = [part[:: 1 + len(part) // 10_000] for part in data]
    starts = []
    for start in range(n_starts):
        with seeded(step_seed(net.clock_.seed, start, 0, 3)):
            sketch = cast(GeneralNetwork, blueprint.construct()).sketch.float()
            sketch.summarize = network.sketch.summarize
            _train_ground(sketch, data, beta, net.plan_.lr)
        with torch.no_grad(), seeded(0):
            loss = sketch.ground_loss(beta, *judged).nan_to_num(torch.inf)
        starts.append((loss.item(), sketch))
    return min(starts, key=lambda start: start[0])[1]


def count_starts(plan: Plan, steps: float) -> int:
    """Return how many restarts fit into a schedule of this many `steps`."""
    full_steps = steps * min(1, plan.batch_size / _BATCH_SIZE)
    earned = full_steps / _STEPS_A_START, plan.max_time / _SECONDS_A_START
    return int(min(_MAX_STARTS, *earned))


class GroundRestart(Callback):
    """Once in a long fit, replace the background's layers by the best restart."""

    def __init__(self, fields: Fields) -> None:
        self.fields = fields

    def on_batch_begin(self, net: VAENet, **kwargs: Any) -> None:
        self.before_ = net.clock_.progress

    def on_batch_end(self, net: VAENet, **kwargs: Any) -> None:
        plan, clock = net.plan_, net.clock_
        is_due = self.before_ < _PROGRESS <= clock.progress < 1
        if not (is_due and plan.beta and isinstance(net.module_, GeneralNetwork)):
            return
        n_starts = count_starts(plan, clock.step / clock.progress + 0.5)
        layers = net.module_.sketch.ground_layers()
        if n_starts < 2 or not all(p.requires_grad for p in layers.parameters()):
            return  # there is no choice, or a callback has frozen the layers
        best = best_ground(net, self.fields, plan.beta, n_starts)
        layers.load_state_dict(best.ground_layers().state_dict())
        for weight in layers.parameters() if plan.distributed else ():
            dist.broadcast(weight.detach(), src=0)
