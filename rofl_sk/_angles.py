"""Angles are in degrees everywhere. These checks notice radians."""

from typing import Any

import numpy as np

from rofl_sk._reporting import warn
from rofl_sk._validation import check_number

_SMALLEST = 0.05  # rad; any number near 0 is nearly a round number of degrees
_MANY = 20


def _look_like_radians(angles: np.ndarray) -> bool:
    """Tell whether distinct angles, read as radians, are round or fill a circle."""
    if not angles.size or not _SMALLEST <= np.abs(angles).max() <= 2 * np.pi + 1e-3:
        return False
    halves = 2 * np.degrees(angles)
    tolerance = 1e-3 if len(angles) > 1 else 1e-4  # one value fits more easily by luck
    is_round = np.allclose(halves, halves.round(), rtol=0, atol=tolerance)
    in_one_turn = angles.min() >= 0 or np.abs(angles).max() <= np.pi + 1e-3
    fills_it = len(angles) >= _MANY and np.ptp(angles) > 0.97 * 2 * np.pi
    return bool(is_round or (in_one_turn and fills_it))


def warn_if_radians(angles: Any, name: str) -> None:
    """Warn of an angle, or an array of them, that seems not to be in degrees."""
    angles = np.unique(np.asarray(angles, np.float64))
    if _look_like_radians(angles[angles != 0]):
        warn(
            f"{name} is taken in degrees, but values such as {angles[-1]:.4g} look "
            "like radians. Convert them with np.degrees."
        )


def check_fov(fov: float) -> None:
    """Refuse a half-width of the visual field that is not between 0 and 90 degrees."""
    warn_if_radians(check_number(fov, "fov (degrees)", 0, 90, strict=True), "fov")
