"""The shipped natural model, beside plain controls."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from rofl_sk import CNVAETransformer
from rofl_sk.benchmark import score_on_causes
from rofl_sk.datasets import read_flo
from rofl_sk.flow import DenseFlowTransformer, NaturalFlowGenerator, UniformMotion


@pytest.fixture(scope="module")
def natural():
    return CNVAETransformer.from_pretrained("natural")


def error(model, X):
    missed = model.inverse_transform(model.transform(X)) - X
    return np.linalg.norm(missed.reshape(len(X), 2, -1), axis=1).mean()


def test_it_is_as_small_as_its_card_says(natural):
    assert len(files("rofl_sk.vae").joinpath("natural.safetensors").read_bytes()) < 1e7
    assert natural.latent_kl_.shape == (420,)
    assert np.sum(natural.latent_kl_ > 0.1) == 110


def test_the_general_network_keeps_the_arithmetic_that_saved_files_rely_on(natural):
    saved = np.load(Path(__file__).with_name("format_2") / "natural_expected.npz")
    assert_allclose(natural.transform(saved["X"]), saved["Z"], rtol=0.01, atol=0.02)
    assert_allclose(natural.inverse_transform(saved["Z"]), saved["flow"], atol=1e-3)


def test_it_reads_causes_that_the_controls_cannot(natural):
    table = score_on_causes({"natural": natural}, "transl-1", n_samples=3000, verbose=0)
    scores = table.set_index("model")["informativeness"]
    assert scores["natural"] > scores.drop("natural").max() + 0.3


@pytest.mark.parametrize("factor", [0.05, 1, 10])
def test_it_beats_pca_on_new_scenes_at_any_speed(natural, factor):
    X, _ = NaturalFlowGenerator(fov=10, random_state=12).sample(2300)
    X = X[X.any(axis=1)]
    X *= factor * 3 / np.linalg.norm(X, axis=1, keepdims=True)
    assert error(natural, X[:300]) < error(PCA(110).fit(X[300:]), X[:300])


def test_it_reconstructs_a_real_file(natural, data_dir):
    frame = read_flo(data_dir / "flow_files" / "sintel_frame_0001.flo")
    X = DenseFlowTransformer(downsample=4).fit_transform(frame)
    assert error(natural, X) < 0.05 * np.abs(X).mean()


def test_it_warns_of_degrees_and_not_of_radians(natural, recwarn):
    conditions = [[direction, 32] for direction in range(0, 360, 10)]
    natural.transform(UniformMotion(scale=np.pi / 180).fit_transform(conditions))
    assert not recwarn
    with pytest.warns(UserWarning, match="rad/s"):
        natural.transform(UniformMotion(scale=1).fit_transform(conditions))
