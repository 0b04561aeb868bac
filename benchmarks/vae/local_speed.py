"""Time the local network on one core, beside matrix products and the natural model.

Usage: python -m benchmarks.vae.local_speed [--params JSON]
"""

import argparse
import json

import numpy as np
import torch

from benchmarks._table import print_table
from benchmarks._timing import best_seconds
from benchmarks.vae.speed import count_flops
from rofl_sk import CNVAETransformer
from training.local import train, training_flow

N_FIELDS = 4_096

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--params", type=json.loads, help="the network's")
    params = parser.parse_args().params
    torch.set_num_threads(1)
    many = training_flow(0)[: 10 * N_FIELDS]
    X, frames = many[:N_FIELDS], np.tile(many[:4].reshape(-1, 2, 17, 17), (25, 60))
    local = train(X, 0, architecture_params=params)
    natural = CNVAETransformer.from_pretrained("natural").set_params(device="cpu")
    square = torch.randn(2048, 2048)
    peak = 2 * 2048**3 / best_seconds(lambda: square @ square, 5)
    runs = {
        "fit": (N_FIELDS, lambda: train(X, 0, architecture_params=params)),
        "transform": (N_FIELDS, lambda: local.transform(X)),
        "transform, ten times as many": (len(many), lambda: local.transform(many)),
        "frames of 425 × 1,020": (len(frames), lambda: local.transform_frames(frames)),
        "the natural model's transform": (N_FIELDS, lambda: natural.transform(X)),
    }
    rows = []
    for name, (n, work) in runs.items():
        seconds, flops = best_seconds(work, 5), count_flops(work)
        figures = f"{n / seconds:,.0f}", f"{flops / n / 1e6:,.1f}"
        rows.append([name, *figures, f"{flops / seconds / peak:.2f}"])
    print_table(["", "a second", "MFLOP each", f"of {peak / 1e9:.0f} GFLOP/s"], rows)
