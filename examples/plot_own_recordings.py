"""
Which model predicts my neurons?
================================

From a stimulus table and spike times to a held-out score for each neuron. The neurons
here are **simulated**, so the result shows the method and says nothing about the
brain. :ref:`recordings` tells how to read real ones.
"""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from rofl_sk import BrainAlignmentScorer, CNVAETransformer
from rofl_sk.datasets import bin_spikes, make_hyperflow, simulate_mt_neurons
from rofl_sk.flow import (
    Hyperflow,
    ROFLGenerator,
    motion_tuning,
    preferred_flow,
    receptive_fields,
)
from rofl_sk.metrics import compare_models
from rofl_sk.plotting import plot_flow, plot_receptive_field, plot_tuning

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

# %%
# The experiment
# --------------
# Replace these with your own: the stimulus of each frame, the onset of each frame,
# and each neuron's spike times.

stimulus = make_hyperflow(8000, random_state=0)
cells = simulate_mt_neurons(Hyperflow(scale=1).fit_transform(stimulus), random_state=0)
frame_times, spike_times = cells.frame_times, cells.spike_times

# %%
# Score two models
# ----------------
# One is PCA of the stimulus. The other is the shipped cNVAE, a hierarchical variational
# autoencoder that learned from simulated scenes. The last fifth of the recording is
# held out. Each neuron chooses its lag and its ridge penalty on the rest.

Y = bin_spikes(spike_times, frame_times)
train, test = slice(6400), slice(6400, None)
X = Hyperflow(scale=np.pi / 180).fit_transform(stimulus)  # rad/s
vae = CNVAETransformer.from_pretrained("fixate-1")

table = pd.DataFrame({"true lag": cells.neurons["lag"]})
results = {}
for name, model in {"PCA": PCA(100).fit(X[train]), "cNVAE": vae}.items():
    Z = model.transform(X)
    scorer = BrainAlignmentScorer(lags=range(7)).fit(Z[train], Y[train])
    results[name] = scorer.evaluate(Z[test], Y[test])
    table[f"{name} lag"], table[f"{name} r"] = scorer.lag_, results[name].r
print(table.round(2).to_string())

_, ax = plt.subplots(figsize=(4, 4), layout="constrained")
ax.scatter(table["PCA r"], table["cNVAE r"])
ax.axline((0, 0), slope=1, color="grey")
ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", title="Simulated neurons")
ax.set(xlabel="held-out r, PCA", ylabel="held-out r, cNVAE")

# %%
# Is the difference real? These are paired tests over the neurons.

print(compare_models(results).round(3).T.to_string())

# %%
# Probe a latent like a neuron
# ----------------------------
# Take the latent that uniform motion modulates most. What is it tuned to, where does
# it look, and which flow drives it?

tuning = motion_tuning(vae)
latent = tuning.to_frame()["amplitude"].idxmax()
scenes, _ = ROFLGenerator(random_state=0).sample(1000)

fig, axes = plt.subplots(2, 2, figsize=(8, 6), layout="constrained")
fig.suptitle(f"Latent {vae.get_feature_names_out()[latent]}")
plot_tuning(tuning, latent, ax=axes[0, 0])
plot_tuning(tuning, latent, against="speed", ax=axes[0, 1])
plot_receptive_field(receptive_fields(vae, scenes[:10])[latent], fov=45, ax=axes[1, 0])
plot_flow(preferred_flow(vae, scenes, latent), fov=45, ax=axes[1, 1])
axes[1, 0].set_title("receptive field")
axes[1, 1].set_title("preferred flow")
plt.show()
