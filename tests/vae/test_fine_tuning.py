from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from rofl_sk import CNVAETransformer
from rofl_sk.vae import Recipe
from rofl_sk.vae.networks import FAMILIES


def test_it_goes_on_from_the_weights_and_keeps_the_settings(X, fitted):
    vae = deepcopy(fitted)
    assert vae.fine_tune(X, max_time=None, max_epochs=1, lr=1e-9) is vae
    np.testing.assert_allclose(vae.transform(X), fitted.transform(X), atol=1e-4)
    vae.fine_tune(X, max_time=None, max_epochs=5, batch_size=48)
    assert vae.endpoint_error(X) < fitted.endpoint_error(X)
    assert vae.get_params() == fitted.get_params()


def test_it_follows_the_familys_recipe_for_tuning(X, quick):
    tuning = Recipe(beta=0.125, lr=1e-4, batch_size=24, steps=8, annealing=0)
    family = replace(FAMILIES["fast"], name="mine", tuning=tuning)
    vae = CNVAETransformer(architecture=family, lr=0.02, **quick).fit(X)
    history = vae.fine_tune(X, max_time=None).history_
    assert history["steps"].tolist() == [4, 4]
    assert history["beta"].tolist() == [0.125, 0.125]
    assert history["lr"].max() <= 1e-4


def test_a_failure_leaves_the_old_model(X, fitted):
    vae = deepcopy(fitted)
    with pytest.raises(FloatingPointError, match="diverged"):
        vae.fine_tune(X, max_epochs=3, lr=1e6)
    with pytest.raises(ValueError, match="fields of size 7"):
        vae.fine_tune(X[:, :50])
    with pytest.raises(ValueError, match="max_time"):
        vae.fine_tune(X, max_time=0)
    assert_array_equal(vae.transform(X), fitted.transform(X))
    assert vae.history_.equals(fitted.history_)
    with pytest.raises(NotFittedError):
        CNVAETransformer().fine_tune(X)


def test_it_shares_no_checkpoint_with_a_fit(X, fitted, tmp_path):
    vae = deepcopy(fitted).set_params(checkpoint_dir=tmp_path)
    for _ in range(2):  # the second starts from other weights
        vae.fine_tune(X, max_time=None, max_epochs=1)
    assert len(list(tmp_path.iterdir())) == 2
