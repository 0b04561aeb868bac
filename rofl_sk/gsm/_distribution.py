"""A mixture of GSMs as a distribution: likelihood, posterior, estimates and samples."""

from typing import NamedTuple

import numpy as np

from rofl_sk.gsm._batches import Batches, take_columns, threaded_batches
from rofl_sk.gsm._density import Precision, energy, gain, invert, log_density_and_weight
from rofl_sk.gsm._layout import Layout

_MAX_MAGNITUDE = 1e100  # squares and their sums stay finite


class Parameters(NamedTuple):
    """What a mixture learns."""

    weights: np.ndarray  # the priors, (n_components,)
    covariances: list[np.ndarray]  # one for each group of the layout
    noise: np.ndarray  # the variance that keeps λ above zero, (n_features,)


class Inference(NamedTuple):
    """What a mixture infers from rows."""

    log_likelihood: np.ndarray  # (n_samples,)
    posterior: np.ndarray  # (n_samples, n_components)
    estimates: np.ndarray  # (n_samples, n_columns)


class Expectations(NamedTuple):
    """The E-step on one batch."""

    log_likelihood: np.ndarray  # (n_rows,)
    posterior: np.ndarray  # Q, (n_components, n_rows)
    responsibilities: np.ndarray  # r: Q of the components with it, (n_groups, n_rows)
    outputs: list[np.ndarray]  # x, (n_rows, n) for each group
    energies: np.ndarray  # λ, (n_groups, n_rows)
    row_weights: np.ndarray  # w = E[1/v² | x], (n_groups, n_rows)


def check_magnitude(X: np.ndarray) -> np.ndarray:
    """Return `X`, unless its squares could overflow."""
    largest = float(max(X.max(), -X.min()))
    if largest > _MAX_MAGNITUDE:
        raise ValueError(
            f"X holds a magnitude of {largest:.3g}, and the limit is "
            f"{_MAX_MAGNITUDE:g}. Rescale it."
        )
    return X


def check_parameters(layout: Layout, parameters: Parameters) -> None:
    """Refuse numbers, as read from a file, that no fit could have given."""
    weights, covariances, noise = parameters
    shapes = [weights.shape, noise.shape, *(matrix.shape for matrix in covariances)]
    n_features = max(columns.max() for columns in layout.columns) + 1
    expected: list[tuple[int, ...]] = [(len(layout.members),), (n_features,)]
    expected += [(len(columns),) * 2 for columns in layout.columns]
    if not (
        shapes == expected
        and all(np.isfinite(array).all() for array in (noise, *covariances))
        and (weights >= 0).all()
        and np.isclose(weights.sum(), 1, rtol=0, atol=1e-9)
        and (noise > 0).all()
        and all(np.allclose(m, m.T, rtol=1e-9, atol=0) for m in covariances)
    ):
        raise ValueError("its priors, covariances or noise are not a mixture's")
    invert_all(layout, parameters)  # LinAlgError, a ValueError, unless positive


def invert_all(layout: Layout, parameters: Parameters) -> list[Precision]:
    """Factorise each group's covariance."""
    groups = zip(parameters.covariances, layout.columns, strict=True)
    return [invert(matrix, parameters.noise[columns]) for matrix, columns in groups]


def _apply_bayes_rule(
    log_densities: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Map log densities (n_components, n_rows) to the log-likelihood and Q (S1, S2)."""
    with np.errstate(divide="ignore"):  # an emptied component
        joint = log_densities + np.log(weights)[:, None]
    peak = joint.max(axis=0)
    joint -= peak
    np.exp(joint, out=joint)
    total = joint.sum(axis=0)
    joint /= total
    return peak + np.log(total), joint


def e_step(
    batch: np.ndarray, layout: Layout, weights: np.ndarray, precisions: list[Precision]
) -> Expectations:
    """Evaluate every group and every component on a batch (n_rows, n_features)."""
    outputs = [take_columns(batch, columns) for columns in layout.columns]
    energies = np.array(list(map(energy, outputs, precisions)))
    sizes = np.array([len(columns) for columns in layout.columns])
    half_log_dets = np.array([[precision.half_log_det] for precision in precisions])
    log_densities, row_weights = np.empty((2, *energies.shape))
    for n in set(sizes.tolist()):  # few long calls, so that threads seldom wait
        log_densities[sizes == n], row_weights[sizes == n] = log_density_and_weight(
            energies[sizes == n], n, half_log_dets[sizes == n]
        )
    log_likelihood, posterior = _apply_bayes_rule(
        layout.members @ log_densities, weights
    )
    shares = layout.members.T @ posterior
    return Expectations(
        log_likelihood, posterior, shares, outputs, energies, row_weights
    )


def infer(
    batches: Batches, layout: Layout, parameters: Parameters, n_columns: int = 0
) -> Inference:
    """Evaluate rows, with E[g | x] for the first `n_columns` columns."""
    precisions = invert_all(layout, parameters)
    n_samples = len(batches.X)
    result = Inference(
        np.empty(n_samples),
        np.empty((n_samples, len(layout.members))),
        np.empty((n_samples, n_columns)),
    )

    def fill(rows: slice, batch: np.ndarray) -> None:
        found = e_step(batch, layout, parameters.weights, precisions)
        gains = np.zeros((n_columns, len(batch)))
        for columns, lam, share in zip(
            layout.columns, found.energies, found.responsibilities, strict=True
        ):
            if columns.min() < n_columns:
                gains[columns[columns < n_columns]] += share * gain(lam, len(columns))
        result.log_likelihood[rows] = found.log_likelihood
        result.posterior[rows] = found.posterior.T
        result.estimates[rows] = batch[:, :n_columns] * gains.T

    list(batches.map(fill))
    return result


def infer_rows(
    X: np.ndarray, layout: Layout, parameters: Parameters, n_columns: int = 0
) -> Inference:
    """Run `infer` on an array, in threads."""
    with threaded_batches(X) as batches:
        return infer(batches, layout, parameters, n_columns)


def draw(
    n_samples: int, layout: Layout, parameters: Parameters, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Draw rows (n_samples, n_features) and their components (n_samples,)."""
    labels = rng.choice(len(layout.members), n_samples, p=parameters.weights)
    X = np.empty((n_samples, len(parameters.noise)))
    for columns, covariance, present in zip(
        layout.columns, parameters.covariances, layout.members.T, strict=True
    ):
        rows = np.flatnonzero(present[labels])
        gaussian = rng.standard_normal((len(rows), len(columns)))
        mixer = rng.rayleigh(size=(len(rows), 1))
        X[np.ix_(rows, columns)] = mixer * gaussian @ np.linalg.cholesky(covariance).T
    return X, labels
