import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.fft import dctn

from rofl_sk import vae
from rofl_sk.flow import NaturalFlowGenerator
from rofl_sk.vae.networks.general._detail import cosines
from rofl_sk.vae.networks.general._summary import figure_mask, learn_subspace

SMALL = {"width": 16, "depth": 1, "channels": 4}
KINDS = ["CNVAE", "VAE", "CNAE", "AE", "NVAE"]


def scenes(n, size=17):
    return NaturalFlowGenerator(size, random_state=0).sample(n)[0]


def general(kind="CNVAE", **settings):
    params = None if kind == "NVAE" else SMALL
    return getattr(vae, f"{kind}Transformer")(
        architecture="general", architecture_params=params, random_state=0, **settings
    )


def round_trip(model, X):
    return model.inverse_transform(model.transform(X))


@pytest.fixture(scope="module")
def model():
    return general(max_epochs=6, batch_size=64).fit(scenes(256))


@pytest.mark.parametrize("size", [17, 33])
@pytest.mark.parametrize("kind", KINDS)
def test_every_model_trains_and_reopens_at_both_sizes(kind, size, tmp_path):
    X = scenes(8, size)
    model = general(kind, max_epochs=1, batch_size=4).fit(X)
    untrained = general(kind, max_epochs=0).fit(X)
    assert np.isfinite(model.score(X))
    assert not np.array_equal(round_trip(model, X), round_trip(untrained, X))
    model.save(tmp_path / "model")
    assert_array_equal(
        round_trip(type(model).load(tmp_path / "model"), X), round_trip(model, X)
    )


@pytest.mark.parametrize("size", [3, 4])
def test_fields_may_have_fewer_pixels_than_the_network_has_cosines(size):
    X = scenes(32, size)
    model = general(max_epochs=1).fit(X)
    assert model.endpoint_error(X) < 0.01 * np.abs(X).mean()


def test_training_lowers_the_error(model):
    X = scenes(512)[256:]
    untrained = general(max_epochs=0).fit(scenes(256))
    assert model.endpoint_error(X) < untrained.endpoint_error(X)
    assert model.nelbo(X) < untrained.nelbo(X)


def test_the_units_of_the_training_data_do_not_matter():
    X = scenes(32, 9)
    plain, scaled = (
        general(max_epochs=2, batch_size=16).fit_transform(unit * X) for unit in (1, 64)
    )
    assert_allclose(scaled, plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("factor", [0.05, 10])
def test_a_faster_field_has_a_faster_reconstruction(model, factor):
    X = scenes(64)
    X = X / np.linalg.norm(X, axis=1, keepdims=True)
    expected = factor * round_trip(model, X)
    assert_allclose(round_trip(model, factor * X), expected, atol=factor * 0.01)


def test_still_and_uniform_fields_come_back(model):
    X = np.zeros((2, 2, 289), np.float32)
    X[1] = [[0.3], [-0.1]]
    X = X.reshape(2, -1)
    assert_allclose(round_trip(model, X), X, atol=2e-3)
    assert np.isfinite(general(max_epochs=1).fit(0 * X).transform(X[:1])).all()


def test_no_news_passes_through_the_hidden_groups(model):
    """They follow from the active latents, so the decoder can work them out alone."""
    Z = torch.tensor(model.transform(scenes(32)))
    hidden = torch.tensor(model.latent_kl_ == 0)
    assert (len(hidden), hidden.sum()) == (420, 310)
    network, zeros = model.net_.module_, torch.zeros_like(Z)
    with torch.no_grad():
        full, alone = (
            network.decode(zeros, z) for z in (Z, Z.masked_fill(hidden, torch.nan))
        )
    assert_allclose(alone, full, atol=1e-3 * full.abs().max().item())


def test_the_cosines_are_scipys_lowest():
    image = np.random.default_rng(0).standard_normal((9, 9))
    spectrum = dctn(image, norm="ortho")
    expected = spectrum[[0, 0, 1, 1, 0, 2], [0, 1, 0, 1, 2, 0]]
    assert_allclose(cosines(9, 6).numpy() @ image.ravel(), expected, atol=1e-5)


def test_the_figure_stands_out_of_noise_and_noise_alone_has_none():
    noise = 0.05 * torch.randn(20, 2, 289, generator=torch.Generator().manual_seed(0))
    assert figure_mask(noise).mean() < 0.15
    noise[:, 0, :30] += 1
    mask = figure_mask(noise)
    assert mask[:, :30].min() > 0.95
    assert mask[:, 30:].mean() < 0.05


def test_the_subspace_is_found_despite_figures():
    generator = torch.Generator().manual_seed(0)
    smooth = (9 * cosines(9, 10)[:, None, None] * torch.eye(2)[:, :, None]).flatten(
        0, 1
    )
    truth = torch.randn(4, 20, generator=generator) @ smooth.flatten(1) / 20**0.5
    flow = (torch.randn(400, 4, generator=generator) @ truth).view(400, 2, 81)
    for i, field in enumerate(flow):
        field[:, i % 75 : i % 75 + 6] += 3 * torch.randn(2, 1, generator=generator)
    basis = learn_subspace(flow, smooth).flatten(1) / 9
    assert_allclose(truth @ basis.T @ basis, truth, atol=0.02)


@pytest.mark.parametrize("params", [{"width": 0}, {"depth": 1.5}, {"channels": 10**6}])
def test_bad_settings_are_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        general().set_params(architecture_params=params).fit(scenes(8))
