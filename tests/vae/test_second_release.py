"""What commit fb3fcb9 saved, beside what it computed from those files.

The files in `format_2` stay as they are: every later release must open them.
"""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from rofl_sk import vae

FOLDER = Path(__file__).with_name("format_2")
SHIPPED = ["fixate-1", "natural"]
FILES = ["CNVAE-paper", "VAE-fast", "CNAE-paper"]
PICKLES = ["CNVAE-paper", "CNAE-paper", "CNVAE-general"]

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


def outputs(model, X):
    Z = model.transform(X)
    results = {
        "transform": Z,
        "inverse_transform": model.inverse_transform(Z),
        "traverse": model.traverse(X[:2], 1, [-1, 0.5]),
        "endpoint_error": model.endpoint_error(X),
        "score": model.score(X),
    }
    if hasattr(model, "beta"):
        results["sample"] = model.sample(2, temperature=0.7, random_state=1)
    return results


def check(model, name):
    expected = np.load(FOLDER / "outputs.npz")
    X = expected[f"X{model.n_features_in_}"]
    for method, result in outputs(model, X).items():
        wanted = expected[f"{name} {method}"]
        assert_allclose(result, wanted, atol=1e-3 * abs(wanted).max(), err_msg=method)
    return X, expected


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_models_compute_what_they_did(name):
    check(vae.CNVAETransformer.from_pretrained(name), name)


@pytest.mark.parametrize("name", FILES)
def test_files_compute_what_they_did(name):
    estimator = getattr(vae, f"{name.partition('-')[0]}Transformer")
    check(estimator.load(FOLDER / f"{name}.safetensors"), name)


@pytest.mark.parametrize("name", PICKLES)
def test_pickles_compute_what_they_did_and_train_on(name):
    """They lack `history_`, which only the same version of pandas is sure to open."""
    model = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    X, expected = check(model, name)
    assert clone(model).get_params() == model.get_params()
    if "paper" in name:  # SOAP's eigenvectors depend on the machine
        Z = model.partial_fit(X).transform(X)
        assert_allclose(Z, expected[f"{name} partial_fit"], atol=1e-3)
    before = len(model.net_.history)
    assert len(model.net_.partial_fit(X).history) == before + 1


def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path):
    expected = np.load(FOLDER / "outputs.npz")
    model = vae.CNVAETransformer.load(FOLDER / "CNVAE-paper.safetensors")
    model = vae.CNVAETransformer(**model.get_params() | {"checkpoint_dir": tmp_path})
    shutil.copytree(FOLDER / "interrupted", tmp_path, dirs_exist_ok=True)
    Z = model.fit_transform(expected["X50"])
    assert len(list(tmp_path.iterdir())) == 1
    assert_allclose(Z, expected["CNVAE-paper transform"], atol=1e-3)
