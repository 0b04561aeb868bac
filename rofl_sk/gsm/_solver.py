"""The ECM on plain arrays, for any choice of which columns share a mixer."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from rofl_sk._arrays import FLOATS, check_numeric
from rofl_sk._validation import plain_arguments
from rofl_sk.gsm._distribution import Inference, Parameters, check_magnitude, infer_rows
from rofl_sk.gsm._ecm import Settings, check_size, fit_mixture
from rofl_sk.gsm._layout import layout_of


@dataclass(frozen=True, eq=False)
class ECMResult:
    """A mixture of Gaussian scale mixtures, from :func:`solve_ecm`.

    Attributes
    ----------
    weights : ndarray of shape (n_components,)
        The components' priors.
    covariances : dict
        From each group, a tuple of its columns, to its Gaussian's covariance.
    components : list of list of tuple
        Each component's groups.
    noise_variance : ndarray of shape (n_features,)
        `reg_covar` in the data's units.
    history : ndarray of shape (n_cycles,)
        The mean log-likelihood after each cycle, in nats.
    converged : bool
        Whether the last cycle gained less than `tol`.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.gsm import solve_ecm
    >>> X = np.random.default_rng(0).laplace(size=(500, 3))
    >>> result = solve_ecm(X, [[(0, 1, 2)], [(0,), (1, 2)]], random_state=0)
    >>> log_likelihood, posterior, estimates = result.infer(X)
    >>> posterior.shape, estimates.shape
    ((500, 2), (500, 3))
    """

    weights: np.ndarray
    covariances: dict[tuple[int, ...], np.ndarray] = field(repr=False)
    components: list[list[tuple[int, ...]]] = field(repr=False)
    noise_variance: np.ndarray = field(repr=False)
    history: np.ndarray = field(repr=False)
    converged: bool

    def infer(self, X: ArrayLike) -> Inference:
        """Evaluate rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Columns in the order of the fit.

        Returns
        -------
        log_likelihood : ndarray of shape (n_samples,)
            In nats.
        posterior : ndarray of shape (n_samples, n_components)
            The probability of each component.
        estimates : ndarray of shape (n_samples, n_features)
            The posterior mean of the Gaussian.
        """
        rows = check_magnitude(check_numeric(X, "X", dtype=FLOATS))
        n_features = len(self.noise_variance)
        if rows.shape[1] != n_features:
            raise ValueError(
                f"X has {rows.shape[1]} columns, but the fit had {n_features}."
            )
        layout = layout_of(self.components, n_features)
        covariances = [self.covariances[tuple(group)] for group in layout.columns]
        parameters = Parameters(self.weights, covariances, self.noise_variance)
        return infer_rows(rows, layout, parameters, n_features)


@plain_arguments
def solve_ecm(
    X: ArrayLike,
    components: Iterable[Iterable[Iterable[int]]],
    *,
    solver: str = "fixed-point",
    reg_covar: float = 1e-12,
    tol: float = 1e-4,
    max_iter: int = 200,
    n_init: int = 1,
    random_state: int | np.random.RandomState | None = None,
    verbose: int | str = "auto",
) -> ECMResult:
    """Fit a mixture of Gaussian scale mixtures by expectation conditional maximisation.

    A *group* is a set of columns that are a Gaussian vector times one Rayleigh mixer.
    A *component* splits all the columns into independent groups. A group that appears
    in several components has the same covariance in each.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Rows of mean zero.
    components : list of list of sequence of int
        For each component, its groups, each given by the positions of its columns.
    solver, reg_covar, tol, max_iter, n_init, random_state, verbose
        As for :class:`GSMMixture`.

    Returns
    -------
    ECMResult

    Examples
    --------
    Two columns share their mixer with six others in 30% of these rows.

    >>> import numpy as np
    >>> from rofl_sk.gsm import solve_ecm
    >>> rng = np.random.default_rng(0)
    >>> mixers = rng.rayleigh(size=(10_000, 2))
    >>> mixers[:3000, 1] = mixers[:3000, 0]
    >>> X = rng.normal(size=(10_000, 8)) * np.repeat(mixers, [2, 6], axis=1)
    >>> together, apart = [range(8)], [range(2), range(2, 8)]
    >>> result = solve_ecm(X, [together, apart], tol=1e-7, random_state=0)
    >>> result.weights.round(1)
    array([0.3, 0.7])
    >>> result.covariances[0, 1].shape
    (2, 2)
    """
    settings = Settings(solver, reg_covar, tol, max_iter, n_init, random_state, verbose)
    settings.check()
    rows = check_magnitude(check_numeric(X, "X", dtype=FLOATS, ensure_min_samples=2))
    check_size(rows)
    layout = layout_of(components, rows.shape[1])
    (weights, covariances, noise), history, converged = fit_mixture(
        rows, layout, settings
    )
    groups = [tuple(columns.tolist()) for columns in layout.columns]
    return ECMResult(
        weights,
        dict(zip(groups, covariances, strict=True)),
        [[groups[g] for g in np.flatnonzero(row)] for row in layout.members],
        noise,
        np.array(history),
        converged,
    )
