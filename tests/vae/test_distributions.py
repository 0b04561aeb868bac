"""Poisson latents, and a user's own, through the public names alone."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from skorch.callbacks import Callback
from torch import distributions, nn

from rofl_sk.vae import (
    CNAETransformer,
    CNVAETransformer,
    Gaussian,
    Network,
    Poisson,
    Trace,
)
from rofl_sk.vae.networks import _counts

pytestmark = pytest.mark.filterwarnings("ignore:No latent is active")


class Laplace(NamedTuple):
    location: torch.Tensor
    log_scale: torch.Tensor

    def _pair(self, prior):
        posterior = prior.location + self.location, prior.log_scale + self.log_scale
        return [distributions.Laplace(m, s.exp()) for m, s in (posterior, prior)]

    def draw(self, prior, noise):
        posterior = self._pair(prior)[0]
        if noise is None:
            return posterior.mean
        standard = -noise.sign() * torch.erfc(noise.abs() / 2**0.5).log()
        return posterior.loc + posterior.scale * standard

    def kl(self, prior):
        return distributions.kl_divergence(*self._pair(prior))

    def log_ratio(self, prior, z, noise):
        posterior, prior = self._pair(prior)
        return posterior.log_prob(z) - prior.log_prob(z)


KINDS = {"gaussian": Gaussian, "poisson": Poisson, "laplace": Laplace}


class TwoLevels(Network):
    def __init__(self, size, latents="poisson"):
        super().__init__()
        self.size, self.group_sizes, self.distribution = size, [4, 4], KINDS[latents]
        self.n_fields = len(self.distribution._fields)
        self.encoder = nn.Linear(2 * size**2, 8 * self.n_fields)
        self.prior = nn.Linear(4, 4 * self.n_fields)
        self.decoder = nn.Linear(8, 2 * size**2)

    def wrap(self, x):
        return self.distribution(*(3 * torch.tanh(x / 3)).chunk(self.n_fields, dim=1))

    def encode(self, flow):
        return [self.wrap(x) for x in self.encoder(flow.flatten(1)).chunk(2, dim=1)]

    def descend(self, trace, evidence=None):
        first, second = evidence or (None, None)
        top = trace.draw(4, None, first)
        return torch.cat([top, trace.draw(4, self.wrap(self.prior(top)), second)], 1)

    def render(self, state):
        self.rendered = state.detach()
        return 0.3 * self.decoder(state).view(-1, 2, self.size, self.size)


def model(latents, quick, estimator=CNVAETransformer, **settings):
    params = {"architecture": TwoLevels, "architecture_params": {"latents": latents}}
    return estimator(**quick | params | settings)


@pytest.fixture(scope="module")
def spiking(X, quick):
    return model("poisson", quick, max_epochs=10).fit(X)


def normal(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


@pytest.mark.parametrize("name", ["poisson_quantile", "_search_near_normal"])
def test_counts_are_scipys_quantiles_at_any_rate(name):
    rate, noise = torch.logspace(-9, 6, 150)[:, None], torch.linspace(-6, 6, 501)
    counts = getattr(_counts, name)(*torch.broadcast_tensors(rate, noise))
    law, tail = stats.poisson(rate.double()), stats.norm.sf(noise.double())
    slack = 1e-6 * np.minimum(1, law.mean())  # float32's, at the edge of two counts
    assert np.all(law.sf(counts.double()) <= tail + slack)
    assert np.all(law.sf(counts.double() - 1) >= tail - slack)


def test_rates_of_zero_and_of_a_trillion_give_sound_counts():
    counts = _counts.poisson_quantile(torch.tensor([0, 1e12]), torch.tensor(3.0))
    assert_allclose(counts, [0, 1e12 + 3e6], rtol=2e-7)


def test_poisson_kl_and_log_ratio_match_torch_with_a_prior_for_the_whole_batch():
    (shift, noise), base = normal(0, 2, 6, 4), normal(1, 4)
    trace = Trace(noise)
    z = trace.draw(4, Poisson(base), Poisson(shift))
    q, p = (distributions.Poisson(x.exp()) for x in (base + shift, base))
    assert_array_equal(z, stats.poisson.ppf(stats.norm.cdf(noise), q.rate))
    assert_allclose(trace.kl(), distributions.kl_divergence(q, p))
    assert_allclose(trace._mean_kl(), trace.kl().mean(dim=0))
    assert_allclose(trace._log_ratio(), q.log_prob(z) - p.log_prob(z))


def test_the_gradient_passes_through_the_rate_and_the_standardised_residual():
    log_rate, noise = normal(0, 5, 3).requires_grad_(), normal(1, 5, 3)
    z = Trace(noise).draw(3, None, Poisson(log_rate))
    rate = log_rate.exp()
    surrogate = rate + rate.sqrt() * ((z - rate) / rate.sqrt()).detach()
    found, expected = (
        torch.autograd.grad(x.sin().sum(), log_rate)[0] for x in (z, surrogate)
    )
    assert_allclose(found, expected)
    assert torch.equal(z, z.round())


def test_rates_in_bfloat16_give_counts_in_float32():
    offset = Poisson(torch.full((2000, 1), 8, dtype=torch.bfloat16))
    z = Trace(normal(0, 2000, 1).float()).draw(1, None, offset)
    assert (z % 2).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("latents", KINDS)
def test_any_latents_learn_and_report_their_own_kl(latents, X, quick):
    vae = model(latents, quick, max_epochs=30, beta=0.1, lr=0.03).fit(X)
    untrained = clone(vae).set_params(max_epochs=0).fit(X)
    assert vae.endpoint_error(X) < 0.8 * untrained.endpoint_error(X)
    with torch.no_grad():
        offset = vae.net_.module_.encode(torch.tensor(X))[0]
    law = getattr(distributions, {"gaussian": "Normal"}.get(latents, latents.title()))
    q = law(*offset[:-1], offset[-1].exp())
    p = law(*[0.0] * (len(offset) - 1), 1.0)
    kl = distributions.kl_divergence(q, p).mean(dim=0).numpy()
    assert_allclose(vae.latent_kl_[:4], kl, rtol=0.02)
    assert vae.history_["kl_group_0"].iloc[-1] == pytest.approx(kl.sum(), rel=0.02)
    assert_allclose(vae.transform(X)[:, :4], q.mean, rtol=1e-5)
    draws = vae.sample_latents(X[:1], 1000)[:, 0, :4]
    assert_allclose(draws.std(axis=0), q.stddev[0], rtol=0.25)
    strict = clone(vae).set_params(beta=10).fit(X)
    assert strict.latent_kl_.sum() < 0.3 * vae.latent_kl_.sum()


@pytest.mark.parametrize("latents", KINDS)
def test_a_traversal_keeps_the_offsets_below(latents, X, quick):
    vae = model(latents, quick).fit(X)
    Z, network = vae.transform(X[:3]), vae.net_.module_
    frames = vae.traverse(X[:1], 0, [Z[0, 0], 2.5])
    moved = network.rendered
    with torch.no_grad():
        offset = network.encode(torch.tensor(X[:1]))[1]
        below = offset.draw(network.wrap(network.prior(moved[:, :4])), None)
    assert_allclose(moved[0], [2.5, *Z[0, 1:4], *below[0]], rtol=1e-4)
    assert_allclose(frames[:, 0], vae.inverse_transform(Z[:1]), atol=1e-5)


def test_a_vae_trains_on_counts_and_an_autoencoder_on_rates(X, quick):
    seen = []

    class Watch(Callback):
        def on_batch_end(self, net, **kwargs):
            seen.append(bool((net.module_.rendered % 1 == 0).all()))

    for estimator in CNVAETransformer, CNAETransformer:
        model("poisson", quick, estimator, callbacks=[Watch()]).fit(X)
    assert seen == [True] * 6 + [False] * 6


def test_transform_passes_rates_down_and_the_posterior_gives_counts(spiking, X):
    Z, network = spiking.transform(X), spiking.net_.module_
    with torch.no_grad():
        offset = network.encode(torch.tensor(X))[1]
        prior = network.wrap(network.prior(torch.tensor(Z[:, :4])))
    assert_allclose(Z[:, 4:], (prior.log_rate + offset.log_rate).exp(), rtol=1e-5)
    counts = spiking.sample_latents(X, 3, random_state=0)
    assert counts.shape == (3, 96, 8)
    assert_array_equal(counts, counts.round().clip(0))
    assert_array_equal(counts, spiking.sample_latents(X, 3, random_state=0))
    assert not np.array_equal(counts, spiking.sample_latents(X, 3, random_state=1))


def test_the_prior_has_rate_one_and_temperature_narrows_it(spiking):
    def top(temperature):
        spiking.sample(500, temperature)
        return spiking.net_.module_.rendered[:, :4].numpy()

    shares = np.bincount(top(1).astype(int).ravel())[:4] / 2000
    assert_allclose(shares, stats.poisson.pmf(range(4), 1), atol=0.03)
    assert_array_equal(top(0), 1)
    assert 0 < top(0.5).std() < 0.7 * top(1).std()


def test_a_spiking_fit_resumes_and_reopens(spiking, X, tmp_path):
    class Interrupt(Callback):
        def on_batch_end(self, net, **kwargs):
            if net.clock_.step == 14:
                raise KeyboardInterrupt

    vae = clone(spiking).set_params(checkpoint_dir=tmp_path, callbacks=[Interrupt()])
    with pytest.raises(KeyboardInterrupt):
        vae.fit(X)
    vae.set_params(callbacks=None).fit(X).save(tmp_path / "model")
    loaded = CNVAETransformer.load(tmp_path / "model", TwoLevels)
    assert_array_equal(loaded.sample_latents(X, 2), spiking.sample_latents(X, 2))


def test_a_network_that_does_not_name_its_distribution_is_refused(X, quick):
    """It would train on counts, and then sample from a normal prior."""

    class Forgetful(TwoLevels):
        def __init__(self, size):
            super().__init__(size)
            del self.distribution

        def wrap(self, x):
            return Poisson(x)

    with pytest.raises(TypeError, match="`distribution` to Poisson"):
        CNVAETransformer(**quick, architecture=Forgetful).fit(X)
