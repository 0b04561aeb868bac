import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import mutual_info_score

from rofl_sk.metrics import mutual_information, mutual_information_gap


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    G = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["a", "b"])
    Z = G.to_numpy()[:, [0, 0, 1]] + rng.normal(size=(3000, 3)) * [0.3, 1, 0.5]
    return Z, G


def test_neighbors_recover_the_information_of_gaussians(data):
    expected = np.zeros((3, 2))
    expected[[0, 1, 2], [0, 0, 1]] = 0.5 * np.log1p(np.array([0.3, 1, 0.5]) ** -2)
    information = mutual_information(*data)
    assert information.columns.tolist() == ["a", "b"]
    assert_allclose(information, expected, atol=0.05)


def test_bins_and_the_gap_match_scikit_learn(data):
    Z, G = ([pd.cut(c, 20, labels=False) for c in np.asarray(A).T] for A in data)
    expected = np.array([[mutual_info_score(z, g) for g in G] for z in Z])
    assert_allclose(mutual_information(*data, method="bins"), expected)
    _, second, first = np.sort(expected, axis=0)
    entropies = [mutual_info_score(g, g) for g in G]
    assert_allclose(mutual_information_gap(*data), (first - second) / entropies)


def test_undefined_gaps_say_why(data):
    Z, G = data
    with pytest.warns(UndefinedMetricWarning, match="constant factors: b"):
        assert mutual_information_gap(Z, G.assign(b=1)).isna().tolist() == [False, True]
    with pytest.raises(ValueError, match="needs two latents"):
        mutual_information_gap(Z[:, :1], G)


@pytest.mark.parametrize("method", ["bins", "neighbors"])
def test_units_and_narrow_integers_change_nothing(data, method, capsys):
    Z, G = (A[:300] for A in data)
    expected = mutual_information(Z, G, method=method)
    assert capsys.readouterr().err == ""
    options = {"method": method, "n_bins": np.uint8(20), "verbose": 2}
    assert_allclose(
        mutual_information(Z * 1e-6, G * 1e6, **options), expected, atol=2e-3
    )
    assert "Mutual information: 100%" in capsys.readouterr().err
    with pytest.raises(ValueError, match="X has masked"):
        mutual_information(np.ma.masked_greater(Z, 2), G, method=method)
