"""Checked samples, read a batch at a time so that they may stay on disk."""

import math
import zlib
from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import Tensor

from rofl_sk._arrays import check_numeric
from rofl_sk._fields.layout import field_size, read_flow
from rofl_sk._fields.names import in_pixel_order
from rofl_sk.vae.networks._family import sample_shape

MAX_SPEED = 1e12  # squares of larger values, summed, can overflow float32
_CHUNK_VALUES = 2**22


def as_rows(X: Any) -> np.ndarray:
    """Return rows of numbers in any container as an array, without a copy."""
    return check_numeric(X, "X", allow_nd=True, ensure_all_finite=False)


def _chunks(rows: np.ndarray) -> Iterator[slice]:
    return gen_batches(len(rows), max(1, _CHUNK_VALUES // rows[0].size))


def check_values(rows: np.ndarray, name: str = "X") -> None:
    """Refuse values that are not finite or too large, and name the first row."""
    for chunk in _chunks(rows):
        values = rows[chunk]
        if float(values.min()) >= -MAX_SPEED and float(values.max()) <= MAX_SPEED:
            continue
        values = values.reshape(len(values), -1).astype(np.float64)
        row, column = np.argwhere(~(np.abs(values) <= MAX_SPEED))[0]
        value = values[row, column]
        where = f"in row {chunk.start + row}"
        if np.isfinite(value):
            raise ValueError(
                f"{name} contains {value:g} {where}, and the limit is {MAX_SPEED:g}. "
                "Rescale it to values of order 1."
            )
        kind = "NaN" if np.isnan(value) else "infinity"
        raise ValueError(f"{name} contains {kind} {where}. Fill or drop such rows.")


def to_tensor(rows: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
    """Return a float32 copy, so that the caller's array is never touched."""
    return torch.from_numpy(np.array(rows, dtype=np.float32, order="C")).to(device)


def _check_shape(shape: tuple[int, ...], size: int | tuple[int, ...]) -> None:
    """Refuse an array whose samples have neither the fitted shape nor its flat one."""
    sample = sample_shape(size)
    n_features = math.prod(sample)
    if shape[1:] not in ((n_features,), sample):
        kind = "samples of shape" if isinstance(size, tuple) else "fields of size"
        shapes = dict.fromkeys([str(n_features), ", ".join(map(str, sample))])
        raise ValueError(
            f"X has shape {shape}, but the model was fitted on {kind} {size} and is "
            f"expecting {n_features} features: the shape "
            f"{' or '.join(f'(n, {sides})' for sides in shapes)}."
        )


def _find_size(shape: tuple[int, ...], takes_flow: bool) -> int | tuple[int, ...]:
    if not takes_flow:
        if 0 in shape:
            raise ValueError(f"The samples of X are empty: it has shape {shape}.")
        return shape[1:]
    try:
        return field_size(shape)
    except ValueError as error:
        raise ValueError(
            f"{error} For other data, use a Network with takes_flow = False."
        ) from None


class Fields:
    """Flow fields or other samples, flat or in their own shape, of any numeric type.

    `size` is a `Blueprint`'s. Without one, it is read from `X`.
    """

    def __init__(
        self, X: Any, size: int | tuple[int, ...] | None = None, takes_flow: bool = True
    ) -> None:
        self.is_flow = takes_flow and not isinstance(size, tuple)
        self.array = as_rows(in_pixel_order(X) if self.is_flow else X)
        self.size = size or _find_size(self.array.shape, takes_flow)
        self.shape = sample_shape(self.size)
        _check_shape(self.array.shape, self.size)
        check_values(self.array)
        self._resident: Tensor | None = None

    @classmethod
    def of_frames(cls, frames: Any) -> "Fields":
        """Check flow (n, 2, height, width) of any size, or a table of named pixels."""
        array, stated = read_flow(frames, "X")
        array = array.reshape(len(array), 2, *stated) if stated else array
        if array.ndim != 4 or array.shape[1] != 2 or 0 in array.shape:
            hint = ""
            if array.ndim == 2:
                hint = " Reshape flat rows with X.reshape(-1, 2, height, width)."
            elif array.shape[-1:] == (2,) or array.ndim == 3:
                hint = (
                    " Give one frame a first axis with frame[None]. Move the axis of "
                    "(vx, vy) from last to second with np.moveaxis(frames, -1, 1)."
                )
            raise ValueError(
                "Frames must have shape (n, 2, height, width); got "
                f"{array.shape}.{hint}"
            )
        fields = cls(array, array.shape[1:])
        fields.is_flow = True
        return fields

    def __len__(self) -> int:
        return len(self.array)

    def take(
        self, rows: slice | np.ndarray, device: torch.device | str = "cpu"
    ) -> Tensor:
        """Return these rows as float32 of shape (n, *self.shape)."""
        return to_tensor(self.array[rows], device).view(-1, *self.shape)

    def _part(self, rows: slice) -> "Fields":
        part = copy(self)
        part.array, part._resident = self.array[rows], None
        return part

    def spread(self, n: int) -> "Fields":
        """Return a view of up to `n` evenly spaced samples."""
        return self._part(slice(None, None, -(-len(self) // n)))

    def hold_out(self, fraction: float) -> tuple["Fields", "Fields"]:
        """Return views of the first samples, and of the last `fraction` of them.

        Neighbouring frames of a video are alike, so a random split would leak.
        """
        n_kept = len(self) - max(1, round(fraction * len(self)))
        if n_kept < 1:
            raise ValueError(
                f"validation_fraction={fraction:g} leaves none of the {len(self)} "
                "samples to train on. Lower it, or give more samples."
            )
        return self._part(slice(n_kept)), self._part(slice(n_kept, None))

    def checksum(self) -> int:
        crc = 0
        for chunk in _chunks(self.array):
            crc = zlib.crc32(self.take(chunk).numpy().data, crc)
        return crc

    def subset(self, seed: int) -> Tensor:
        """Return up to 2,000 fields, drawn at random."""
        n = min(len(self), 2_000, max(8, _CHUNK_VALUES // self.array[0].size))
        return self.take(
            np.sort(np.random.default_rng(seed).choice(len(self), n, False))
        )

    def keep_on(self, device: torch.device) -> None:
        """Copy all fields to `device` once, so that batches need no transfer."""
        shape = (len(self), *self.shape)
        self._resident = torch.empty(shape, dtype=torch.float32, device=device)
        for chunk in _chunks(self.array):
            self._resident[chunk] = self.take(chunk)

    @property
    def is_resident(self) -> bool:
        return self._resident is not None

    def indices(self, order: np.ndarray) -> Tensor:
        """Return `order` as a tensor on the device that holds the fields."""
        home = "cpu" if self._resident is None else self._resident.device
        return torch.tensor(order, device=home)

    def batch(self, rows: Tensor) -> Tensor:
        """Return the fields for one row of `indices`, on the device that holds them."""
        if self._resident is None:
            return self.take(rows.numpy())
        return self._resident.index_select(0, rows)


def shuffled_batches(n: int, batch_size: int, seed: int, epoch: int) -> np.ndarray:
    """Return the indices (n_batches, batch_size) for one epoch.

    The last batch is topped up from the first, so that all have one shape.
    """
    order = np.random.default_rng([seed, epoch]).permutation(n)
    return np.resize(order, (-(-n // batch_size), batch_size))
