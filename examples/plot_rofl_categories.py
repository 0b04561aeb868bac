"""
What does each kind of motion look like on the retina?
======================================================

ROFL scenes have an observer, a wall and moving discs (see :ref:`flow`). Their four
categories differ in whether the observer moves and in what the eye does. That decides
where the flow is zero, and how much of the scene a linear read-out of the pixels can
recover.
"""

import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

from rofl_sk import ROFLGenerator
from rofl_sk.plotting import plot_flow, plot_flow_arrows

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

CATEGORIES = {
    "transl": "the eye does not turn",
    "fixate": "the eye holds a point on the wall",
    "pursuit": "the eye follows the object",
    "obj": "only the object moves",
}

# %%
# One scene in each category
# --------------------------
# The observer moves ahead and to the right, while an object rises. Holding a point
# cancels the flow at the centre of the retina. Pursuit needs the object there.

scene = pd.DataFrame(
    {"fix_x": 0, "fix_y": 0, "self_vx": 0.3, "self_vy": 0, "self_vz": 0.5}
    | {"obj0_x": -0.3, "obj0_y": 0.25, "obj0_z": 0.7}
    | {"obj0_vx": 0, "obj0_vy": 0.3, "obj0_vz": 0},
    index=[0],
)
scenes = {
    "transl": scene,
    "fixate": scene,
    "pursuit": scene.assign(obj0_x=0, obj0_y=0),
    "obj": scene.drop(columns=["self_vx", "self_vy", "self_vz"]),
}

fig, axes = plt.subplots(2, 2, figsize=(8, 6.6), layout="constrained")
for ax, (category, meaning) in zip(axes.flat, CATEGORIES.items(), strict=True):
    (flow,) = ROFLGenerator(category).transform(scenes[category])
    plot_flow(flow, fov=45, max_speed=0.7, ax=ax)
    plot_flow_arrows(flow, fov=45, step=2, ax=ax)
    ax.set_title(f"{category}: {meaning}", fontsize="medium")

# %%
# What the pixels give away
# -------------------------
# Held-out R² of ridge regression from the flow to each factor. The flow is linear in
# the velocities, so the pixels reveal part of those. Positions and gaze act through
# products with the velocities, and need a nonlinear code.

r2 = {}
for category in CATEGORIES:
    X, y = ROFLGenerator(category, random_state=0).sample(12_000)
    predicted = Ridge().fit(X[:10_000], y[:10_000]).predict(X[10_000:])
    scores = r2_score(y[10_000:], predicted, multioutput="raw_values")
    r2[category] = pd.Series(scores, y.columns)
print(pd.DataFrame(r2).loc[scene.columns].round(2).to_string(na_rep=""))

plt.show()
