"""
Does the mixture find a moving object's border?
===============================================

:class:`~rofl_sk.gsm.GSMMixture` takes groups of any size, from any filters. Here they
are local motion filters on optic flow. The independent component says that the centre
does not belong with any of its surround, so it might mark where an object ends. We test
that, and then ask what normalisation does to the scene's factors.
"""

# %%
# Motion filters
# --------------
# Four filters at each pixel take the horizontal and vertical differences of both
# components of the flow. The centre is one pixel. Each surround group is three pixels,
# two steps below, left of, above or right of it.
import numpy as np
import pandas as pd
from scipy.ndimage import binary_dilation, binary_erosion
from sklearn.metrics import roc_auc_score

from rofl_sk import DCIScorer, GSMMixture, ROFLGenerator
from rofl_sk.plotting import plot_flow

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

SIZE, MARGIN = 17, 3
inner = slice(MARGIN, SIZE - MARGIN)
line = (-1, 0, 1)
offsets = [(0, 0)]
offsets += [(-2, k) for k in line] + [(k, -2) for k in line]
offsets += [(2, k) for k in line] + [(k, 2) for k in line]


def motion_filters(X):
    """Map flow to outputs of shape (n_scenes, 11, 11, 4 + 4 * 12)."""
    flow = X.reshape(-1, 2, SIZE, SIZE).transpose(0, 2, 3, 1)
    differences = np.concatenate(np.gradient(flow, axis=(1, 2)), axis=-1)
    shifted = [np.roll(differences, (-i, -j), axis=(1, 2)) for i, j in offsets]
    return np.concatenate([s[:, inner, inner] for s in shifted], axis=-1)


generator = ROFLGenerator(category="fixate", n_objects=1, size=SIZE, random_state=0)
X, y = generator.sample(5000)
R = motion_filters(X)
rows = R[:1000].reshape(-1, 52)[::5]
gsm = GSMMixture(n_center=4, reg_covar=1e-4, tol=1e-3, random_state=0).fit(rows)
print("priors:", gsm.weights_.round(2))

# %%
# The border
# ----------
# On scenes that the fit never saw, we score each map by the area under its ROC curve
# for telling border pixels from the rest: 0.5 is chance, and below that the map
# avoids the border.
test = slice(4000, None)
masks = generator.masks(y[test])[:, 0]
cross = np.array([[[0, 1, 0], [1, 1, 1], [0, 1, 0]]])
border = (binary_dilation(masks, cross) & ~binary_erosion(masks, cross))[
    :, inner, inner
]
rows = R[test].reshape(-1, 52)
maps = {
    "P(independent)": gsm.predict_proba(rows)[:, 4],
    "filter output": np.linalg.norm(rows[:, :4], axis=1),
    "normalised response": np.linalg.norm(gsm.transform(rows), axis=1),
}
for name, values in maps.items():
    print(f"{name}: {roc_auc_score(border.ravel(), values):.2f}")

fig, axes = plt.subplots(3, 3, figsize=(10, 6), layout="constrained")
scenes = np.argsort(border.sum(axis=(1, 2)))[[500, 750, 950]]
extent = (MARGIN - 0.5, SIZE - MARGIN - 0.5) * 2
for (first, *others), scene in zip(axes, scenes, strict=True):
    plot_flow(X[test][scene], ax=first)
    for ax, name in zip(others, ["P(independent)", "normalised response"], strict=True):
        values = maps[name].reshape(border.shape)[scene]
        image = ax.imshow(values, vmin=0, extent=extent, origin="lower")
        fig.colorbar(image, label=name)
        ax.contour(masks[scene], [0.5], colors="#D55E00")
        ax.set(xlabel="x (pixels)", ylabel="y (pixels)")

# %%
# The independent component does not mark the border (the line). It appears a little way
# off, where the centre is smooth and the border runs through its surround. The
# normalised response does mark it, about as well as the filters' own output.
#
# The factors
# -----------
# We score the centre's outputs at 6 x 6 pixels, before and after normalisation. It
# changes little: a linear read-out of either code recovers few of the factors.
rows = R[:, ::2, ::2].reshape(-1, 52)
codes = {"filter outputs": rows[:, :4], "normalised": gsm.transform(rows)}
scores = {}
for name, values in codes.items():
    Z = values.reshape(len(X), -1)
    result = DCIScorer().fit(Z[1000:4000], y[1000:4000]).evaluate(Z[test], y[test])
    scores[name] = {
        "disentanglement": result.disentanglement,
        "completeness": result.completeness,
        "informativeness": result.informativeness,
    }
print(pd.DataFrame(scores).round(2))
plt.show()
