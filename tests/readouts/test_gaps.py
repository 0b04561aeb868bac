"""Neurons that miss bins of their own, and the search that fills those in."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter1d
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit

from rofl_sk import BrainAlignmentScorer
from rofl_sk.readouts import lagged_ridge

N_BINS, LAGS = 2000, np.array([0, 3, 1, 4, 2, 2])
KINDS = [
    {"temporal": temporal, "likelihood": likelihood}
    for temporal in ("lag", "kernel")
    for likelihood in ("gaussian", "poisson")
]

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def recording(share=0.05, run=1, n_latents=30, smoothness=3):
    """Latents, and responses with and without gaps. Each neuron is noisier."""
    rng = np.random.default_rng(0)
    Z = gaussian_filter1d(rng.normal(size=(2 * N_BINS, n_latents)), smoothness, axis=0)
    Z /= np.arange(1, n_latents + 1)
    drive = Z @ rng.normal(size=(n_latents, len(LAGS)))
    Y = np.transpose(
        [np.roll(d / d.std(), k) for d, k in zip(drive.T, LAGS, strict=True)]
    )
    Y += rng.normal(size=Y.shape) * [0.03, 0.1, 0.3, 0.6, 1, 2]
    gaps = (rng.random((N_BINS // run, len(LAGS))) < share).repeat(run, axis=0)
    return Z + 1, Y, np.where(gaps, np.nan, Y[:N_BINS])


@pytest.fixture
def exact(monkeypatch):
    """Fit with a search that fills no gaps."""

    def fit(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr("rofl_sk.readouts._ridge_search.MIN_BINS", np.inf)
            return BrainAlignmentScorer(lags=range(5), **options).fit(*arguments)

    return fit


@pytest.mark.parametrize("trial_length", [N_BINS, 25])
@pytest.mark.parametrize("run", [1, 20])
def test_weights_are_the_ridge_on_each_neurons_own_bins(run, trial_length):
    Z, _, Y = recording(run=run)
    groups = np.arange(N_BINS) // trial_length
    fitted = lagged_ridge(
        Z[:N_BINS], Y, range(5), groups=groups if groups.any() else None
    )
    assert_array_equal(fitted.lag, LAGS)
    for j, lag in enumerate(LAGS):
        bins = np.flatnonzero(
            ~np.isnan(Y[:, j]) & (np.arange(N_BINS) % trial_length >= lag)
        )
        ridge = Ridge(fitted.alpha[j]).fit(Z[bins - lag], Y[bins, j])
        assert_allclose(fitted.coef[j], ridge.coef_, rtol=1e-8)
        assert_allclose(fitted.intercept[j], ridge.intercept_, rtol=1e-8)


@pytest.mark.parametrize("cv", [5, KFold(3), TimeSeriesSplit(2, test_size=300)])
@pytest.mark.parametrize(("share", "run"), [(0.05, 1), (0.05, 20), (0.2, 1), (0.2, 20)])
def test_filling_the_gaps_chooses_as_well_as_the_exact_search(share, run, cv, exact):
    Z, complete, Y = recording(share, run)
    ours = BrainAlignmentScorer(lags=range(5), cv=cv).fit(Z[:N_BINS], Y)
    r, expected = (
        scorer.evaluate(Z[N_BINS:], complete[N_BINS:]).r
        for scorer in (ours, exact(Z[:N_BINS], Y, cv=cv))
    )
    assert np.mean(r - expected) > -0.002
    assert_allclose(r[:2], expected[:2], atol=3e-4)  # these need the second search


def test_neurons_with_small_gaps_share_their_decompositions(monkeypatch):
    Z, _, Y = recording()
    calls, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda a: calls.append(1) or eigh(a))
    lagged_ridge(Z[:N_BINS], Y, range(5))
    assert len(calls) == 2 * 5  # two searches of five folds


@pytest.mark.parametrize(("n_bins", "share"), [(600, 0.05), (N_BINS, 0.4)])
def test_short_recordings_and_large_gaps_get_the_exact_search(n_bins, share):
    Z, _, Y = recording(share)
    Z, y = Z[:n_bins], Y[:n_bins, 0]
    alphas, folds = np.logspace(-6, -1, 31), list(KFold(8).split(Z))
    own = [[bins[~np.isnan(y[bins])] for bins in fold] for fold in folds]

    def total(ridge, Z, y):
        return -np.sum((ridge.predict(Z) - y) ** 2)

    peer = GridSearchCV(Ridge(), {"alpha": alphas}, scoring=total, cv=own, refit=False)
    best = peer.fit(Z, np.nan_to_num(y)).best_params_["alpha"]
    assert alphas[0] < best < alphas[-1]
    assert lagged_ridge(Z, y, alphas=alphas, cv=folds).alpha == best


@pytest.mark.parametrize(("width", "other_scale"), [(1, 1), (20, 1), (20, 1e4)])
def test_an_artefact_in_a_gap_does_not_mislead_the_search(width, other_scale, exact):
    Z, _, Y = recording()
    Z = np.column_stack([Z[:N_BINS], other_scale * Z[N_BINS:, 0]])
    Z[500 : 500 + width, :-1] *= 300
    for j, lag in enumerate(LAGS):
        Y[500 + lag : 500 + lag + width, j] = np.nan
    ours, expected = lagged_ridge(Z, Y, range(5)), exact(Z, Y)
    assert_array_equal(ours.lag, expected.lag_)
    assert_allclose(ours.coef, expected.coef_)


def test_a_gap_in_which_the_latents_are_related_otherwise_does_not_either(exact):
    Z, _, Y = recording(n_latents=2)
    Z, shared = Z[:N_BINS] - 1, 100 * (Z[N_BINS:, :1] - 1)
    Z += np.where(
        np.arange(N_BINS)[:, None] < 200, np.hstack([shared, shared[::-1]]), shared
    )
    Y[:210] = np.nan
    assert_allclose(lagged_ridge(Z, Y, range(5)).coef, exact(Z, Y).coef_)


def test_a_neuron_does_not_depend_on_the_others():
    Z, complete, Y = recording(run=20)
    Y[:, 1], Y[800:, 2] = complete[:N_BINS, 1], np.nan
    together = lagged_ridge(Z[:N_BINS], Y, range(5), n_jobs=2)
    for j, y in enumerate(Y.T):
        alone = lagged_ridge(Z[:N_BINS], y, range(5))
        assert (alone.lag, alone.alpha) == (together.lag[j], together.alpha[j])
        assert_allclose(alone.coef[0], together.coef[j], rtol=1e-8)


def test_a_latent_that_is_active_only_in_a_gap_gets_no_weight():
    Z, _, Y = recording(n_latents=4)
    y = Y[:, 0]
    Z = np.column_stack([Z[:N_BINS], np.isnan(y)])
    assert abs(lagged_ridge(Z, y, alphas=0).coef[0, -1]) < 1e-8


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("as_indices", [False, True])
def test_given_folds_serve_neurons_that_were_recorded_in_turn(kind, as_indices):
    Z, Y, _ = recording(n_latents=3, smoothness=0.1)
    Y = np.exp(Y[:, :4] / 2)
    own = np.digitize(np.arange(len(Z)), [1200, 2400, 3200])[:, None] == np.arange(4)
    cv = list(KFold(5).split(Z)) if as_indices else KFold(5)
    fitted = lagged_ridge(Z, np.where(own, Y, np.nan), range(5), cv=cv, **kind)
    assert_array_equal(fitted.rank > 0, [True, True, False, False])  # one fold each
    assert_array_equal(fitted.lag[:2], LAGS[:2])


def test_a_fold_that_only_some_lags_can_use_is_enough():
    Z, Y, _ = recording(n_latents=3, smoothness=0.1)
    y = np.where(np.arange(len(Z)) < 1003, Y[:, 0], np.nan)
    cv = [(np.arange(1000), np.arange(1000, len(Z)))]
    assert lagged_ridge(Z, y, range(5), cv=cv).rank == 1


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_batches_of_neurons_change_nothing(kind, monkeypatch):
    Z, _, Y = recording(n_latents=4)
    Z, Y, groups = Z[:N_BINS], np.exp(Y / 4), np.arange(N_BINS) // 100

    def results():
        scorer = BrainAlignmentScorer(lags=range(-1, 5), **kind).fit(Z, Y, groups)
        result = scorer.evaluate(Z, Y, groups)
        return scorer.predict(Z, groups), result.to_frame(), result.importances

    expected = results()
    monkeypatch.setattr("rofl_sk._moments.COLUMN_BATCH_VALUES", 2 * N_BINS)
    for values, whole in zip(results(), expected, strict=True):
        assert_allclose(values, whole, atol=1e-10)
