"""Fit the default pipeline, and give its time, peak memory and R² on fixate-1.

python -m benchmarks.vae.default [--scenes 200000] [--seed 0] [--max-time SECONDS]
"""

import argparse
import resource
import time

from sklearn.linear_model import RidgeCV
from sklearn.pipeline import Pipeline

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.benchmark import score_on_causes

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scenes", type=int, default=200_000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--max-time", type=float)
args = parser.parse_args()

X, y = ROFLGenerator(random_state=100 + args.seed).sample(args.scenes)
vae = CNVAETransformer(max_time=args.max_time, random_state=args.seed)
start = time.perf_counter()
Pipeline([("vae", vae), ("ridge", RidgeCV())]).fit(X, y)
seconds = time.perf_counter() - start
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # on Linux
scores = score_on_causes({"vae": vae}, "fixate-1", controls=False, verbose=0)
print(
    f"{args.scenes} scenes, seed {args.seed}: R² {scores['informativeness'][0]:.3f}, "
    f"{vae.history_['steps'].sum()} steps in {vae.history_['seconds'].iloc[-1]:.0f} s, "
    f"{seconds:.0f} s in all, peak {peak:.2f} GB"
)
