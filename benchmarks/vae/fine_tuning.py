"""Fine-tune the natural model for a minute, beside its frozen self and a fresh fit.

Usage: python -m benchmarks.vae.fine_tuning [DATA_FOLDER [--video]]

The method is in docs/measurements/real_flow.rst.
"""

import argparse
from copy import deepcopy
from pathlib import Path

import numpy as np

from benchmarks._contenders import add_model_option, load_natural
from benchmarks._table import print_table
from benchmarks.vae._real_flow import (
    mirror_images,
    read_frames,
    relative_error,
    round_trip,
    video_halves,
)
from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.flow import DenseFlowTransformer, NaturalFlowGenerator

N_FIELDS, SECONDS = 5_000, 60


def simulated():
    X, _ = ROFLGenerator("transl", 4, random_state=5).sample(N_FIELDS + 2_000)
    return np.split(X, [N_FIELDS])


def real(folder):
    """Hold out the right quarter of each frame, before any patch is cut."""
    seen, unseen = [], []
    for frame in read_frames(folder).values():
        left, right = np.split(frame, [frame.shape[1] * 3 // 4], axis=1)
        patches = DenseFlowTransformer(downsample=4, stride=3).fit(left)
        seen.append(patches.transform(mirror_images(left)))
        unseen.append(patches.transform(right))
    rng = np.random.default_rng(0)
    return rng.choice(np.vstack(seen), N_FIELDS, replace=False), np.vstack(unseen)


def compare(natural, train, test):
    """Return each model's error on the new flow, and on natural scenes."""
    tuned = deepcopy(natural).fine_tune(train, max_time=SECONDS)
    models = {"frozen": natural, "fine-tuned": tuned}
    for architecture in ("general", "fast"):
        fresh = CNVAETransformer(
            architecture=architecture, max_time=SECONDS, random_state=0
        )
        models[f"fresh {architecture}"] = fresh.fit(train)
    scenes, _ = NaturalFlowGenerator(random_state=1).sample(2_000)
    return [
        [name, *(f"{relative_error(round_trip(model), X):.4f}" for X in (test, scenes))]
        for name, model in models.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="else transl-4 is simulated")
    parser.add_argument("--video", action="store_true", help="not the flow files")
    add_model_option(parser)
    args = parser.parse_args()
    if args.video and not args.data:
        parser.error("--video needs the data folder")
    read = video_halves if args.video else real
    train, test = read(args.data) if args.data else simulated()
    rows = compare(load_natural(args.natural), train, test)
    print_table(["model", "the new flow", "natural scenes"], rows)


if __name__ == "__main__":
    main()
