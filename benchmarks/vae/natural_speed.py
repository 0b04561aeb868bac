"""Time natural scenes and the general network, beside plain NumPy and torch.

Usage: python -m benchmarks.vae.natural_speed [--threads N] [--params JSON]
"""

import argparse
import json

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks._timing import best_seconds
from benchmarks.vae.speed import count_flops
from rofl_sk import CNVAETransformer
from rofl_sk.flow import NaturalFlowGenerator

N_FIELDS = 2_048


def time_scenes(n):
    generator, rng = NaturalFlowGenerator(random_state=0), np.random.default_rng(0)
    out = np.zeros((n, 578), np.float32)
    with threadpool_limits(1):
        ours = best_seconds(lambda: generator.sample(n, out=out), 2)
    noise = best_seconds(lambda: rng.standard_normal(dtype=np.float32, out=out), 2)
    print(f"{n:,} scenes: {n / ours:,.0f}/s, {ours / noise:.1f} times normal noise")


def time_network(params):
    X, _ = NaturalFlowGenerator(random_state=0).sample(N_FIELDS)
    vae = CNVAETransformer(
        architecture="general", architecture_params=params, max_epochs=4, device="cpu"
    ).fit(X)
    square = torch.randn(2048, 2048)
    peak = 2 * 2048**3 / best_seconds(lambda: square @ square, 5)
    print(f"matrix multiply: {peak / 1e9:.0f} GFLOP/s")
    runs = {
        "fit": (vae.history_["seconds"].diff().min(), lambda: vae.partial_fit(X)),
        "transform": (best_seconds(lambda: vae.transform(X)), lambda: vae.transform(X)),
    }
    for name, (seconds, work) in runs.items():
        flops = count_flops(work)
        print(
            f"{name}: {N_FIELDS / seconds:,.0f} fields/s at "
            f"{flops / N_FIELDS / 1e6:.1f} MFLOP each, {flops / seconds / peak:.2f} of "
            "that rate"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--params", type=json.loads, help="the network's, if not its own"
    )
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    if args.params is None:
        time_scenes(20_000)
        time_scenes(200_000)
    time_network(args.params)
