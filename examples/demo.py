"""Simulate optic flow, learn a hierarchical VAE on it, and score its code.

This is what ``make demo`` runs. It writes its picture to output/demo.png.
"""

from pathlib import Path

import pandas as pd
from sklearn.decomposition import PCA

from rofl_sk import CNVAETransformer, DCIScorer, ROFLGenerator
from rofl_sk.plotting import plot_r2, plot_reconstructions

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

print("Simulating 250,000 scenes ...")
splits = ROFLGenerator(random_state=0).sample_splits(250_000)
(X, _), (X_probe, y_probe), (X_test, y_test) = (
    splits.train,
    splits.validation,
    splits.test,
)

print("Training the cNVAE for two minutes, without the factors ...")
vae = CNVAETransformer(max_time=120, random_state=0, verbose=1).fit(X)

encoders = {
    "raw pixels": lambda X: X,
    "PCA": PCA(len(vae.latent_groups_)).fit(X).transform,
    "cNVAE": vae.transform,
    "cNVAE, active latents": lambda X: vae.transform(X)[:, vae.latent_kl_ > 0.1],
}
results = {
    name: DCIScorer().fit(encode(X_probe), y_probe).evaluate(encode(X_test), y_test)
    for name, encode in encoders.items()
}
scores = ["informativeness", "disentanglement", "completeness"]
rows = {name: [getattr(r, score) for score in scores] for name, r in results.items()}
print(f"\n{pd.DataFrame(rows, index=scores).T.round(2)}\n")

figure, (above, below) = plt.subplots(2, figsize=(8, 6.5), layout="constrained")
plot_reconstructions(
    X_test[:7], vae.inverse_transform(vae.transform(X_test[:7])), ax=above
)
plot_r2({name: results[name] for name in ("raw pixels", "PCA", "cNVAE")}, ax=below)
path = Path("output", "demo.png")
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=110, bbox_inches="tight")
print(f"The flow fields and their reconstructions are in {path}")
if figure.canvas.required_interactive_framework:
    plt.show()
