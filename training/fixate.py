"""Train the model that `CNVAETransformer.from_pretrained("fixate-1")` returns.

    python -m training.fixate [--train] [--model FILE]

It prints the model card's figures. With --train it first trains the model again, and
writes it to FILE, which by default is the file in the package.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.vae.training._callbacks import ACTIVE_KL
from training._held_out import SEED, dci, has_object, held_out

ROOT = Path(__file__).parents[1]
SHIPPED = ROOT / "rofl_sk" / "vae" / "fixate-1.safetensors"


def train(path):
    X, _ = ROFLGenerator(random_state=0).sample(600_000)
    checkpoints = ROOT / "output" / "checkpoints"
    vae = CNVAETransformer(
        max_epochs=12, checkpoint_dir=checkpoints, random_state=0, verbose=1
    )
    vae.fit(X).set_params(verbose=0).save(path)


def object_masks(vae, X):
    flow = torch.tensor(X).view(-1, 2, 17, 17)
    return vae.net_.module_.encode(flow).mask.numpy() > 0.5


def object_travel(vae, X, latent):
    """Return the median distance, in pixels, that a traversal moves the object."""
    ends = np.quantile(vae.transform(X)[:, latent], [0.1, 0.9])
    masks = object_masks(vae, vae.traverse(X, latent, ends)).reshape(len(X), 2, -1)
    masks = masks[masks.any(axis=2).all(axis=1)]
    centres = masks @ np.indices((17, 17)).reshape(2, -1).T / masks.sum(2)[..., None]
    return np.median(np.linalg.norm(centres[:, 1] - centres[:, 0], axis=1))


def report(vae):
    _, (X, _) = held_out()
    result, active = dci(vae.transform), vae.latent_kl_ > ACTIVE_KL
    history = vae.history_
    print(f"{history['steps'].sum()} steps in {history['seconds'].iloc[-1]:.0f} s")
    print(f"{sum(p.numel() for p in vae.net_.module_.parameters()):,} parameters")
    print(result.r2.round(3).to_string())
    print(f"informativeness {result.informativeness:.3f}")
    print(f"disentanglement {result.disentanglement:.2f}")
    print(f"completeness {result.completeness:.2f}")
    print(f"endpoint error {vae.endpoint_error(X):.4f}, NELBO {vae.nelbo(X):.1f}")
    print("active latents by group", np.bincount(vae.latent_groups_, active))
    alone = dci(lambda X: vae.transform(X)[:, active])
    print(
        f"active latents alone: I {alone.informativeness:.3f}, "
        f"D {alone.disentanglement:.2f}, C {alone.completeness:.2f}"
    )
    walls, _ = ROFLGenerator(n_objects=0, random_state=SEED + 1).sample(len(X))
    for name, fields in {
        "data": X,
        "walls": walls,
        "samples": vae.sample(len(X)),
    }.items():
        areas = np.quantile(object_masks(vae, fields).sum(axis=1), [0.25, 0.5, 0.75])
        speed = np.linalg.norm(fields.reshape(len(X), 2, -1), axis=1).mean()
        print(
            f"{name}: {has_object(fields).mean():.1%} hold an object, quartiles of "
            f"its area {areas}, mean speed {speed:.3f}"
        )
    for latent in np.flatnonzero(active & (vae.latent_groups_ == 2)):
        name, travel = (
            vae.get_feature_names_out()[latent],
            object_travel(vae, X[:500], latent),
        )
        print(f"{name} moves the object by {travel:.1f} px")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--model", type=Path, default=SHIPPED)
    args = parser.parse_args()
    if args.train:
        train(args.model)
    report(CNVAETransformer.load(args.model))
