"""
Which model predicts my neurons?
================================

From a stimulus table and spike times to a ranking of encoding models. The neurons
here are **simulated**, so the result shows the method and says nothing about the
brain. :ref:`recordings` tells how to read real ones.
"""

import numpy as np

from rofl_sk import CNVAETransformer
from rofl_sk.benchmark import evaluate
from rofl_sk.datasets import Recording, make_hyperflow, simulate_mt_neurons
from rofl_sk.flow import Hyperflow, motion_tuning, preferred_flow, receptive_fields
from rofl_sk.plotting import plot_flow, plot_ranking, plot_receptive_field, plot_tuning

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

# %%
# The experiment
# --------------
# Replace these with your own: the stimulus of each frame, the onset of each frame,
# and each neuron's spike times.

flow = Hyperflow(scale=np.pi / 180).fit_transform(make_hyperflow(random_state=0))
cells = simulate_mt_neurons(np.degrees(flow), random_state=0)
recording = Recording.from_spikes(flow, cells.spike_times, cells.frame_times)

# %%
# The ranking
# -----------
# These models learned from simulated scenes, without labels. Each neuron chooses
# its lag and ridge penalty, and is scored on held-out stretches. The table adds three
# controls, and a paired test of each model against the best.

models = {n: CNVAETransformer.from_pretrained(n) for n in ("local", "natural")}
result = evaluate(models, recording, cv=3, lags=range(6))
print(result.summary[["model", "r", "p_adjusted"]].round(3))
plot_ranking(result)

# %%
# Probe a latent like a neuron
# ----------------------------
# Take the local unit that uniform motion modulates most. What is it tuned to, where
# does it look, and which flow drives it?

vae = models["local"]
tuning = motion_tuning(vae)
latent = tuning.to_frame()["amplitude"][vae.latent_groups_ == 1].idxmax()

fig, axes = plt.subplots(2, 2, figsize=(8, 6), layout="constrained")
fig.suptitle(f"Latent {vae.get_feature_names_out()[latent]}")
plot_tuning(tuning, latent, ax=axes[0, 0])
plot_tuning(tuning, latent, against="speed", ax=axes[0, 1])
plot_receptive_field(receptive_fields(vae, flow[::800])[latent], fov=15, ax=axes[1, 0])
plot_flow(preferred_flow(vae, flow[::4], latent), fov=15, ax=axes[1, 1])
axes[1, 0].set_title("receptive field")
axes[1, 1].set_title("preferred flow")
plt.show()
