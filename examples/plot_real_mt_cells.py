"""
Rank models on real MT cells
============================

Eight neurons of the macaque's motion area MT saw dots move in 24 directions at 8 speeds
(Osborne and Macellaio 2016). This fetches their spikes, and asks which model predicts
the conditions that its read-out did not see.
"""

from rofl_sk import CNVAETransformer, ROFLGenerator
from rofl_sk.baselines import MSTdNMF, MTPopulation
from rofl_sk.benchmark import evaluate
from rofl_sk.datasets import fetch_osborne_mt
from rofl_sk.plotting import plot_comparison, plot_prediction, plot_ranking

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

recording = fetch_osborne_mt(as_recording=True)
scenes, _ = ROFLGenerator(random_state=0).sample(10_000)
models = {
    "local": CNVAETransformer.from_pretrained("local"),
    "natural": CNVAETransformer.from_pretrained("natural"),
    "fixate-1": CNVAETransformer.from_pretrained("fixate-1"),
    "MT population": MTPopulation().fit(scenes),
    "MSTd by NMF": MSTdNMF(random_state=0).fit(scenes),
}
result = evaluate(models, recording)
print(result.summary[["model", "r", "normalized_r", "p_adjusted"]].round(3))
plot_ranking(result)

# %%
# Every nonlinear code nearly reaches the noise ceiling, random features included. So
# these cells can expose a bad model, and cannot rank good ones: uniform motion has only
# two dimensions, and any smooth code fills the gaps between conditions. Ranking takes a
# stimulus that varies over space and time.

_, axes = plt.subplots(
    1, 2, figsize=(10, 3.6), width_ratios=[1, 2], layout="constrained"
)
plot_comparison(result, "random features", "natural", ax=axes[0])
plot_prediction(result, "natural", "ga071015", unit="spikes in 200 ms", ax=axes[1])
plt.show()
