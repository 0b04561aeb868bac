"""Gratings and displays of bars, as departures from mid-grey that can be added."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rofl_sk._angles import warn_if_radians
from rofl_sk._arrays import as_array
from rofl_sk._memory import check_memory
from rofl_sk._validation import check_number, plain_arguments
from rofl_sk.gsm._kernels import FILTER_DIAMETER, PATCH_SIZE, WAVELENGTH, turned_grid


def _check_angle(angle: float, name: str) -> None:
    warn_if_radians(check_number(angle, name, -360, 360), name)


def _within(distance: np.ndarray, diameter: float) -> np.ndarray:
    """Return about how much of each pixel lies within `diameter` / 2."""
    return np.clip(diameter / 2 + 0.5 - np.abs(distance), 0, min(diameter, 1))


@plain_arguments
def grating(
    diameter: float | None = None,
    *,
    contrast: float = 0.5,
    orientation: float = 0.0,
    wavelength: float = WAVELENGTH,
    phase: float = 0.0,
    size: int = PATCH_SIZE,
) -> np.ndarray:
    """Draw a disc of sinusoidal grating.

    Parameters
    ----------
    diameter : float, default=None
        In pixels. None fills the image.
    contrast : float, default=0.5
        Michelson contrast, from 0 to 1.
    orientation : float, default=0
        Of the stripes, in degrees anticlockwise from vertical.
    wavelength : float, default=3.5
        The period in pixels.
    phase : float, default=0
        In degrees. 0 puts a bright stripe in the middle.
    size : int, default=21
        The image's side in pixels.

    Returns
    -------
    ndarray of shape (size, size)
        Luminance minus mid-grey, from -0.5 to 0.5. Stimuli can be added.

    Examples
    --------
    >>> from rofl_sk.gsm import grating
    >>> grating(9, contrast=1, wavelength=4)[10, [0, 8, 10]].tolist()
    [0.0, -0.5, 0.5]
    """
    check_number(contrast, "contrast", 0, 1)
    _check_angle(orientation, "orientation")
    check_number(wavelength, "wavelength", 2)
    _check_angle(phase, "phase")
    check_number(size, "size", 1, integer=True)
    check_memory(48.0 * size**2, f"A stimulus of size {size:,}", "Make it smaller.")
    across, along = turned_grid(size, orientation)
    wave = contrast / 2 * np.cos(2 * np.pi * across / wavelength + np.radians(phase))
    if diameter is None:
        return wave
    check_number(diameter, "diameter", 0)
    return wave * _within(np.hypot(across, along), diameter) + 0.0  # no negative zeros


@plain_arguments
def annulus(
    inner_diameter: float = FILTER_DIAMETER,
    outer_diameter: float | None = None,
    **settings: Any,
) -> np.ndarray:
    """Draw a ring of grating.

    Parameters
    ----------
    inner_diameter : float, default=9
        Of the hole, in pixels.
    outer_diameter : float, default=None
        In pixels. None fills the rest of the image.
    **settings
        The contrast, orientation, wavelength, phase and size, as for `grating`.

    Returns
    -------
    ndarray of shape (size, size)
        Luminance minus mid-grey.

    Examples
    --------
    >>> from rofl_sk.gsm import annulus, grating
    >>> (grating(9) + annulus(9, orientation=90)).shape
    (21, 21)
    """
    check_number(inner_diameter, "inner_diameter", 0)
    if outer_diameter is not None:
        check_number(outer_diameter, "outer_diameter", inner_diameter)
    return grating(outer_diameter, **settings) - grating(inner_diameter, **settings)


@plain_arguments
def flankers(
    position: float = 0.0,
    distance: float = 8.0,
    diameter: float = 7.0,
    **settings: Any,
) -> np.ndarray:
    """Draw two discs of one grating, on opposite sides of the middle.

    Parameters
    ----------
    position : float, default=0
        Of the line through both, in degrees anticlockwise from vertical. It is equal
        to the orientation for collinear flankers.
    distance : float, default=8
        From the middle of the image to that of each disc, in pixels.
    diameter : float, default=7
        Of each disc, in pixels.
    **settings
        The contrast, orientation, wavelength, phase and size, as for `grating`.

    Returns
    -------
    ndarray of shape (size, size)
        Luminance minus mid-grey.

    Examples
    --------
    >>> from rofl_sk.gsm import flankers
    >>> flankers(position=0, contrast=1)[[2, 10, 18], 10].tolist()
    [0.5, 0.0, 0.5]
    """
    _check_angle(position, "position")
    check_number(distance, "distance", 0)
    check_number(diameter, "diameter", 0)
    wave = grating(None, **settings)
    across, along = turned_grid(len(wave), position)
    return wave * _within(np.hypot(across, np.abs(along) - distance), diameter)


@plain_arguments
def bar_display(
    orientations: ArrayLike,
    *,
    contrast: float = 0.5,
    spacing: int = 6,
    length: float = 5.0,
    width: float = 1.0,
) -> np.ndarray:
    """Draw a grid of bright bars.

    Parameters
    ----------
    orientations : array-like of shape (n_rows, n_columns)
        Of each bar, in degrees anticlockwise from vertical. NaN or a mask leaves a gap.
    contrast : float, default=0.5
        The bars' Weber contrast, from 0 to 1.
    spacing : int, default=6
        The side of each bar's cell, in pixels. The default is the surround's radius.
    length, width : float, default=5 and 1
        Of a bar, in pixels. A bar is cut off at the edge of its cell.

    Returns
    -------
    ndarray of shape (n_rows * spacing, n_columns * spacing)
        Luminance minus mid-grey.

    Examples
    --------
    >>> from rofl_sk.gsm import bar_display
    >>> (4 * bar_display([[0, 90]], spacing=3, length=3)).round().astype(int)
    array([[0, 1, 0, 0, 0, 0],
           [0, 1, 0, 1, 1, 1],
           [0, 1, 0, 0, 0, 0]])
    """
    angles = as_array(orientations, "orientations", float, missing=True)
    if angles.ndim != 2 or not angles.size or np.isinf(angles).any():
        raise ValueError(
            "orientations must be a 2-D grid of finite angles or NaN; got shape "
            f"{angles.shape}."
        )
    warn_if_radians(angles[~np.isnan(angles)], "orientations")
    check_number(contrast, "contrast", 0, 1)
    check_number(spacing, "spacing", 1, integer=True)
    check_number(length, "length", 0, strict=True)
    check_number(width, "width", 0, strict=True)
    check_memory(48.0 * angles.size * spacing**2, "The display", "Make it smaller.")

    def cell(angle: float) -> np.ndarray:
        if math.isnan(angle):
            return np.zeros((spacing, spacing))
        across, along = turned_grid(spacing | 1, angle)  # odd: centred on a pixel
        return (_within(across, width) * _within(along, length))[:spacing, :spacing]

    return contrast / 2 * np.block([[cell(angle) for angle in row] for row in angles])
