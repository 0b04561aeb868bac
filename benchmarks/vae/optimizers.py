"""Time a step of this library's SOAP beside other optimisers, on one thread.

    pip install pytorch-optimizer heavyball
    python -m benchmarks.vae.optimizers

Each takes the same 80 random gradients twice, with its axes refreshed every 40 steps.
"""

import time

import heavyball
import pytorch_optimizer
import torch

from benchmarks._table import print_table
from rofl_sk.vae.networks import make_blueprint
from rofl_sk.vae.training._soap import SOAP

N_STEPS = 80
SETTINGS = {"lr": 0.01, "weight_decay": 0.01}
OPTIMIZERS = {
    "this library's SOAP": lambda weights: SOAP(weights, **SETTINGS),
    "pytorch-optimizer's SOAP": lambda weights: pytorch_optimizer.SOAP(
        weights, precondition_frequency=40, max_precondition_dim=100, **SETTINGS
    ),
    "HeavyBall's SOAP, uncompiled": lambda weights: heavyball.SOAP(
        weights, precondition_frequency=40, max_precond_dim=100, **SETTINGS
    ),
    "torch's fused AdamW": lambda weights: torch.optim.AdamW(
        weights, fused=True, **SETTINGS
    ),
}


def run(make_optimizer):
    """Return the processor's seconds for a step, and the last weights."""
    weights = list(make_blueprint("hierarchical", "fast", 17).build(0).parameters())
    optimizer, seconds = make_optimizer(weights), 0
    generator = torch.Generator().manual_seed(0)
    for _ in range(N_STEPS):
        for weight in weights:
            weight.grad = torch.randn(weight.shape, generator=generator)
        start = time.process_time()
        optimizer.step()
        seconds += time.process_time() - start
    return seconds / N_STEPS, torch.nn.utils.parameters_to_vector(weights)


if __name__ == "__main__":
    torch.set_num_threads(1)
    heavyball.utils.compile_mode = None  # compiling needs a C++ compiler, and minutes
    rows = []
    for name, make_optimizer in OPTIMIZERS.items():
        (first, a), (second, b) = run(make_optimizer), run(make_optimizer)
        same = "yes" if torch.equal(a, b) else "no"
        rows.append([name, f"{1e3 * min(first, second):.1f} ms", same])
    print_table(["optimiser", "a step", "repeats exactly"], rows)
