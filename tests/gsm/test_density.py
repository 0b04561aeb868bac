import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.special import kve
from scipy.stats import multivariate_normal

from rofl_sk.gsm import GSMMixture
from rofl_sk.gsm._bessel import bessel_terms
from rofl_sk.gsm._density import energy, gain, invert, log_density_and_weight


def integrate(x, covariance, power=0):
    """The integral over v of v**power * p(x | v) * p(v)."""
    gaussian = multivariate_normal(cov=covariance)

    def integrand(v):
        return v ** (power + 1 - len(x)) * np.exp(gaussian.logpdf(x / v) - v**2 / 2)

    return quad(integrand, 0, 15, epsabs=0, epsrel=1e-11, points=[0.1, 1, 3])[0]


@pytest.mark.parametrize("order", [-0.5, 0, 0.5, 1, 3, 5.5, 11, 35, 199.5, 200])
def test_bessel_terms_match_mpmath(order):
    x = np.geomspace(1e-12, 1e9, 22)
    with mpmath.workdps(40):
        k, above = ([mpmath.besselk(o, a) for a in x] for o in (order, order + 1))
        log_scaled = [float(mpmath.log(b) + a) for a, b in zip(x, k, strict=True)]
        ratio = [float(b / a) for a, b in zip(k, above, strict=True)]
    assert_allclose(bessel_terms(order, x), [log_scaled, ratio], rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("order", [0, 1.5, 11])
def test_bessel_terms_match_scipy_between_knots_and_at_the_tables_ends(order):
    x = np.exp(np.r_[np.random.default_rng(0).uniform(-17, 17, 5000), -16, 16])
    expected = [np.log(kve(order, x)), kve(order + 1, x) / kve(order, x)]
    assert_allclose(bessel_terms(order, x), expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 9, 24])
@pytest.mark.parametrize("scale", [0.2, 5])
def test_density_and_moments_match_quadrature(n, scale):
    rng = np.random.default_rng(n)
    covariance = np.atleast_2d(np.cov(rng.normal(size=(n, 3 * n + 5))))
    x = scale * rng.normal(size=n)
    precision = invert(covariance, np.zeros(n))
    lam = energy(x[None], precision)
    log_density, weight = log_density_and_weight(lam, n, precision.half_log_det)
    density = integrate(x, covariance)
    assert_allclose(np.exp(log_density), density, rtol=1e-9)
    assert_allclose(gain(lam, n), integrate(x, covariance, -1) / density, rtol=1e-9)
    assert_allclose(weight, integrate(x, covariance, -2) / density, rtol=1e-9)
    mean_square = integrate(x, covariance, 2) / density
    assert_allclose(lam**2 * weight - n + 2, mean_square, rtol=1e-7)


@pytest.mark.parametrize(
    ("n", "expected"),
    [
        (4, [12.65952639, 1.53202514, 0.33562749]),
        (12, [30.84541892, 3.10520751, 0.40285336]),
        (24, [46.37490586, 4.64293689, 0.50668353]),
    ],
)
def test_gain_at_known_values(n, expected):
    assert_allclose(gain(np.array([0.1, 1, 10]), n), expected, atol=1e-8)


def test_mixture_matches_quadrature():
    X = np.random.default_rng(0).laplace(size=(300, 14))
    gsm = GSMMixture(n_center=2, tol=0.01, random_state=0).fit(X)
    x, surrounds = X[0], np.arange(2, 14).reshape(4, 3)
    alone = list(zip(surrounds, gsm.surround_covariances_, strict=True))
    components = [
        [(np.r_[0, 1, surrounds[k]], joint), *alone[:k], *alone[k + 1 :]]
        for k, joint in enumerate(gsm.joint_covariances_)
    ] + [[(np.arange(2), gsm.center_covariance_), *alone]]
    joint, estimates = gsm.weights_.copy(), np.empty((5, 14))
    for k, groups in enumerate(components):
        for columns, covariance in groups:
            density, moment = (integrate(x[columns], covariance, p) for p in (0, -1))
            joint[k] *= density
            estimates[k, columns] = x[columns] * moment / density
    posterior = joint / joint.sum()
    assert_allclose(gsm.score_samples([x]), [np.log(joint.sum())], rtol=1e-9)
    assert_allclose(gsm.predict_proba([x]), [posterior], rtol=1e-8)
    assert_allclose(gsm.estimate_gaussians([x]), [posterior @ estimates], rtol=1e-8)
    assert_allclose(gsm.transform([x]), [posterior @ estimates[:, :2]], rtol=1e-8)


def test_shared_mixer_matches_quadrature():
    X = np.random.default_rng(0).laplace(size=(300, 9))
    gsm = GSMMixture(mixer="shared", random_state=0).fit(X)
    density, moment = (integrate(X[0], gsm.covariance_, p) for p in (0, -1))
    assert_allclose(gsm.score_samples(X[:1]), np.log(density), rtol=1e-9)
    assert_allclose(gsm.transform(X[:1]), X[0, 0] * moment / density, rtol=1e-8)
    assert_allclose(gsm.joint_covariances_[0], gsm.covariance_[:3, :3])
    assert gsm.weights_.tolist() == [1]
