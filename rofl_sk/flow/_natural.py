"""The estimator that draws self-motion through cluttered or measured scenes."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch, Tags, check_random_state, gen_batches

from rofl_sk._angles import check_fov
from rofl_sk._arrays import as_array
from rofl_sk._fields.dense import fill_unknown
from rofl_sk._fields.layout import MAX_SIZE
from rofl_sk._fields.names import pixel_names
from rofl_sk._memory import allocate, check_memory, check_out
from rofl_sk._validation import PlainParamsMixin, check_number, check_option
from rofl_sk.flow._natural_scenes import (
    GAZES,
    Retina,
    Scenes,
    crop_maps,
    draw_clutter,
    factor_names,
    set_in_motion,
)

_MAX_OBJECTS = 100
# Each chunk has its own random stream, so this number is part of what a seed means.
_CHUNK_PIXELS = 2**17
_MEDIAN_DEPTHS = (0.05, 200.0)  # metres; beyond them, the unit is the likelier cause


def _read_map(item: Any, name: str) -> np.ndarray:
    """Return a depth map's inverse, with unknown pixels filled from the nearest."""
    if isinstance(item, Mapping):
        if "depth" not in item:
            raise ValueError(f'{name} has no "depth" entry, only {list(item)}.')
        item = item["depth"]
    depth = as_array(item, name, np.float64, missing=True)
    if depth.ndim != 2 or min(depth.shape) < 2:
        raise ValueError(
            f"{name} must have shape (height, width), 2 × 2 or more; got {depth.shape}"
        )
    if (depth < 0).any():
        raise ValueError(
            f"{name} has negative depths. Mark unknown ones with 0 or NaN."
        )
    known = np.isfinite(depth) & (depth > 0)
    if not known.any():
        raise ValueError(f"{name} has no known depth: all of it is 0, NaN or infinite.")
    median = np.median(depth[known])
    if not _MEDIAN_DEPTHS[0] <= median <= _MEDIAN_DEPTHS[1]:
        raise ValueError(
            f"{name} has a median depth of {median:g}. It must be in metres, from "
            f"{_MEDIAN_DEPTHS[0]:g} to {_MEDIAN_DEPTHS[1]:g}: divide millimetres by "
            "1,000, and scale a larger or smaller scene."
        )
    return (1 / fill_unknown(depth, known)).astype(np.float32)


def _read_maps(maps: Any) -> list[np.ndarray]:
    if isinstance(maps, Mapping) or getattr(maps, "ndim", None) == 2:
        maps = [maps]
    if not isinstance(maps, list | tuple | np.ndarray) or not len(maps):
        raise ValueError(f"depth_maps must be a list of depth maps; got {maps!r}.")
    return [_read_map(item, f"depth_maps[{i}]") for i, item in enumerate(maps)]


class NaturalFlowGenerator(PlainParamsMixin, BaseEstimator):
    """Retinal flow of self-motion through cluttered scenes, with moving objects.

    A scene has a ground plane, a backdrop, a wall and scattered occluders, or else
    the depths of a measured map. It needs no fit. See :ref:`natural_scenes` for the
    scenes and their ground-truth factors.

    Parameters
    ----------
    size : int, default=17
        Pixels along each side of the retina, from 3 to 4,096.
    fov : float, default=45.0
        The retina spans -fov to +fov degrees on both axes.
    depth_maps : list of arrays of shape (height, width), default=None
        Distances along the optical axis in metres, with row 0 at the top. An item
        may also be a mapping with a "depth" entry, such as ``dict(np.load(path))``.
        Pixels that are 0, NaN, infinite or masked take the nearest known depth.
        Each scene stretches a random square of one map over the retina, so the
        camera's own field of view plays no part.
    n_objects : int, default=3
        Number of moving objects, at most 100. Object 0 is the largest.
    gaze : {"mixed", "fixation", "pursuit", "free", "straight"}, default="mixed"
        The eye holds the still point at the fovea, follows object 0, turns at
        random, or does not turn. "mixed" draws one of these for each scene.
    n_jobs : int, default=None
        Number of threads. It does not change the result.
    random_state : int, RandomState instance or None, default=None
        With an int, every call starts with the same scenes. Use another seed or a
        RandomState instance to get unseen ones.

    Examples
    --------
    >>> from rofl_sk.flow import NaturalFlowGenerator
    >>> X, y = NaturalFlowGenerator(random_state=0).sample(100)
    >>> X.shape, list(y.columns[:6])
    ((100, 578), ['self_vx', 'self_vy', 'self_vz', 'spin_x', 'spin_y', 'spin_z'])
    """

    def __init__(
        self,
        size: int = 17,
        fov: float = 45.0,
        depth_maps: Any = None,
        *,
        n_objects: int = 3,
        gaze: str = "mixed",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.size = size
        self.fov = fov
        self.depth_maps = depth_maps
        self.n_objects = n_objects
        self.gaze = gaze
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: None = None, y: None = None) -> Self:
        """Check the settings. Nothing is learned."""
        self._check(1)
        if self.depth_maps is not None:
            _read_maps(self.depth_maps)
        return self

    def sample(
        self, n_samples: int = 1, *, out: np.ndarray | None = None
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """Draw scenes.

        Parameters
        ----------
        n_samples : int, default=1
            Number of scenes.
        out : float32 ndarray of shape (n_samples, 2 * size * size), default=None
            An array to fill, such as a memory-mapped one.

        Returns
        -------
        X : float32 ndarray of shape (n_samples, 2 * size * size)
            Flow in rad/s, laid out as :class:`~rofl_sk.ROFLGenerator`'s.
        y : DataFrame of shape (n_samples, 6 + 7 * n_objects)
            The factors of each scene, in eye coordinates, metres and seconds.
        """
        return self._draw(*self._check(n_samples), out)

    def sample_scenes(self, n_samples: int = 1) -> Bunch:
        """Draw the scenes that `sample` does, with their depth and masks.

        Parameters
        ----------
        n_samples : int, default=1
            Number of scenes.

        Returns
        -------
        scenes : Bunch
            flow, causes
                As `sample` returns them.
            depth : float32 ndarray of shape (n_samples, size, size)
                The Z of what each pixel sees, in metres, with row 0 at the bottom.
            masks : bool ndarray of shape (n_samples, n_objects, size, size)
                Where each object is seen.
            gaze : ndarray of str of shape (n_samples,)
                What the eye does.
        """
        n, retina, n_objects = self._check(n_samples)
        shape = (n, retina.size, retina.size)
        check_memory(
            n * retina.size**2 * (12 + n_objects), "The scenes", "Ask for fewer."
        )
        depth, gaze = np.empty(shape, np.float32), np.empty(n, np.intp)
        masks = np.empty((n, n_objects, *shape[1:]), np.bool_)

        def keep(rows: slice, scenes: Scenes) -> None:
            depth[rows] = 1 / scenes.nearness.reshape(depth[rows].shape)
            seen = scenes.labels[:, None] == np.arange(1, n_objects + 1)[:, None]
            masks[rows], gaze[rows] = seen.reshape(masks[rows].shape), scenes.gaze

        X, y = self._draw(n, retina, n_objects, None, keep)
        names = np.array(GAZES)[gaze]
        return Bunch(flow=X, causes=y, depth=depth, masks=masks, gaze=names)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``vx_r0_c3``: component, row and column."""
        return pixel_names(self.size)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def _check(self, n_samples: int) -> tuple[int, Retina, int]:
        check_number(n_samples, "n_samples", 1, integer=True)
        check_number(self.size, "size", 3, MAX_SIZE, integer=True)
        check_fov(self.fov)
        check_option(self.gaze, "gaze", ("mixed", *GAZES))
        check_number(
            self.n_objects,
            f"n_objects with gaze={self.gaze!r}",
            int(self.gaze == "pursuit"),
            _MAX_OBJECTS,
            integer=True,
        )
        return int(n_samples), Retina(self.size, self.fov), self.n_objects

    def _draw(
        self,
        n: int,
        retina: Retina,
        n_objects: int,
        out: np.ndarray | None,
        keep: Callable[[slice, Scenes], None] | None = None,
    ) -> tuple[np.ndarray, pd.DataFrame]:
        maps = None if self.depth_maps is None else _read_maps(self.depth_maps)
        names, shape = factor_names(n_objects), (n, 2 * retina.size**2)
        remedy = "Ask for fewer scenes, or give sample() a memory-mapped `out`."
        if out is not None:
            check_out(out, shape)
        X = allocate(shape, np.float32, remedy) if out is None else out
        y = allocate((n, len(names)), np.float64, remedy)
        seed = check_random_state(self.random_state).randint(2**31, size=4).tolist()
        chunk = min(1024, max(1, _CHUNK_PIXELS // retina.size**2))

        def fill(rows: slice) -> None:
            rng = np.random.default_rng([*seed, rows.start])
            if maps is None:
                nearness = draw_clutter(retina, chunk, rng)
            else:
                nearness = crop_maps(retina, maps, chunk, rng)
            scenes = set_in_motion(retina, nearness, n_objects, self.gaze, rng)
            scenes = Scenes._make(part[: rows.stop - rows.start] for part in scenes)
            X[rows], y[rows] = scenes.flow, scenes.factors
            if keep is not None:
                keep(rows, scenes)

        work = map(delayed(fill), gen_batches(n, chunk))
        Parallel(self.n_jobs, require="sharedmem")(work)
        return X, pd.DataFrame(y, columns=names, copy=False)
