"""
How good is my own model's code?
================================

The scorers take arrays, so a model from any library can be scored. Here it is a small
autoencoder in plain PyTorch. Is its code any better than as many principal components?
"""

import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn

from rofl_sk import BrainAlignmentScorer, DCIScorer, ROFLGenerator
from rofl_sk.datasets import make_hyperflow, simulate_mt_neurons
from rofl_sk.flow import Hyperflow
from rofl_sk.metrics import compare_models
from rofl_sk.plotting import plot_predicted_responses, plot_r2

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. Run: pip install "rofl-sk[examples]"') from None

# %%
# The model
# ---------
# Replace this with your own. All that is needed is a function from rows of flow to
# rows of features, which a ``FunctionTransformer`` makes into a pipeline step.

splits = ROFLGenerator(random_state=0).sample_splits(40_000)
scenes = torch.from_numpy(splits.train[0])

torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(578, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU())
network = nn.Sequential(encoder, nn.Linear(64, 578))
optimizer = torch.optim.Adam(network.parameters(), lr=2e-3)
for rows in torch.randint(len(scenes), (800, 128)):
    optimizer.zero_grad()
    nn.functional.mse_loss(network(scenes[rows]), scenes[rows]).backward()
    optimizer.step()


@torch.no_grad()
def encode(X):
    return encoder(torch.as_tensor(X, dtype=torch.float32)).numpy()


models = {
    "autoencoder": FunctionTransformer(encode),
    "PCA": PCA(64).fit(splits.train[0]),
}

# %%
# Against the factors of the flow
# -------------------------------
# The probe is fitted on the validation scenes and scored on the test scenes.

(X_fit, y_fit), (X_test, y_test) = splits.validation, splits.test
dci = {}
for name, model in models.items():
    scorer = DCIScorer().fit(model.transform(X_fit), y_fit)
    dci[name] = scorer.evaluate(model.transform(X_test), y_test)
    print(name, dci[name])
plot_r2(dci)

# %%
# Against neurons
# ---------------
# These neurons are **simulated**, so the result says nothing about the brain. Ridge
# regression depends on the scale of each feature, so both codes are standardised.

stimulus = make_hyperflow(6000, random_state=0)
cells = simulate_mt_neurons(Hyperflow(scale=1).fit_transform(stimulus), random_state=0)
X, Y = Hyperflow(scale=np.pi / 180).fit_transform(stimulus), cells.responses
train, test = slice(4800), slice(4800, None)

results, predictions = {}, {}
for name, model in models.items():
    Z = model.transform(X)
    pipe = make_pipeline(StandardScaler(), BrainAlignmentScorer(lags=range(7)))
    pipe.fit(Z[train], Y[train])
    results[name] = pipe[-1].evaluate(pipe[:-1].transform(Z[test]), Y[test])
    predictions[name] = pipe.predict(Z[test])
print(pd.DataFrame({name: result.r for name, result in results.items()}).mean())

best = results["autoencoder"].r.argmax()
ax = plot_predicted_responses(Y[test][:200], predictions["autoencoder"][:200], best)
ax.figure.suptitle("The simulated neuron that the autoencoder predicts best")

# %%
# Is the difference real?
# -----------------------
# A paired test over neurons, with a 95% interval for the mean difference.

columns = ["difference", "difference_low", "difference_high", "cohens_d", "p_adjusted"]
print(compare_models(results)[columns].round(3).to_string())
plt.show()
