"""Fine-tune the natural model for a minute, beside its frozen self and a fresh fit.

Usage: python benchmarks/fine_tuning.py [DATA_FOLDER]

The method is in docs/measurements/real_flow.rst.
"""

import argparse
from copy import deepcopy
from pathlib import Path

import numpy as np
from _contenders import add_model_option, load_natural
from _real_flow import mirror_images, read_frames, relative_error, round_trip
from _table import print_table

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.flow import DenseFlowTransformer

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
    models = [natural, deepcopy(natural).fine_tune(train, max_time=SECONDS)]
    for architecture in ("general", "fast"):
        fresh = CNVAETransformer(
            architecture=architecture, max_time=SECONDS, random_state=0
        )
        models.append(fresh.fit(train))
    return [f"{relative_error(round_trip(model), test):.4f}" for model in models]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="else transl-4 is simulated")
    add_model_option(parser)
    args = parser.parse_args()
    errors = compare(
        load_natural(args.natural), *(real(args.data) if args.data else simulated())
    )
    print_table(["frozen", "fine-tuned", "fresh general", "fresh fast"], [errors])


if __name__ == "__main__":
    main()
