"""Scores by a network's own likelihood, on samples that are not flow."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from torch import nn

from rofl_sk.plotting import plot_training_curves
from rofl_sk.vae import (
    AETransformer,
    CNVAETransformer,
    Family,
    Gaussian,
    Network,
    Poisson,
    VAETransformer,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class Linear(Network):
    """Probabilistic PCA with noise of variance 1."""

    takes_flow = False

    def __init__(self, shape, n_latents=2):
        super().__init__()
        self.shape, self.group_sizes = shape, [n_latents]
        self.encoder = nn.Linear(math.prod(shape), 2 * n_latents)
        self.decoder = nn.Linear(n_latents, math.prod(shape))

    def encode(self, x):
        return Gaussian(*self.encoder(x.flatten(1)).chunk(2, dim=1))

    def descend(self, trace, evidence=None):
        return self.decoder(trace.draw(self.group_sizes[0], None, evidence))

    def render(self, state):
        return state.view(-1, *self.shape)


def untrained(network, X, **params):
    settings = {"architecture": network, "architecture_params": params}
    return VAETransformer(**settings, max_epochs=0, random_state=0).fit(X)


def linear_gaussian(shift=0.0, stretch=0.0):
    """Return a model whose posterior is so far off, data, and their log-likelihood."""
    rng = np.random.default_rng(0)
    W = np.linalg.qr(rng.normal(size=(5, 2))).Q * [3, 1]
    law = stats.multivariate_normal(np.zeros(5), W @ W.T + np.eye(5))
    X, variances = law.rvs(200, rng), 1 / (1 + np.sum(W**2, axis=0))
    vae = untrained(Linear, X)
    weights = {
        "encoder.weight": np.r_[variances[:, None] * W.T, np.zeros((2, 5))],
        "encoder.bias": np.r_[shift * variances**0.5, np.log(variances) / 2 + stretch],
        "decoder.weight": W,
        "decoder.bias": np.zeros(5),
    }
    vae.net_.module_.load_state_dict({k: torch.tensor(v) for k, v in weights.items()})
    return vae, X, law.logpdf(X)


def test_with_the_true_posterior_two_draws_give_the_exact_likelihood():
    vae, X, exact = linear_gaussian()
    assert_allclose(vae.score_samples(X, n_importance=2), exact, atol=1e-4)
    assert vae.score(X) == pytest.approx(exact.mean(), abs=0.2)


def test_with_a_wrong_posterior_the_bound_rises_to_the_exact_likelihood():
    vae, X, exact = linear_gaussian(shift=1.0, stretch=0.4)
    gaps = [exact - vae.score_samples(X, n) for n in (1, 4, 1000)]
    kl = 2 * (0.5 + np.expm1(0.8) / 2 - 0.4)  # from the true posterior
    assert gaps[0].mean() == pytest.approx(kl, abs=0.5)
    assert gaps[0].mean() > gaps[1].mean() + 0.5 > 0.5
    assert_allclose(gaps[2], 0, atol=0.15)
    assert abs(gaps[2].mean()) < 0.01
    assert vae.score_samples(X).mean() == pytest.approx(vae.score(X))


def test_draws_follow_the_true_posterior():
    vae, X, _ = linear_gaussian()
    draws = vae.sample_latents(X, 100)
    residuals = (draws - vae.transform(X)).reshape(-1, 2)
    assert_allclose(np.cov(residuals.T), np.diag([0.1, 0.5]), atol=0.015)
    assert_allclose(residuals.mean(axis=0), 0, atol=0.015)


def test_the_bound_of_a_poisson_hierarchy_reaches_the_sum_over_all_counts():
    class Chain(Network):
        takes_flow, distribution = False, Poisson

        def __init__(self, shape):
            super().__init__()
            self.group_sizes, self.gain = [1, 1], nn.Parameter(torch.tensor(0.1))

        def encode(self, x):
            return Poisson(self.gain * x)

        def descend(self, trace, evidence=None):
            top = trace.draw(1, None, evidence)
            return trace.draw(1, Poisson((top + 0.5).log()), evidence)

        def render(self, state):
            return state

    X, k = np.array([[0.0], [1.5], [4]]), np.arange(60)
    prior = stats.poisson.pmf(k, 1) @ stats.poisson.pmf(k, k[:, None] + 0.5)
    exact = special.logsumexp(stats.norm.logpdf(X - k), axis=1, b=prior)
    bounds = untrained(Chain, X).score_samples(np.repeat(X, 50, axis=0), 300)
    assert_allclose(bounds.reshape(3, -1).mean(axis=1), exact, atol=0.03)


class Bernoulli(Linear):
    def __init__(self, shape, reduction="none"):
        super().__init__(shape, n_latents=6)
        self.reduction = reduction

    def render(self, state):
        return super().render(state).sigmoid()

    def compare(self, x, evidence, logits):
        nats = nn.functional.softplus(logits) - x.flatten(1) * logits
        terms = nats.sum(dim=1)
        choices = {"none": terms, "mean": terms.mean(), "sum": terms.sum(), "all": nats}
        return self.render(logits), choices[self.reduction]


class BernoulliAsFlow(Bernoulli):
    """As a network had to be written when all samples were taken for flow."""

    takes_flow = True

    def __init__(self, size, reduction="mean"):
        super().__init__((2, size, size), reduction)


@pytest.fixture(scope="module")
def digits():
    return load_digits().images[:600] > 7


@pytest.mark.filterwarnings("ignore:The speeds")
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_scores_use_compare_however_it_reduces(reduction, digits, recwarn):
    X = digits[:20].reshape(20, -1)[:, :50]
    vae = untrained(BernoulliAsFlow, X, reduction=reduction)
    assert any("sums over" in str(w.message) for w in recwarn) == (reduction == "sum")
    chances = vae.inverse_transform(vae.sample_latents(X, random_state=0)[0])
    with torch.no_grad():
        mean, log_sigma = vae.net_.module_.encode(torch.tensor(X).float())
    kl = (mean**2 + (2 * log_sigma).exp() - 1) / 2 - log_sigma
    expected = stats.bernoulli.logpmf(X, chances).sum(axis=1) - kl.sum(dim=1).numpy()
    assert_allclose(vae.score_samples(X), expected, rtol=1e-5)
    assert vae.nelbo(X) == pytest.approx(-expected.mean(), rel=1e-5)


def test_a_term_for_each_sample_trains_as_its_mean_does(digits, quick):
    each, mean = (
        VAETransformer(**quick, architecture=Bernoulli, architecture_params=params)
        for params in ({"reduction": "none"}, {"reduction": "mean"})
    )
    assert_array_equal(each.fit_transform(digits[:64]), mean.fit_transform(digits[:64]))


def test_an_autoencoder_is_scored_by_its_own_likelihood(digits, quick):
    model = AETransformer(**quick, architecture=Bernoulli).fit(X := digits[:64])
    chances = model.inverse_transform(model.transform(X))
    expected = stats.bernoulli.logpmf(X, chances).sum() / 64
    assert model.score(X) == pytest.approx(expected, rel=1e-5)


def test_log_likelihood_keeps_a_further_term_out_of_the_score(digits):
    class Regularised(Bernoulli):
        def compare(self, *args):
            reconstruction, term = super().compare(*args)
            return reconstruction, term + 100

        def log_likelihood(self, *args):
            return -super().compare(*args)[1]

    a, b = (untrained(n, digits).score(digits) for n in (Regularised, Bernoulli))
    assert a == b


def test_a_search_finds_that_a_beta_of_one_gives_the_best_elbo(digits):
    vae = VAETransformer(architecture=Bernoulli, max_epochs=60, lr=0.03, random_state=0)
    split = [(np.arange(500), np.arange(500, 600))]
    search = GridSearchCV(vae, {"beta": [0.05, 1, 20]}, cv=split, refit=False)
    assert search.fit(digits).best_params_ == {"beta": 1}


@pytest.mark.filterwarnings(
    "error::UserWarning:rofl_sk", "error:.*speed", "error:.*fast"
)
@pytest.mark.parametrize(
    "shape", [(7,), (50,), (3, 4, 5), (6, 2), (2, 3, 2, 2)], ids=str
)
def test_samples_of_any_shape_train_decode_and_reopen(shape, quick, tmp_path):
    X = 10 * np.random.default_rng(0).normal(size=(40, *shape))
    vae = CNVAETransformer(**quick, architecture=Linear, validation_fraction=0.2).fit(X)
    Z = vae.transform(X)
    assert vae.n_features_in_ == math.prod(shape)
    assert vae.inverse_transform(Z).shape == vae.net_.predict(X).shape == X.shape
    assert vae.sample(40).shape == X.shape
    assert vae.traverse(X[:2], 0, [0, 1, 2]).shape == (2, 3, *shape)
    assert plot_training_curves(vae.history_).get_ylabel() == "mean absolute error"
    vae.save(tmp_path / "model")
    loaded = CNVAETransformer.load(tmp_path / "model", Linear)
    for other in loaded, pickle.loads(pickle.dumps(vae)):
        assert_array_equal(other.transform(X.reshape(40, -1)), Z)
    assert len(loaded.partial_fit(X / 1000).history_) == 3
    with pytest.raises(ValueError, match="fitted on samples of shape"):
        vae.transform(X[:, 1:])
    with pytest.raises(ValueError, match="Only flow has an endpoint error"):
        vae.endpoint_error(X)


def test_a_table_that_is_not_flow_is_matched_by_label():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), columns=[7, 8, 9])
    vae = untrained(Linear, X)
    assert_array_equal(vae.transform(X[[9, 7, 8]]), vae.transform(X))


def test_mistakes_are_named(digits):
    class Short(Linear):
        def __init__(self, shape):
            super().__init__(shape)
            self.group_sizes = [2, 1]

    class Flat(Linear):
        def render(self, state):
            return state

    for network, params, message in [
        (Bernoulli, {"reduction": "all"}, "Sum over the values of each sample"),
        (BernoulliAsFlow, {}, "takes_flow = False"),
        (Short, {}, "draws 2 latents, but group_sizes adds up to 3"),
        (Flat, {}, r"shape of the batch, \(4, 8, 8\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            untrained(network, digits, **params)
    with pytest.raises(TypeError, match="give the Family that class itself"):
        untrained(Family("mine", {"flat": lambda size: Linear((8,))}), np.ones((4, 8)))


@pytest.mark.parametrize("method", ["score_samples", "sample_latents"])
@pytest.mark.parametrize("n", [0, 1.5])
def test_a_bad_number_of_draws_is_refused(method, n, fitted, X):
    with pytest.raises(ValueError, match="must be an integer"):
        getattr(fitted, method)(X, n)


@pytest.mark.parametrize("architecture", ["fast", "general", "paper"])
def test_the_librarys_bounds_tighten_and_their_draws_vary(architecture, X, tiny_paper):
    settings = tiny_paper if architecture == "paper" else {"architecture": architecture}
    vae = CNVAETransformer(**settings, max_epochs=0, random_state=0).fit(X)
    assert vae.score_samples(X[:32], 10).mean() > vae.score(X[:32])
    assert (vae.sample_latents(X[:2], 3).std(axis=0) > 0).all()
