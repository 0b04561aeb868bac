import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import quad

from rofl_sk.gsm import (
    CenterSurroundFilters,
    GSMMixture,
    ModelNeurons,
    V1Transformer,
    grating,
)
from rofl_sk.gsm._posterior import draw_mixers

N = 40_000


@pytest.mark.parametrize("n", [1, 2, 3, 24, 72])
@pytest.mark.parametrize("lam", [1e-6, 1, 1e3])
def test_mixers_have_scipys_distribution(n, lam):
    squares = draw_mixers(np.full(N, lam), n, np.random.RandomState(0)) ** 2
    theirs = stats.geninvgauss.rvs(1 - n / 2, lam, scale=lam, size=N, random_state=1)
    assert stats.ks_2samp(squares, theirs).pvalue > 1e-3


def integrals(x, covariance, noise):
    """Return ∫ p(x | v) p(v) / v**k dv for k from 0 to 2."""
    precision = np.linalg.inv(covariance)
    energy = x @ precision @ x + noise @ np.diag(precision)

    def density(v, k):
        return v ** (1 - len(x) - k) * np.exp(-(v**2) / 2 - energy / v**2 / 2)

    scale = np.linalg.det(2 * np.pi * covariance) ** -0.5
    options = {"points": [0.1, 1, 3], "epsabs": 0}
    return scale * np.array(
        [quad(density, 0.01, 20, k, **options)[0] for k in range(3)]
    )


def test_a_binary_neurons_draws_have_the_moments_of_quadrature():
    v1 = V1Transformer.from_pretrained()
    patches = [grating(d, contrast=c) for d, c in [(5, 0.06), (7, 0.05), (21, 0.5)]]
    assert 0.1 < v1.coassignment(patches)[1, 0] < 0.9  # so both components count
    draws = v1.sample_responses(patches, N, random_state=0)[..., 0].T
    for x, found in zip(v1.filters_.transform(patches), draws, strict=True):
        both, center, ring = (
            integrals(x[group], covariance, v1.noise_variance_[group])
            for group, covariance in zip(
                np.s_[:24, :8, 8:24], v1.covariances_, strict=True
            )
        )
        total = v1.weights_ @ [both, center * ring[0]]
        mean, square = total[1:] / total[0] * np.hypot(*x[:2]) ** np.array([1, 2])
        assert abs(found.mean() - mean) < 4 * stats.sem(found)
        assert found.var() == pytest.approx(square - mean**2, rel=0.04)


@pytest.mark.parametrize("mixer", ["flexible", "shared"])
def test_the_mean_of_the_draws_is_the_estimate(mixer):
    R = np.random.default_rng(0).laplace(size=(200, 9))
    gsm = GSMMixture(mixer=mixer, tol=1, random_state=0).fit(R)
    draws = gsm.sample_gaussians(R[:7], N, random_state=0)
    errors = draws.mean(axis=0) - gsm.estimate_gaussians(R[:7])
    assert (abs(errors) < 4.5 * stats.sem(draws)).all()
    assert_allclose(draws[..., 1] / R[:7, 1], draws[..., 2] / R[:7, 2])  # one mixer
    assert_array_equal(gsm.sample_gaussians(np.zeros((1, 9))), 0)


def test_a_mixtures_neurons_draw_as_it_does():
    gsm, patches = GSMMixture.from_pretrained(), [grating(8), grating(orientation=45)]
    neurons = ModelNeurons(gsm)
    draws = neurons.sample_responses(patches, 5000, random_state=0)
    assert_allclose(draws.mean(axis=0), neurons.respond(patches), rtol=0.02)
    assert_array_equal(draws, neurons.sample_responses(patches, 5000, random_state=0))
    estimates = gsm.transform(CenterSurroundFilters().fit_transform(patches))
    expected = np.hypot(estimates[:, ::2], estimates[:, 1::2])
    assert_allclose(neurons.respond(patches), expected)
    with pytest.raises(ValueError, match="n_samples"):
        neurons.sample_responses(patches, 0)
