"""Frames of dense flow, (height, width, 2), and their unknown pixels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.ndimage import distance_transform_edt

from rofl_sk._arrays import as_array

LARGEST_KNOWN = 1e9  # Middlebury marks unknown pixels with more


def _layout_hint(shape: tuple[int, ...]) -> str:
    """Say what to do with a frame of another layout that people have."""
    if len(shape) == 3 and shape[0] == 2:
        return (
            " The channels seem to come first. This library's own fields go to a model "
            "as they are. Otherwise use np.moveaxis(X, -3, -1), with y_down=False if "
            "row 0 is the bottom and y points up, as it is in those fields."
        )
    if len(shape) in (1, 2):
        return (
            " This library's own rows of flow go to a model as they are. To resample "
            "them, pass np.moveaxis(X.reshape(-1, 2, size, size), 1, -1), with "
            "y_down=False."
        )
    return ""


def check_frame(frame: Any, name: str) -> np.ndarray:
    """Return dense flow as (height, width, 2), with NaN for what is masked."""
    flow = as_array(frame, name, missing=True)
    if flow.ndim != 3 or flow.shape[2] != 2 or flow.size == 0:
        raise ValueError(
            "A frame of dense flow must have shape (height, width, 2); "
            f"{name} has shape {flow.shape}.{_layout_hint(flow.shape)}"
        )
    if flow.dtype.kind == "b":
        raise ValueError(f"Flow must be real numbers; {name} is {flow.dtype}.")
    return flow


def iter_frames(X: Any) -> Iterator[np.ndarray]:
    """Yield each (height, width, 2) of one frame, or of a stack or series of them."""
    if isinstance(X, list | tuple):
        is_series = not X or np.ndim(X[0]) != 2  # or else it is one nested frame
    else:
        is_series = isinstance(X, Iterator) or np.ndim(X) == 4
    i = -1
    for i, frame in enumerate(X if is_series else [X]):
        yield check_frame(frame, f"frame {i}")
    if i < 0:
        raise ValueError("X holds no frames.")


def split_known(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flow (2, height, width), 0 where unknown, and the known pixels."""
    flow = np.moveaxis(frame, 2, 0).astype(np.float64, order="C")
    known = np.abs(flow).max(axis=0) <= LARGEST_KNOWN  # NaN fails too
    return np.where(known, flow, 0), known


def fill_unknown(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Give each unknown pixel of (..., height, width) the nearest known one's value."""
    if known.all() or not known.any():
        return values
    i, j = distance_transform_edt(~known, return_distances=False, return_indices=True)
    return values[..., i, j]
