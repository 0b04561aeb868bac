"""Reconstruct real flow, as patches, as whole windows and from a video.

Usage: python -m benchmarks.vae.real_flow DATA_FOLDER [--downsample N]

The method is in docs/measurements/real_flow.rst.
"""

import argparse
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks._contenders import add_model_option, contenders
from benchmarks._table import print_table
from benchmarks.vae._real_flow import (
    mirror_images,
    read_frames,
    relative_error,
    round_trip,
    video_halves,
)
from rofl_sk.baselines import RandomFeatures
from rofl_sk.flow import DenseFlowTransformer, DenseFlowWindow
from rofl_sk.vae.training._callbacks import ACTIVE_KL

FACTORS = (0.05, 1, 10)


def cut(frame, downsample):
    """Return patches to fit controls on, then patches to score and their masks."""
    patches = DenseFlowTransformer(downsample=downsample, stride=16 // downsample)
    patches.fit(frame)
    mirrored = patches.transform(mirror_images(frame))
    return mirrored, patches.transform(frame), patches.valid_mask(frame)


def fit_controls(X, n_components):
    X = X.astype(np.float64)
    features = make_pipeline(
        RandomFeatures(random_state=0), FunctionTransformer(np.float64), Ridge(1e-3)
    )
    return {
        "PCA": round_trip(PCA(n_components, svd_solver="covariance_eigh").fit(X)),
        "random features": features.fit(X, X).predict,
    }


def whole_window(frame):
    """Return the one field whose 17 cells fill the frame's height."""
    return DenseFlowWindow(pixels_per_degree=len(frame) / 32).transform(frame)


def report_video(models, folder, n_components):
    """Score the second half of a video, beside PCA fitted on the first."""
    first, second = np.float64(video_halves(folder))
    pca = PCA(min(n_components, len(first)), svd_solver="full").fit(first)
    models = models | {"PCA of the first half": round_trip(pca)}
    print_table(
        ["model", "video"],
        [[name, f"{relative_error(f, second):.3f}"] for name, f in models.items()],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="holds flow_files/, frame_pairs/ and video/"
    )
    parser.add_argument("--downsample", type=int, default=4, choices=[1, 2, 4])
    add_model_option(parser)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "X is .* times")  # the speeds are odd on purpose

    models = contenders(args.natural)
    n_active = int(np.sum(models["natural"].latent_kl_ > ACTIVE_KL))
    models = {name: round_trip(model) for name, model in models.items()}
    frames = read_frames(args.data)
    files = {name: cut(frame, args.downsample) for name, frame in frames.items()}
    errors = defaultdict(list)
    for name, (_, X, known) in files.items():
        others = np.vstack([file[0] for other, file in files.items() if other != name])
        for factor in FACTORS:
            contest = models | fit_controls(factor * others, n_active)
            for model, reconstruct in contest.items():
                error = relative_error(reconstruct, factor * X, known)
                errors[model, factor].append(error)
                if factor == 1:
                    error = relative_error(reconstruct, whole_window(frames[name]))
                    errors[model, "window"].append(error)

    n_patches = sum(len(file[1]) for file in files.values())
    print(f"{n_patches:,} patches; PCA has {n_active} components\n")
    means = {key: np.mean(values) for key, values in errors.items()}
    print_table(
        ["model", *files, *(f"all × {factor:g}" for factor in FACTORS)],
        [
            [model]
            + [f"{error:.4f}" for error in errors[model, 1]]
            + [f"{means[model, factor]:.4f}" for factor in FACTORS]
            for model in contest
        ],
    )
    for factor in FACTORS:
        ratio = means["natural", factor] / means["PCA", factor]
        print(f"× {factor:g}: the natural model has {ratio:.2f} of PCA's error")

    print_table(
        ["whole windows", *files, "all"],
        [
            [model]
            + [f"{e:.3f}" for e in [*errors[model, "window"], means[model, "window"]]]
            for model in contest
        ],
    )
    patches = np.vstack([file[0] for file in files.values()])
    models |= fit_controls(patches, n_active)
    report_video(models, args.data, n_active)


if __name__ == "__main__":
    main()
