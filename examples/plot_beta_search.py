"""
Which β gives the most informative code?
========================================

β prices each nat that the latents hold. Search over it with ``DCIScorer``. These
fits are a few seconds long; ``benchmarks.study.hierarchy`` does the same at any budget.
"""

from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import Pipeline

from rofl_sk import CNVAETransformer, DCIScorer, ROFLGenerator
from rofl_sk.plotting import plot_search_scores

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

X, y = ROFLGenerator(random_state=0).sample(16_000)
vae = CNVAETransformer(max_epochs=1, batch_size=128, random_state=0)
search = GridSearchCV(
    Pipeline([("vae", vae)]),
    {"vae__beta": [0.03, 0.3, 3]},
    scoring={name: DCIScorer(name) for name in ("informativeness", "disentanglement")},
    cv=ShuffleSplit(1, test_size=4000, random_state=0),
    refit=False,
    n_jobs=2,
).fit(X, y)

# %%
# A high β leaves too few nats to describe the scene.

plot_search_scores(search.cv_results_)
plt.show()
