"""Hyperflow: the six first-order components of flow, inside a circular aperture."""

import numpy as np

from rofl_sk._fields.layout import Size, sample_angles

HYPERFLOW_COLUMNS = (
    "horizontal",
    "vertical",
    "expansion",
    "rotation",
    "shear1",
    "shear2",
    "center_x",
    "center_y",
    "diameter",
)


def hyperflow(
    coefficients: np.ndarray,
    centers: np.ndarray,
    diameters: np.ndarray,
    size: Size,
    fov: float,
) -> np.ndarray:
    """Return fields (n, 2, rows, columns) in deg/s.

    The `coefficients` (n, 6) are in the order of `HYPERFLOW_COLUMNS`. The apertures'
    `centers` (n, 2) and `diameters` (n, 1) are in degrees.
    """
    columns, rows = sample_angles(size, fov)
    x = columns - centers[:, 0, None, None]
    y = rows[:, None] - centers[:, 1, None, None]
    p = coefficients.T[:, :, None, None]
    vx = p[0] + (p[2] + p[4]) * x + (p[5] - p[3]) * y
    vy = p[1] + (p[3] + p[5]) * x + (p[2] - p[4]) * y
    inside = x**2 + y**2 <= (diameters[:, :, None] / 2) ** 2
    return np.where(inside[:, None], np.stack([vx, vy], axis=1), 0)
