"""
What does the hierarchy add?
============================

Train a hierarchical and a flat VAE with the same weights, inputs and steps, and score
both beside the plain controls. These fits take seconds and have one seed;
:doc:`/measurements/vae_study` has longer ones, with intervals over seeds.
"""

from rofl_sk import ROFLGenerator
from rofl_sk.benchmark import score_on_causes
from rofl_sk.plotting import plot_task_scores
from rofl_sk.vae import CNVAETransformer, VAETransformer

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

X, _ = ROFLGenerator(random_state=0).sample(15_000)
settings = {"max_epochs": 1, "batch_size": 128, "random_state": 0}
hierarchical = CNVAETransformer(**settings).fit(X)
flat = VAETransformer(**settings).fit(X)

# %%
# Most of the hierarchy's latents are inactive: they follow their priors, which are
# learned functions of the groups above. Score its active latents alone as well.

active = hierarchical.latent_kl_ > 0.1
models = {
    "hierarchical": hierarchical,
    "its active latents": lambda X: hierarchical.transform(X)[:, active],
    "flat": flat,
}
table = score_on_causes(models, "fixate-1", n_samples=4000, verbose=0)
print(table[["model", "informativeness", "n_latents"]].round(2).to_string(index=False))

# %%
# A velocity in the world is a product of what the eye sees and where it points. The
# inactive latents carry such products, where a linear read-out can reach them.

plot_task_scores(table)
plt.show()
