"""
Encode my own flow file with the shipped model
==============================================

Run ``python examples/plot_own_flow_files.py FILE`` on a Middlebury or Sintel ``.flo``
file, or on a KITTI ``.png``. Without a file it takes the measured disparity of a real
stereo pair (Middlebury 2014, by Scharstein et al., bundled with scikit-image), which is
the flow of a camera that moves sideways.
"""

import argparse
from pathlib import Path

import numpy as np

from rofl_sk import CNVAETransformer
from rofl_sk.datasets import read_flo, read_kitti_flow
from rofl_sk.flow import DenseFlowTransformer
from rofl_sk.plotting import plot_flow, plot_reconstructions

try:
    import matplotlib.pyplot as plt
    from skimage.data import stereo_motorcycle
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

parser = argparse.ArgumentParser()
parser.add_argument("file", type=Path, nargs="?", help="a .flo file or a KITTI .png")
parser.add_argument("--save", type=Path, help="write the first picture here")
args = parser.parse_args()

if args.file is None:
    disparity = np.ma.masked_invalid(stereo_motorcycle()[2]).filled(np.nan)
    frame = np.dstack([np.nanmedian(disparity) - disparity, 0 * disparity])
elif args.file.suffix.lower() == ".png":
    frame = read_kitti_flow(args.file)
else:
    frame = read_flo(args.file)

# %%
# Cut, encode and decode
# ----------------------
# The model takes fields of 17 × 17. The frame is reduced until about eight of them fit
# along its shorter side, and unknown pixels take the flow of the nearest known one.

shrink = max(1, min(frame.shape[:2]) // (8 * 17))
patches = DenseFlowTransformer(downsample=shrink, min_valid=0).fit(frame)
X = patches.transform(frame)

model = CNVAETransformer.from_pretrained("natural")
Z = model.transform(X)
X_hat = model.inverse_transform(Z)
print(
    f"{len(X)} patches, each coded by {np.sum(model.latent_kl_ > 0.1)} active latents"
)

# %%
# The flow beside its reconstruction
# ----------------------------------
# The patches go back to their places, in the file's own units and directions. White is
# unknown. What is left over at the right and the bottom is not drawn.

known = patches.valid_mask(frame)
corners = patches.locate(frame)[["row", "column"]].to_numpy() // shrink


def assemble(rows):
    fields = np.where(known[:, None], rows.reshape(-1, 2, 17, 17), np.nan)
    picture = np.full((*corners.max(axis=0) + 17, 2), np.nan)
    for (i, j), field in zip(corners, fields, strict=True):
        picture[i : i + 17, j : j + 17] = np.moveaxis(field, 0, 2)[::-1] * [1, -1]
    return picture * shrink / patches.scale_


seen, drawn = assemble(X), assemble(X_hat)
speeds, errors = (np.linalg.norm(flow, axis=2) for flow in (seen, drawn - seen))
print(
    f"mean speed {np.nanmean(speeds):.2f} pixels/frame, "
    f"mean endpoint error {np.nanmean(errors):.3f}"
)

figure, axes = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
top_speed = np.nanquantile(speeds, 0.99)
plot_flow(seen, max_speed=top_speed, wheel=False, ax=axes[0]).set_title("the file")
plot_flow(drawn, max_speed=top_speed, ax=axes[1]).set_title("its reconstruction")
if args.save:
    figure.savefig(args.save)

# %%
# From the best patch to the worst
# --------------------------------
# Thin structure is what the code misses. To adapt the model to such flow, call
# ``model.fine_tune(X)`` on a few thousand patches.

order = np.argsort(np.linalg.norm(X_hat - X, axis=1))
shown = order[np.linspace(0, len(X) - 1, 7).astype(int)]
plot_reconstructions(X[shown], X_hat[shown])
plt.show()
