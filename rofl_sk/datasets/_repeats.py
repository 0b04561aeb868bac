"""Repeated showings of a stimulus, laid out as a `Recording`."""

from typing import Any

import numpy as np
import pandas as pd

from rofl_sk._fields.units import RADIANS_PER_DEGREE
from rofl_sk._memory import check_memory
from rofl_sk.datasets._recording import Recording
from rofl_sk.flow import UniformMotion

_APERTURE = 13 * 30 / 16  # degrees: 13 of the 17 pixels across


def moving_dots(conditions: pd.DataFrame) -> np.ndarray:
    """Return the flow in rad/s of each direction and speed, in the assumed aperture."""
    dots = UniformMotion(diameter=_APERTURE, scale=RADIANS_PER_DEGREE)
    return np.asarray(dots.fit_transform(conditions))


def stack_repeats(
    flow: np.ndarray, repeats: np.ndarray, names: Any, bin_width: float | None = None
) -> Recording:
    """Put `repeats` (n_repeats, n_rows, n_neurons) of `flow` one after another.

    With a `bin_width`, each repeat is a trial. Without one, each row is.
    """
    check_memory(len(repeats) * flow.nbytes, "The stimulus", "Ask for fewer repeats.")
    repeat, row = np.divmod(np.arange(len(repeats) * len(flow)), len(flow))
    return Recording(
        flow[row],
        repeats.reshape(len(row), -1),
        bin_width,
        trial=None if bin_width is None else repeat,
        stimulus_id=row,
        names=names,
    )
