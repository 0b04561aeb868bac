"""
Can a VAE find the factors of optic flow without labels?
========================================================

Train the hierarchical VAE briefly, and ask a linear read-out of its latents for the
gaze, the observer's velocity, and the object's position and velocity.
"""

from sklearn.linear_model import RidgeCV
from sklearn.pipeline import Pipeline

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.plotting import plot_reconstructions, plot_samples, plot_training_curves

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

splits = ROFLGenerator(random_state=0).sample_splits(40_000)
(X, y), (X_test, y_test) = splits.train, splits.test

# %%
# The pipeline
# ------------
# The VAE ignores ``y``; only the ridge regression sees it. With its default
# settings it trains about five times as long, and does better.

vae = CNVAETransformer(max_epochs=5, batch_size=384, random_state=0)
pipe = Pipeline([("vae", vae), ("ridge", RidgeCV())]).fit(X, y)
print(f"mean R² from the latents: {pipe.score(X_test, y_test):.2f}")
print(f"mean R² from the pixels:  {RidgeCV().fit(X, y).score(X_test, y_test):.2f}")

# %%
# How training went
# -----------------
# β rises over the first half, which squeezes the KL.

_, axes = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
plot_training_curves(vae.history_, ax=axes[0])
plot_training_curves(vae.history_, "kl", ax=axes[1])

# %%
# Reconstructions and samples
# ---------------------------

plot_reconstructions(X_test[:7], vae.inverse_transform(vae.transform(X_test[:7])))

# %%
plot_samples(vae.sample(12))
plt.show()
