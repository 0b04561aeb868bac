import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from skimage import data
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_predict

from rofl_sk.benchmark import score_surrounds
from rofl_sk.datasets import sample_patches
from rofl_sk.gsm import V1Regressor, V1Transformer

KINDS = ["binary", "flexible", "shared", "none"]


@pytest.fixture(scope="module")
def images():
    return sample_patches([data.camera(), data.chelsea()], 1000, random_state=0)


def rates_of(images, kind, mean=20):
    response = V1Transformer.from_pretrained(kind).respond(images, [70])[:, 0]
    return 0.5 + mean * response / response.mean()


def score(images, counts, **settings):
    settings = {"pixels_per_degree": 9, "models": {"plain": "none"}} | settings
    return score_surrounds(images, counts, **settings)


def test_the_true_kind_wins(images):
    rates = np.transpose([rates_of(images, kind, 100) for kind in KINDS])
    counts = pd.DataFrame(np.random.default_rng(0).poisson(rates), columns=KINDS)
    table = score(images, counts, models=None)
    for name in ("r", "bits_per_spike"):
        winners = table.pivot(index="neuron", columns="model", values=name).idxmax(
            axis=1
        )
        assert winners[KINDS].tolist() == KINDS
    assert (table.query("model == neuron")["orientation"] == 70).all()


@pytest.mark.filterwarnings("error")
def test_scores_are_those_of_held_out_predictions(images):
    images = images[:100]
    repeats = np.random.default_rng(0).poisson(rates_of(images, "none", 1), (4, 100))
    mean = repeats.mean(axis=0)
    model = V1Regressor("none", pixels_per_degree=9)
    rates = cross_val_predict(model, images, mean, cv=KFold(3))
    gains = mean * np.log(rates / mean.mean()) - rates + mean.mean()
    row = score(images, repeats[..., None], cv=KFold(3)).iloc[0]
    assert_allclose(row["r"], np.corrcoef(rates, mean)[0, 1], atol=0.01)
    assert_allclose(row["bits_per_spike"], gains.sum() / mean.sum() / np.log(2))
    assert_allclose(row["normalized_r"], row["r"] / row["noise_ceiling"])


@pytest.mark.filterwarnings("error")
def test_drift_and_a_wrong_model_give_honest_scores(images):
    images = images[:300]
    response = rates_of(images, "none", 3)
    drifting = np.random.default_rng(0).poisson(np.linspace(5, 11, 300) + response)
    any_stripes = V1Transformer.from_pretrained("none").transform(images).sum(axis=1)
    table = score(images, np.c_[drifting, 1.0 * (any_stripes < np.median(any_stripes))])
    assert table["r"][0] == pytest.approx(
        np.corrcoef(response, drifting)[0, 1], abs=0.1
    )
    assert table["gain"][1] == 0
    assert table["r"][1] == 0


def test_noise_scores_0_and_has_no_ceiling(images):
    counts = np.random.default_rng(0).poisson(3, (4, 60, 300))
    with pytest.warns(UndefinedMetricWarning, match="no better than chance"):
        table = score(images[:60], counts)
    assert abs(table["r"].mean()) < 0.03
    assert table["noise_ceiling"].count() <= 8


def test_neurons_that_cannot_be_scored_are_named(images):
    counts = pd.DataFrame({"good": rates_of(images[:100], "none"), "silent": 0.0})
    counts["lost"] = np.nan
    counts.loc[::3, "good"] = np.nan
    with pytest.warns(UndefinedMetricWarning, match="silent, lost"):
        table = score(images[:100], counts)
    assert_allclose(table["r"], [1, np.nan, np.nan])


@pytest.mark.parametrize(
    "cv", [ShuffleSplit(random_state=0), [(np.arange(20), np.arange(20))]]
)
def test_folds_must_hold_out_each_image_once(images, cv):
    with pytest.raises(ValueError, match="each image once"):
        score(images[:20], np.arange(20), cv=cv)


@pytest.fixture(scope="module")
def misplaced():
    """A neuron with a surround, a third of a diameter right of the images' middle."""
    wide = sample_patches([data.camera(), data.chelsea()], 500, size=35, random_state=0)
    rates = rates_of(wide[:, :, 6:], "shared")
    return wide, np.random.default_rng(0).poisson(rates, (2, 500))[..., None]


TWO = {"shared": "shared", "none": "none"}


@pytest.mark.filterwarnings("error")
def test_a_misplaced_field_warns_unless_it_is_fitted(misplaced):
    with pytest.warns(UserWarning, match="changes which surround wins"):
        assert score(*misplaced, models=TWO)["r"].argmax() == 1
    assert score(*misplaced, models=TWO, origin=(1 / 3, 0))["r"].argmax() == 0
    table = score(*misplaced, models=TWO, cv=3, fit_receptive_field=True)
    best = table.loc[table["bits_per_spike"].argmax()]
    assert best["model"] == "shared"
    found = best[["x", "y", "diameter", "period", "normalized_r"]].astype(float)
    assert_allclose(found, [1 / 3, 0, 1, 3.5 / 9, 1], atol=0.03)


def test_the_field_is_fitted_without_the_test_images(misplaced):
    images, counts = misplaced[0][:150], misplaced[1][0, :150, 0]
    model = V1Regressor("none", pixels_per_degree=9, fit_receptive_field=True)
    rates = cross_val_predict(model, images, counts, cv=KFold(2))
    gains = counts * np.log(rates / counts.mean()) - rates + counts.mean()
    table = score(images, counts, cv=KFold(2), fit_receptive_field=True)
    assert_allclose(
        table["bits_per_spike"], gains.sum() / counts.sum() / np.log(2), 0.02
    )


def test_a_score_owes_nothing_to_other_neurons_or_models(misplaced):
    """Searches share work, which must not carry one's counts into another's."""
    images, counts = misplaced[0][:200], misplaced[1][:, :200, 0].T
    settings = {"cv": 2, "fit_receptive_field": True}
    together = score(images, counts, models=TWO, **settings).iloc[-1, 2:]
    alone = score(images, counts[:, 1], **settings).iloc[0, 2:]
    assert_allclose(together.astype(float), alone.astype(float), rtol=1e-9)


@pytest.mark.filterwarnings("error")
def test_noise_gives_no_field_a_score_or_a_warning(misplaced):
    images, counts = misplaced[0][:200], np.random.default_rng(0).poisson(3, (200, 6))
    assert abs(score(images, counts, cv=2, fit_receptive_field=True)["r"].mean()) < 0.08
    score(images, counts, models=TWO)


@pytest.mark.parametrize("fits_field", [False, True])
def test_silent_neurons_and_tight_colour_images(images, fits_field):
    counts = pd.DataFrame({"good": rates_of(images[:60], "none"), "silent": 0.0})
    counts["lost"], counts["once"] = np.nan, np.eye(60)[0]
    counts.loc[::3, "good"] = np.nan
    colour = np.round(255 * images[:60, ..., None] * np.ones(3)).astype(np.uint8)
    with pytest.warns(UndefinedMetricWarning, match="silent, lost"):
        table = score(colour, counts, models=TWO, cv=2, fit_receptive_field=fits_field)
    r = table.query("model == 'none'")["r"]
    assert_allclose(r[:3], [1, np.nan, np.nan], atol=0.1)
