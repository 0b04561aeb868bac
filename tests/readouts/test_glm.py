"""The pieces of the iterative solver."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from rofl_sk.readouts._glm import Fits, WhiteLatents, correlate
from rofl_sk.readouts._ridge import principal_axes


@pytest.mark.parametrize("n_taps", [1, 2, 16, 17, 18, 40])
@pytest.mark.parametrize("length", [40, 47, 48, 49])
def test_correlate_matches_numpy(length, n_taps):
    rng = np.random.default_rng(0)
    signals, taps = rng.normal(size=(2, 1, length)), rng.normal(size=(2, 3, n_taps))
    expected = [[np.correlate(signals[i, 0], k) for k in taps[i]] for i in range(2)]
    assert_allclose(correlate(signals, taps), expected, atol=1e-12)


@pytest.mark.parametrize("poisson", [False, True])
def test_the_gradient_matches_finite_differences(poisson):
    rng = np.random.default_rng(0)
    Z, Y = rng.normal(size=(60, 4)) * [1, 2, 3, 4], rng.poisson(1, (60, 1)) * 1.0
    Y[:5] = Y[30] = np.nan
    latents = WhiteLatents(Z, *principal_axes(Z), np.array([0, 2, 5]), np.float64)
    fits = replace(Fits.of(latents, Y, poisson), alpha=np.array([7.0]))
    x = 0.3 * rng.normal(size=15)
    expected = approx_fprime(x, lambda x: fits.loss_and_gradient(np.array([x]))[0][0])
    assert_allclose(fits.loss_and_gradient(x[None])[1][0], expected, atol=1e-4)
