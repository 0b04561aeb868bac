"""The local network, against torch's own convolutions and distributions."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from torch.distributions import Normal, Poisson, kl_divergence
from torch.nn import functional as F

from rofl_sk import CNVAETransformer
from rofl_sk.flow import NaturalFlowGenerator
from rofl_sk.vae import AETransformer, CNAETransformer, VAETransformer
from rofl_sk.vae.training import _runner

pytestmark = pytest.mark.filterwarnings("ignore:No latent is active")

SIZE, CHANNELS, N_UPPER, N_PLACES = 9, 12, 6, 9


def make(estimator=CNVAETransformer, max_epochs=2, **params):
    small = {"channels": CHANNELS, "width": 24, "decoder": 24}
    if estimator in (CNVAETransformer, CNAETransformer):
        small["n_upper"] = N_UPPER
    return estimator(
        architecture="local",
        architecture_params=small | params,
        max_epochs=max_epochs,
        batch_size=64,
        device="cpu",
        random_state=0,
    )


@pytest.fixture(scope="module")
def X():
    return NaturalFlowGenerator(SIZE, 10, random_state=0).sample(1024)[0]


@pytest.fixture(scope="module")
def model(X):
    return make(max_epochs=24).set_params(beta=0.03).fit(X[:896])


def compressed(flow):
    speed = np.linalg.norm(flow, axis=1, keepdims=True)
    return flow / np.maximum(speed, 1e-30) * np.log1p(np.degrees(speed) / 3) / 2


@pytest.mark.parametrize("shape", [(1, 1), (3, 8), (5, 5), (6, 7), (20, 33)])
def test_frames_are_encoded_as_by_torchs_convolutions(model, shape):
    frames = np.random.default_rng(0).normal(0, 0.2, (3, 2, *shape)).astype(np.float32)
    network = model.net_.module_
    below, right = (max(5 - side, 1 - side % 2) for side in shape)
    x = F.pad(torch.tensor(compressed(frames)), (0, right, 0, below), "replicate")
    first, *others = *network.encoder, network.head
    x = F.conv2d(x, first.weight.view(-1, 2, 5, 5), first.bias, stride=2)
    for layer in others:
        x = F.conv2d(x.relu(), layer.weight[..., None, None], layer.bias)
    expected = 5 * x.softmax(dim=1).detach()
    assert_allclose(model.transform_frames(frames), expected, rtol=1e-3, atol=1e-5)


def test_a_large_frame_is_the_same_in_strips(model, monkeypatch):
    frames = np.random.default_rng(0).normal(0, 0.2, (2, 2, 30, 12))
    whole = model.transform_frames(frames)
    monkeypatch.setattr(_runner, "CACHED_WINDOWS", 15)
    assert_allclose(model.transform_frames(frames), whole, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("distribution", ["poisson", "gaussian"])
@pytest.mark.parametrize("estimator", [CNVAETransformer, VAETransformer])
def test_transform_is_the_descent_through_the_means(X, estimator, distribution):
    vae = make(estimator, distribution=distribution).fit(X[:256])
    fields, Z = X[:20].reshape(20, 2, SIZE, SIZE), vae.transform(X[:20])
    with torch.no_grad():
        trace, _ = vae.net_.module_.infer(torch.tensor(fields))
    assert_allclose(Z, torch.cat(trace.latents, dim=1), rtol=1e-3, atol=1e-5)
    maps = vae.transform_frames(fields).reshape(20, -1)
    assert_array_equal(Z[:, -CHANNELS * N_PLACES :], maps)
    assert (Z.min() > 0) == (distribution == "poisson")


@pytest.mark.parametrize("distribution", ["poisson", "gaussian"])
def test_the_loss_is_the_compressed_error_and_the_kl(X, distribution):
    network = make(distribution=distribution).fit(X[:256]).net_.module_
    flow = torch.tensor(X[:20]).view(20, 2, SIZE, SIZE)
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(20, sum(network.group_sizes), generator=generator)
    with torch.no_grad():
        terms, (trace, state) = network(flow, noise), network.infer(flow, noise)
        missed = compressed(network.render(state).numpy()) - compressed(flow.numpy())
        pairs = zip(network.encode(flow).posteriors, trace.priors, strict=True)

    def of(group):
        if distribution == "poisson":
            return Poisson(group.log_rate.exp())
        return Normal(group.mean, group.log_sigma.exp())

    kl = torch.cat([kl_divergence(of(q), of(p)).mean(dim=0) for q, p in pairs])
    assert_allclose(terms.kl, kl.detach(), rtol=1e-3, atol=1e-4)
    error = np.linalg.norm(missed, axis=1).sum(axis=(1, 2)).mean()
    assert terms.distortion.item() == pytest.approx(error, rel=1e-4)
    assert terms.penalty == 0


def test_the_decoder_is_a_transposed_convolution(model, X):
    network, Z = model.net_.module_, model.transform(X[:5])
    x = torch.tensor(Z[:, N_UPPER:]).view(5, CHANNELS, 3, 3)
    x = x / (x.mean(dim=1, keepdim=True) + 0.1)
    for i, layer in enumerate(network.decoder):
        x = F.conv2d(x.relu() if i else x, layer.weight[..., None, None], layer.bias)
    total, count = (F.fold(v.flatten(2), SIZE, 5, stride=2) for v in (x, x * 0 + 1))
    found = compressed(model.inverse_transform(Z).reshape(5, 2, SIZE, SIZE))
    assert_allclose(found, (total / count).detach(), atol=1e-4)


def test_the_error_teaches_it_to_reconstruct(model, X):
    def error(vae):
        pair = np.array([X[896:], vae.inverse_transform(vae.transform(X[896:]))])
        given, drawn = map(compressed, pair.reshape(2, -1, 2, SIZE**2))
        return np.linalg.norm(given - drawn, axis=1).mean()

    assert error(model) < 0.7 * error(clone(model).set_params(max_epochs=0).fit(X))


def test_the_kl_teaches_the_upper_group_to_predict_the_lower(model, X):
    with torch.no_grad():
        trace, _ = model.net_.module_.infer(torch.tensor(X[896:]).view(-1, 2, 9, 9))
    rates, predicted = trace.latents[1], trace.priors[1].log_rate.exp()
    assert (rates - predicted).square().mean() < 0.5 * rates.var(dim=0).mean()


def test_spikes_have_the_rates_as_their_mean_and_variance(model, X):
    counts, rates = model.sample_latents(X[:3], 2_000, 0), model.transform(X[:3])
    assert_array_equal(counts, np.round(counts))
    assert np.all(abs(counts.mean(axis=0) - rates) < 5 * np.sqrt(rates / 2_000) + 2e-3)
    assert counts.var(axis=0).sum() == pytest.approx(rates.sum(), rel=0.03)


@pytest.mark.parametrize("size", [1, 4, 6, 9])
@pytest.mark.parametrize("estimator", [CNVAETransformer, AETransformer])
def test_any_size_trains_and_is_saved(size, estimator, tmp_path):
    X, _ = NaturalFlowGenerator(max(size, 3), random_state=0).sample(64)
    X = X[:, : 2 * size**2]
    vae = make(estimator).fit(X)
    vae.save(tmp_path / "model")
    Z = estimator.load(tmp_path / "model").transform(X)
    assert_array_equal(Z, vae.transform(X))
    assert np.isfinite(vae.inverse_transform(Z)).all()


@pytest.mark.filterwarnings("ignore:X is")
@pytest.mark.parametrize("speed", [0, 1e-30, 1e11])
def test_extreme_flow_gives_finite_results(model, speed):
    Z = model.transform(np.full((2, 2 * SIZE**2), speed))
    assert np.isfinite(Z).all()
    assert np.isfinite(model.inverse_transform(Z)).all()


def test_negative_rates_are_refused(model, X):
    with pytest.raises(ValueError, match="negative"):
        model.inverse_transform(-model.transform(X[:2]))
    with pytest.raises(ValueError, match="negative"):
        model.traverse(X[:2], 10, [-1, 0, 1])


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.zeros((3, 20, 30, 2)), "moveaxis"),
        (np.zeros((2, 20, 30)), r"frame\[None\]"),
        (np.zeros((3, 162)), "height, width"),
        (np.zeros((3, 2, 0, 4)), "height, width"),
        (np.full((3, 2, 6, 6), np.nan), "NaN"),
    ],
)
def test_bad_frames_are_named(model, frames, message):
    with pytest.raises(ValueError, match=message):
        model.transform_frames(frames)


def test_other_networks_say_that_they_have_no_maps():
    with pytest.raises(ValueError, match='"local"'):
        CNVAETransformer.from_pretrained().transform_frames(np.zeros((1, 2, 17, 17)))
