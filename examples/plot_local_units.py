"""
What the local model learned
============================

The shipped "local" model has 40 kinds of unit, each repeated at 7 × 7 places. Nothing
tells it about direction or speed: it only learns to describe flow with a few spikes.
This maps the 40 units at the centre, as a physiologist would.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

from rofl_sk import CNVAETransformer
from rofl_sk.flow import NaturalFlowGenerator, motion_tuning

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

model = CNVAETransformer.from_pretrained("local")
speeds, directions = 2 ** np.arange(0, 7.1, 0.5), np.arange(0, 360, 10)


def central_units(model):
    return lambda X: model.transform_frames(X.reshape(-1, 2, 17, 17))[:, :, 3, 3]


def draw_tuning(model, title):
    """Draw each unit's tuning, and return the units in order of preferred direction."""
    rates = motion_tuning(central_units(model), directions, speeds).responses
    order = rates.max(axis=1).argmax(axis=0).argsort()
    figure, axes = plt.subplots(
        4, 10, figsize=(10, 5), layout="constrained", subplot_kw={"polar": True}
    )
    for ax, unit in zip(axes.flat, order, strict=True):
        rate = rates[..., unit]
        ax.pcolormesh(np.radians(directions), np.log2(speeds), rate.T, vmin=0)
        ax.set(xticks=[], yticks=[])
        ax.set_title(f"{unit}: {rate.max():.2f}", fontsize=9)
    figure.suptitle(f"{title} (unit: its highest rate, in spikes)")
    return order


# %%
# Direction and speed
# -------------------
# In each disc the angle is the direction of uniform motion, and the radius is its speed
# on a logarithmic scale, from 1 to 128°/s. Each disc has its own scale of colour.

order = draw_tuning(model, "Trained")

# %%
# About half of the units fire strongly. They tile the directions twice, at fast and at
# middle speeds, and a few prefer slow motion. The others hardly fire to uniform motion.
# Here is the same network before training:

scenes, _ = NaturalFlowGenerator(random_state=0).sample(100)
untrained = CNVAETransformer(architecture="local", max_epochs=0, random_state=0)
draw_tuning(untrained.fit(scenes), "Untrained")

# %%
# Receptive fields
# ----------------
# The spike-triggered average of smoothed noise, over each unit's 5 × 5 pixels. The
# units are in the order of the first figure, and each has its own scale of arrows.
# Nearly all prefer one direction throughout, and none has an opposed surround.

noise = np.random.default_rng(0).standard_normal((20_000, 2, 17, 17), np.float32)
flow = gaussian_filter(noise, 1, axes=(2, 3))
flow *= np.radians(15) / flow.std()
rates = central_units(model)(flow)
averages = np.tensordot(rates.T, flow[..., 6:11, 6:11], axes=1)
figure, axes = plt.subplots(4, 10, figsize=(10, 5), layout="constrained")
for ax, unit in zip(axes.flat, order, strict=True):
    vx, vy = averages[unit] / np.hypot(*averages[unit]).max()
    ax.quiver(vx, vy, scale=1, scale_units="x", width=0.025, pivot="mid")
    ax.set(xticks=[], yticks=[], xlim=(-0.7, 4.7), ylim=(-0.7, 4.7), aspect=1)
    ax.set_title(str(unit), fontsize=9)
figure.suptitle("Spike-triggered averages")
plt.show()
