"""Time the default fit beside that of an earlier commit, and score both models.

    python benchmarks/vae_release.py [--commit d4c3d73] [--scenes 200000] [--seed 0]

Each fit has a process of its own and the same scenes. It needs git, and a clone that
holds the commit. Leave the machine otherwise idle.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from _held_out import held_out
from _table import print_table

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.benchmark import score_on_causes

ROOT = Path(__file__).resolve().parents[1]
FIT = """
import json, sys, time
import numpy as np
import rofl_sk

root, settings = sys.argv[1:]
assert rofl_sk.__file__.startswith(root), rofl_sk.__file__
X = np.load("X.npy")
vae = rofl_sk.CNVAETransformer(device="cpu", **json.loads(settings))
start = time.perf_counter()
vae.fit(X)
print(time.perf_counter() - start)
vae.save("model.safetensors")
"""


def export(commit, folder):
    archive = folder / "source.zip"
    command = ["git", "archive", "--output", archive, commit, "rofl_sk"]
    subprocess.run(command, cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder / "source")
    return folder / "source"


def fit(root, folder, settings):
    """Return the seconds and the model of a fit by the package in `root`."""
    seconds = subprocess.check_output(
        [sys.executable, "-c", FIT, root, json.dumps(settings)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(root)},
    )
    return float(seconds), CNVAETransformer.load(folder / "model.safetensors")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="d4c3d73")
    parser.add_argument("--scenes", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-epochs", type=int, help="the same for both")
    args = parser.parse_args()
    settings = {"random_state": args.seed, "max_epochs": args.max_epochs}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        X, _ = ROFLGenerator(random_state=100 + args.seed).sample(args.scenes)
        np.save(folder / "X.npy", X)
        roots = {args.commit: export(args.commit, folder), "this code": ROOT}
        fits = {name: fit(root, folder, settings) for name, root in roots.items()}
    models = {name: vae for name, (_, vae) in fits.items()}
    scores = score_on_causes(models, "fixate-1", controls=False, verbose=0)
    rows = [
        [
            name,
            str(vae.history_["steps"].sum()),
            f"{seconds:.0f} s",
            f"{fits[args.commit][0] / seconds:.2f}",
            f"{scores.set_index('model')['informativeness'][name]:.3f}",
            f"{vae.endpoint_error(held_out()[1][0]):.4f}",
        ]
        for name, (seconds, vae) in fits.items()
    ]
    print_table(["code", "steps", "time", "speed", "mean R²", "endpoint error"], rows)


if __name__ == "__main__":
    main()
