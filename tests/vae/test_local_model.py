"""The shipped local model, beside the same network untrained."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import Ridge

from rofl_sk import CNVAETransformer
from rofl_sk.datasets import simulate_mt_neurons
from rofl_sk.flow import motion_tuning


@pytest.fixture(scope="module")
def local():
    return CNVAETransformer.from_pretrained("local")


@pytest.fixture(scope="module")
def flow():
    noise = np.random.default_rng(5).standard_normal((1500, 2, 17, 17))
    flow = gaussian_filter(noise, 2.5, axes=(2, 3)).reshape(1500, -1)
    return np.radians(10 * flow / flow.std())


def test_it_is_as_small_as_its_card_says(local):
    assert len(files("rofl_sk.vae").joinpath("local.safetensors").read_bytes()) < 2e6
    assert np.bincount(local.latent_groups_).tolist() == [32, 40 * 7 * 7]


def test_the_network_keeps_the_arithmetic_that_saved_files_rely_on(local):
    saved = np.load(Path(__file__).with_name("format_2") / "local_expected.npz")
    assert_allclose(local.transform(saved["X"]), saved["Z"], rtol=0.01, atol=1e-4)
    assert_allclose(local.inverse_transform(saved["Z"]), saved["flow"], atol=1e-3)


def test_training_is_what_predicts_simulated_cells(local, flow):
    cells = simulate_mt_neurons(np.degrees(flow), 12, bin_width=0.25, random_state=0)
    assert not cells.neurons["lag"].any()
    untrained = CNVAETransformer(architecture="local", max_epochs=0, random_state=0)

    def mean_r(model):
        Z = model.transform(flow)
        ridge = Ridge(3 * Z.var(axis=0).sum()).fit(Z[:1200], cells.responses[:1200])
        pairs = zip(ridge.predict(Z[1200:]).T, cells.rates[1200:].T, strict=True)
        return np.mean([np.corrcoef(*pair)[0, 1] for pair in pairs])

    assert mean_r(local) > max(0.94, mean_r(untrained.fit(flow)) + 0.02)


def test_most_units_peak_at_a_middle_speed(local):
    responses = motion_tuning(local, speeds=[1, 2, 4, 8, 16, 32, 64, 96]).responses
    assert np.mean(responses.max(axis=0).argmax(axis=0) % 7 > 0) > 0.7


def test_it_warns_of_other_units_and_not_of_radians(local, flow, recwarn):
    local.transform(flow[:100])
    local.transform(flow[:100] / 10)
    assert not recwarn
    with pytest.warns(UserWarning, match="rad/s"):
        local.transform(np.degrees(flow[:100]))
    with pytest.warns(UserWarning, match="rad/s"):
        local.transform_frames(np.degrees(flow[:4]).reshape(1, 2, 34, 34))
    with pytest.warns(UserWarning, match="frame rate"):
        local.transform(flow[:100] / 60)
