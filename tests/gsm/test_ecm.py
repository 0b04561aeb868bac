import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from rofl_sk.gsm import GSMMixture
from rofl_sk.gsm._batches import Batches
from rofl_sk.gsm._density import energy, invert, log_density_and_weight
from rofl_sk.gsm._distribution import Parameters, draw, infer_rows
from rofl_sk.gsm._layout import make_layout, turn_matrix
from rofl_sk.gsm._m_step import Group, objective_and_gradient

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

LAYOUT = make_layout(14, n_center=2)


@pytest.fixture(scope="module")
def truth():
    rng = np.random.default_rng(0)
    roots = [rng.normal(size=(len(c), len(c) + 2)) for c in LAYOUT.columns]
    covariances = [root @ root.T for root in roots]
    return Parameters(np.array([0.3, 0.1, 0.25, 0.15, 0.2]), covariances, np.zeros(14))


def simulate(truth, n_samples):
    return draw(n_samples, LAYOUT, truth, np.random.RandomState(0))[0]


def covariances(gsm):
    return [gsm.center_covariance_, *gsm.surround_covariances_, *gsm.joint_covariances_]


@pytest.mark.parametrize("index", [6, 2, 0], ids=["S8", "S9", "S10"])
def test_gradients_match_finite_differences_of_the_likelihood(truth, index):
    # At the parameters of the E-step, the gradient of S3 is that of the likelihood.
    X = simulate(truth, 50)
    posterior = infer_rows(X, LAYOUT, truth).posterior
    responsibility = {6: posterior[:, 1], 2: 1 - posterior[:, 1], 0: posterior[:, 4]}
    columns, covariance = LAYOUT.columns[index], truth.covariances[index]
    group = Group(Batches(X), columns, truth.noise[columns], responsibility[index])
    _, gradient = objective_and_gradient(group, covariance)

    def likelihood(change):
        changed = list(truth.covariances)
        changed[index] = np.linalg.inv(np.linalg.inv(covariance) + change)
        return infer_rows(
            X, LAYOUT, truth._replace(covariances=changed)
        ).log_likelihood.sum()

    for i, j in zip(*np.triu_indices(len(columns)), strict=True):
        step = np.zeros_like(covariance)
        step[i, j] = step[j, i] = 1e-6
        difference = (likelihood(step) - likelihood(-step)) / 2
        assert_allclose(difference * 1e6, (gradient * step).sum() * 1e6, rtol=1e-4)


@pytest.mark.parametrize("solver", ["fixed-point", "cg"])
@pytest.mark.parametrize(
    "settings", [{}, {"symmetry": "rotation"}, {"mixer": "shared"}, {"reg_covar": 0.1}]
)
def test_likelihood_never_falls(solver, settings):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, size=(400, 36)) * rng.lognormal(size=(400, 1))
    X[:10] = 0
    max_iter = 3 if solver == "cg" else 25
    gsm = GSMMixture(
        solver=solver, tol=0, max_iter=max_iter, random_state=0, **settings
    )
    history = gsm.fit(X).lower_bounds_
    assert np.diff(history).min() > -1e-10
    assert history[-1] > history[0]
    assert_allclose([gsm.lower_bound_, history[-1]], gsm.score(X), rtol=1e-12)


def test_solvers_reach_one_optimum(truth):
    X = simulate(truth, 1000)
    fast, published = (
        GSMMixture(2, solver=solver, tol=1e-7, random_state=0).fit(X)
        for solver in ("fixed-point", "cg")
    )
    assert_allclose(fast.lower_bound_, published.lower_bound_, atol=1e-5)
    assert_allclose(fast.weights_, published.weights_, atol=1e-3)
    for ours, theirs in zip(covariances(fast), covariances(published), strict=True):
        assert_allclose(ours, theirs, atol=0.01 * theirs.max())


def test_solvers_reach_one_optimum_under_rotation():
    X, _ = GSMMixture.from_pretrained().sample(300)
    fast, published = (
        GSMMixture(symmetry="rotation", solver=solver, tol=1e-5, random_state=0).fit(X)
        for solver in ("fixed-point", "cg")
    )
    assert_allclose(fast.lower_bound_, published.lower_bound_, atol=1e-3)


def test_known_parameters_are_recovered(truth):
    gsm = GSMMixture(2, tol=1e-6, random_state=0).fit(simulate(truth, 30_000))
    assert_allclose(gsm.weights_, truth.weights, atol=0.015)
    for found, known in zip(covariances(gsm), truth.covariances, strict=True):
        assert np.linalg.norm(found - known) < 0.12 * np.linalg.norm(known)


def test_samples_have_the_moments_of_the_model(truth):
    X, labels = draw(100_000, LAYOUT, truth, np.random.RandomState(0))
    assert_allclose(np.bincount(labels) / len(X), truth.weights, atol=0.005)
    joint = truth.covariances[5]
    assert_allclose(np.cov(X[labels == 0, :5].T), 2 * joint, atol=0.1 * joint.max())


@pytest.mark.parametrize("n_phases", [1, 2])
@pytest.mark.parametrize("mixer", ["flexible", "shared"])
def test_rotation_tying_makes_the_model_turn_with_the_image(n_phases, mixer):
    rng = np.random.default_rng(0)
    X = rng.laplace(size=(300, 36 * n_phases)) * rng.uniform(1, 3, 36 * n_phases)
    gsm = GSMMixture(symmetry="rotation", mixer=mixer, max_iter=5, random_state=0).fit(
        X
    )
    turned = X @ turn_matrix(n_phases).T
    assert_allclose(gsm.score_samples(turned), gsm.score_samples(X), rtol=1e-9)
    if mixer == "flexible":
        expected = gsm.predict_proba(X)[:, [3, 0, 1, 2, 4]]
        assert_allclose(gsm.predict_proba(turned), expected, atol=1e-9)


@pytest.mark.parametrize("n_features", [36, 72])
def test_tied_parameters_are_counted_as_the_rank_of_the_tie(n_features):
    rng = np.random.default_rng(0)
    for tie in make_layout(n_features, symmetry="rotation").ties:
        n = tie.turns.shape[-1]
        matrices = rng.normal(size=(n * (n + 1) // 2, n, n))
        images = [tie.spread(m + m.T)[0].ravel() for m in matrices]
        assert tie.count_parameters() == np.linalg.matrix_rank(images)


def test_posterior_is_bayes_rule_across_batches(truth):
    X = simulate(truth, 9000)
    log_densities = []
    for columns, covariance in zip(LAYOUT.columns, truth.covariances, strict=True):
        precision = invert(covariance, truth.noise[columns])
        lam = energy(X[:, columns], precision)
        log_densities.append(
            log_density_and_weight(lam, len(columns), precision.half_log_det)[0]
        )
    center, surrounds, joints = np.split(np.array(log_densities), [1, 5])
    odds = np.r_[joints - center - surrounds, 0 * center].T + np.log(truth.weights)
    assert_allclose(
        infer_rows(X, LAYOUT, truth).posterior, softmax(odds, axis=1), atol=1e-9
    )
