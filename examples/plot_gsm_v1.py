"""
Model V1 neurons, and the surround of a recorded one
====================================================

Neurons in the primary visual cortex (V1) respond less when a stimulus grows past their
receptive field. A mixture of Gaussian scale mixtures (GSMs) explains this as inference
about photographs. We look at what it learns, test its neurons as a physiologist would,
fit size tuning curves, and ask which kind of surround explains some spike counts.
"""

# %%
# What a mixture learns
# ---------------------
# Where the centre shares a mixer with one surround, its filter of that orientation has
# the most variance (the widest bar), and so do the two filters that continue its line.
import numpy as np
from scipy.special import erf

from rofl_sk.benchmark import score_surrounds
from rofl_sk.datasets import sample_patches
from rofl_sk.gsm import (
    CenterSurroundFilters,
    GSMMixture,
    SizeTuningRegressor,
    V1Transformer,
    size_tuning,
    surround_orientation_tuning,
)
from rofl_sk.plotting import plot_bowtie, plot_covariance, plot_surround_tuning

try:
    import matplotlib.pyplot as plt
    from skimage import data
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

gsm = GSMMixture.from_pretrained()
fig, axes = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
for ax, orientation in zip(axes, (0, 45), strict=True):
    plot_covariance(gsm, orientation, ax=ax).set_title(f"{orientation}° component")

# %%
# The spread of a centre filter's output grows with that of a filter beside it: the
# bow-tie. The Gaussian estimates have lost most of that dependence. For your own
# photographs, give ``sample_patches`` the path of their folder.
photographs = [data.grass(), data.gravel(), data.chelsea()]
patches = sample_patches(photographs, 20_000, random_state=0)
filters = CenterSurroundFilters()
R = filters.fit_transform(patches)
side = list(filters.get_feature_names_out()).index("surround_0_at_90_even")
fig, axes = plt.subplots(1, 2, figsize=(7, 3.5), layout="constrained")
panels = {"Filter outputs": R, "Gaussian estimates": gsm.estimate_gaussians(R)}
for ax, (title, values) in zip(axes, panels.items(), strict=True):
    plot_bowtie(values[:, side], values[:, 0], bins=21, ax=ax).set_title(title)

# %%
# Its neurons
# -----------
# :class:`~rofl_sk.gsm.V1Transformer` holds the filters and a mixture. A grating that
# grows past the centre suppresses its neurons. A ring around the centre does so most
# when it is parallel, and hardly at all when it is orthogonal.
v1 = V1Transformer(surround="binary", random_state=0).fit(patches[:5000])
fig, axes = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
plot_surround_tuning(size_tuning(v1), ax=axes[0])
table = surround_orientation_tuning(v1, contrasts=[0.05, 0.2, 0.8])
plot_surround_tuning(table, "suppression", ax=axes[1])

# %%
# A cell's own size tuning
# ------------------------
# Cells differ in how much they are suppressed. We simulate three from a ratio of
# Gaussians, with 20 trials of each diameter, and fit the model neuron to each.
diameters = np.geomspace(0.1, 20, 15)[:, None]
drive, pool = erf(diameters / 0.5) ** 2, erf(diameters / 1.5) ** 2
rates = 2 + 30 * drive / (1 + [0.2, 1.5, 8] * pool)
trials = np.random.default_rng(0).poisson(rates, (20, *rates.shape))
cells = SizeTuningRegressor().fit(diameters, trials)
fine = np.geomspace(0.1, 20, 200)[:, None]
fig, ax = plt.subplots(figsize=(6, 3.2), layout="constrained")
labels = [f"{index:.2f}" for index in cells.suppression_index_]
ax.semilogx(fine, cells.predict(fine), label=labels)
ax.set_prop_cycle(None)
ax.plot(diameters, trials.mean(axis=0), "o", markersize=4)
ax.set(xlabel="grating diameter (°)", ylabel="spikes per trial")
fig.legend(title="suppression index", loc="outside right upper")

# %%
# Which surround explains a neuron?
# ---------------------------------
# We simulate a neuron of each kind, preferring 30°, with about 20 spikes for each of
# 2,000 images. Your own images and counts go in the same way.
kinds = ["binary", "flexible", "shared", "none"]
images = sample_patches([data.camera(), data.coffee()], 2000, random_state=0)
responses = np.hstack(
    [V1Transformer.from_pretrained(kind).respond(images, [30]) for kind in kinds]
)
counts = np.random.default_rng(0).poisson(1 + 19 * responses / responses.mean(axis=0))
scores = score_surrounds(images, counts, pixels_per_degree=9, diameter=1)

# %%
# Each model predicts images that it was not fitted on. The bars show how far each
# falls behind the best, which is the true kind for every neuron.
bits = scores.pivot(index="neuron", columns="model", values="bits_per_spike")[kinds]
lost = bits.rsub(bits.max(axis=1), axis=0).set_axis(kinds)
fig, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
lost.plot.bar(ax=ax, rot=0, xlabel="true surround", ylabel="bits per spike lost")
for bars in ax.containers:
    ax.bar_label(bars, fmt=lambda lost: "" if lost else " best", rotation=90)
print(scores.query("neuron == 0").round(3))
plt.show()
