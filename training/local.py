"""Train the model that `CNVAETransformer.from_pretrained("local")` returns.

python -m training.local [--model FILE] [--seed N]
"""

import argparse
from pathlib import Path

import numpy as np

from rofl_sk import CNVAETransformer
from training._corpus import draw_corpus

SHIPPED = Path(__file__).parents[1] / "rofl_sk" / "vae" / "local.safetensors"
N_FIELDS = 57_600
MEDIAN_SPEED, LOG_SPREAD = np.radians(12), 1.4


def training_flow(seed):
    """The natural model's corpus, with each field scaled to a log-normal speed."""
    X = draw_corpus(N_FIELDS, seed)
    speeds = np.hypot(*np.hsplit(X, 2)).astype(float) + 1e-30
    # Weighting each pixel by its own speed ignores a still background.
    present = np.average(speeds, axis=1, weights=speeds)
    rng = np.random.default_rng([seed, 1])
    wanted = rng.lognormal(np.log(MEDIAN_SPEED), LOG_SPREAD, len(X))
    return (X * (wanted / present)[:, None]).astype(np.float32)


def train(X, seed, estimator=CNVAETransformer, **settings):
    settings = {"max_epochs": 1, "device": "cpu", "random_state": seed} | settings
    return estimator(architecture="local", **settings).fit(X)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=SHIPPED)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    model = train(training_flow(args.seed), args.seed, verbose=1)
    model.set_params(max_epochs=None, device="auto", verbose=0).save(args.model)
