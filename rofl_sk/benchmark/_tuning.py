"""What physiologists measure on tuning curves, which are (n_conditions, n_units)."""

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

_ROUNDING = 1e-5  # of a curve's largest magnitude: float32 models differ by less
SPEED_OFFSET = 0.33  # deg/s (Nover, Anderson and DeAngelis 2005)
_FASTEST = 32.0  # deg/s: the limit of a preferred speed, as few cells were shown more
_MIN_SPEEDS = 5  # one more than the fit has parameters
_CHUNK_UNITS = 512


def is_tuned(curves: np.ndarray) -> np.ndarray:
    """Return which units vary by more than rounding."""
    return np.ptp(curves, axis=0) > _ROUNDING * np.abs(curves).max(axis=0)


def without_rounding(protocols: list[np.ndarray]) -> list[np.ndarray]:
    """Zero each curve that is only rounding beside its unit's other responses."""
    floor = _ROUNDING * np.abs(np.vstack(protocols)).max(axis=0)
    return [curves * (np.ptp(curves, axis=0) > floor) for curves in protocols]


def preferred_directions(curves: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the vector sums (n_units, 3) at unit length, NaN where they vanish."""
    sums = curves.T @ directions
    lengths = np.linalg.norm(sums, axis=1)
    exists = lengths > _ROUNDING * np.abs(curves).sum(axis=0)
    return sums / np.where(exists, lengths, np.nan)[:, None]


def tuning_index(curves: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the length of the vector sum over the sum of absolute responses."""
    total = np.abs(curves).sum(axis=0)
    return np.linalg.norm(curves.T @ directions, axis=1) / np.where(
        total, total, np.nan
    )


def _standardize(columns: np.ndarray) -> np.ndarray:
    centred = columns - columns.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    return centred / np.where(lengths, lengths, 1)


def fit_gaussians(
    curves: np.ndarray, distances: np.ndarray, centres: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Fit a constant plus a positive Gaussian, by least squares on a grid.

    `distances` (n_conditions, n_centres) lead from each condition to each centre.
    Returns each unit's centre, width and correlation, or NaN for a flat curve.
    """
    shapes = np.exp(-0.5 * (distances[:, :, None] / widths) ** 2)
    shapes = _standardize(shapes.reshape(len(distances), -1))
    fits = np.empty((curves.shape[1], 3))
    for part in gen_batches(len(fits), _CHUNK_UNITS):
        # With the height and the constant free, the least error is the greatest r.
        r = _standardize(curves[:, part]).T @ shapes
        centre, width = np.divmod(r.argmax(axis=1), len(widths))
        fits[part] = np.column_stack([centres[centre], widths[width], r.max(axis=1)])
    return np.where(is_tuned(curves)[:, None], fits, np.nan)


def fit_spiral_tuning(curves: np.ndarray, angles: np.ndarray) -> pd.DataFrame:
    """Fit a Gaussian of the angle in spiral space (Graziano et al. 1994)."""
    centres = np.arange(0, 360, 2.5)
    distances = (angles[:, None] - centres + 180) % 360 - 180
    fits = fit_gaussians(curves, distances, centres, np.arange(10, 181, 2.0))
    return pd.DataFrame(fits, columns=["spiral_angle", "spiral_width", "spiral_r"])


def fit_speed_tuning(curves: np.ndarray, speeds: np.ndarray) -> pd.DataFrame:
    """Fit a Gaussian of ln(speed + 0.33) to the speeds that each unit was shown."""
    centres = np.geomspace(SPEED_OFFSET, _FASTEST + SPEED_OFFSET, 120)
    distances = np.log((speeds[:, None] + SPEED_OFFSET) / centres)
    preferred, widths = (centres - SPEED_OFFSET).round(9), np.arange(0.2, 4.01, 0.04)
    fits = np.full((curves.shape[1], 3), np.nan)
    patterns, groups = np.unique(~np.isnan(curves.T), axis=0, return_inverse=True)
    for i, shown in enumerate(patterns):
        if shown.sum() >= _MIN_SPEEDS:
            units = groups.ravel() == i
            known = curves[shown][:, units]
            fits[units] = fit_gaussians(known, distances[shown], preferred, widths)
    return pd.DataFrame(fits, columns=["speed", "speed_width", "speed_r"])
