"""Restarts for the general network's ground, which can settle in a poor optimum.

While β is low, the ground's few latents may fold the flow's manifold, and no gradient
unfolds it later. The ground learns from no other part, so it can be trained again
alone, in seconds. The start with the lowest loss is kept, so no cause plays a part.
"""

import numpy as np
import torch
from skorch.callbacks import Callback

from rofl_sk.vae import Trace
from rofl_sk.vae.networks._family import seeded
from rofl_sk.vae.networks.general._groups import hidden, join, outer
from rofl_sk.vae.networks.general._sketch import Sketch, ground_error
from rofl_sk.vae.networks.general._summary import trust
from rofl_sk.vae.training._schedule import annealed_beta, learning_rate
from rofl_sk.vae.training._soap import SOAP

N_FIELDS, N_STARTS, N_STEPS, BATCH = 50_000, 8, 500, 256
PROGRESS = 0.55  # β has just reached its full value
FORM_COST = 3  # on the KL of form; it sets a folded start's loss clearly apart


def ground_of(sketch):
    return torch.nn.ModuleList(
        [
            sketch.ground_encoder,
            sketch.features[0],
            sketch.ground_motion,
            sketch.ground_gains,
            sketch.ground,
        ]
    )


@torch.no_grad()
def measure(network, X):
    """Return what the ground sees of each field, its target and its weight."""
    parts, summarize = [], network.sketch.summarize
    for flow in torch.tensor(X).view(-1, 2, 17, 17).split(512):
        unit = network.normalize(flow)[0]
        seen = summarize(unit)
        dominant = summarize.dominant_motion(seen)
        weight = trust(unit - dominant)
        parts.append((seen.ground_form, seen.ground_motion, dominant, weight))
    return [torch.cat(part) for part in zip(*parts, strict=True)]


def ground_loss(sketch, beta, form, motion, dominant, weight):
    """The terms of the network's loss that reach the ground, with dearer form."""
    trace = Trace(torch.randn(len(form), 50))
    heads = sketch.ground_encoder(form).split(sketch.ground_heads, dim=1)
    top = sketch.ground_form(trace, None, heads[0])
    above = join(top, hidden(trace, sketch.features[0](top), True))
    own = sketch.ground_motion(trace, above, heads[1], motion)
    products = hidden(trace, outer(own, sketch.ground_gains(above)), True)
    drawn = sketch.ground(join(own, products)) @ sketch.summarize.fields()
    error = ground_error(drawn.view_as(dominant), dominant, weight / weight.mean())
    kl = trace.kl().mean(dim=0)
    return error + beta * (kl.sum() + (FORM_COST - 1) * kl[: top.shape[1]].sum())


def train_ground(network, data, beta, lr, seed):
    """Return a new sketch with a trained ground, and its loss."""
    with seeded(seed):
        sketch = Sketch(17, width=192, depth=2, hierarchical=True)
        sketch.summarize = network.sketch.summarize
        optimizer = SOAP(ground_of(sketch).parameters(), lr, 0.01)
        for progress in np.arange(0.5, N_STEPS) / N_STEPS:
            optimizer.param_groups[0]["lr"] = learning_rate(progress, lr, 0.03, False)
            rows = torch.randint(len(data[0]), (BATCH,))
            batch = (part[rows] for part in data)
            optimizer.zero_grad()
            ground_loss(sketch, annealed_beta(progress, beta, 0.2), *batch).backward()
            optimizer.step()
        with torch.no_grad():
            return sketch, ground_loss(sketch, beta, *(p[::5] for p in data)).item()


class RestartGround(Callback):
    """Once, give the network the best of several grounds."""

    def __init__(self, X):
        self.X = X

    def on_batch_begin(self, net, **kwargs):
        self.before_ = net.clock_.progress

    def on_batch_end(self, net, **kwargs):
        if not self.before_ < PROGRESS <= net.clock_.progress:
            return
        network, plan = net.module_, net.plan_
        data = measure(network, self.X[:: -(-len(self.X) // N_FIELDS)])
        starts = [
            train_ground(network, data, plan.beta, plan.lr, seed)
            for seed in range(N_STARTS)
        ]
        print("Losses of the new grounds:", *(f"{loss:.1f}" for _, loss in starts))
        best, _ = min(starts, key=lambda start: start[1])
        ground_of(network.sketch).load_state_dict(ground_of(best).state_dict())
