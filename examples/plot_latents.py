"""
What do the latents mean?
=========================

Relate the latents of the shipped "fixate-1" model to the factors of the flow, in
Cartesian and in polar coordinates, and watch one of them move the object.
"""

import numpy as np

from rofl_sk import CNVAETransformer, DCIScorer, ROFLGenerator
from rofl_sk.metrics import mutual_information
from rofl_sk.plotting import (
    plot_importances,
    plot_mutual_information,
    plot_r2,
    plot_traversal,
)

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

generator = ROFLGenerator(random_state=1)
X, y = generator.sample(20_000)
vae = CNVAETransformer.from_pretrained("fixate-1").set_output(transform="pandas")
Z = vae.transform(X)

# %%
# The active latents
# ------------------
# Few latents carry information of their own. Groups 0 and 2 hold the form of the
# wall and of the object, and groups 4 and 5 their motion.

active = vae.latent_kl_ > 0.1
information = mutual_information(Z.loc[:, active], y, method="bins")
plot_mutual_information(information, vae.latent_groups_[active])

# %%
# Which of them does a linear read-out use for each factor?

narrow = Z.loc[:, active]
probe = DCIScorer().fit(narrow[:15_000], y[:15_000])
plot_importances(
    probe.evaluate(narrow[15_000:], y[15_000:]), vae.latent_groups_[active]
)

# %%
# Cartesian and polar factors
# ---------------------------
# The other latents are functions of those, and a linear read-out leans on them. The
# code is nearly linear in velocity, so speeds and angles are harder to read.

results = {
    name: DCIScorer().fit(Z[:15_000], g[:15_000]).evaluate(Z[15_000:], g[15_000:])
    for name, g in {"Cartesian": y, "polar": generator.to_polar(y)}.items()
}
_, axes = plt.subplots(2, figsize=(7, 6), layout="constrained")
for ax, (name, result) in zip(axes, results.items(), strict=True):
    plot_r2(result, ax=ax).set_title(f"{name} factors")

# %%
# Moving the object
# -----------------

latent = information["obj0_x"].idxmax()
values = Z[latent].quantile(np.linspace(0.05, 0.95, 7)).to_numpy()
plot_traversal(vae.traverse(X[:3], latent, values), values).set_title(latent)
plt.show()
