"""The estimator that draws scenes and renders their optic flow."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Bunch, Tags, check_random_state, gen_batches

from rofl_sk._angles import check_fov
from rofl_sk._arrays import check_numeric
from rofl_sk._fields.layout import MAX_SIZE
from rofl_sk._fields.names import pixel_names
from rofl_sk._fitting import atomic_fit
from rofl_sk._memory import allocate, check_out
from rofl_sk._tables import check_columns, column_labels, match_columns
from rofl_sk._validation import (
    PlainParamsMixin,
    check_number,
    check_option,
    plain_arguments,
)
from rofl_sk.flow._render import render_depth, render_flow, render_masks
from rofl_sk.flow._scenes import (
    CATEGORIES,
    World,
    check_finite,
    check_scenes,
    draw_scenes,
    sort_objects,
    to_cartesian,
    to_polar,
)

_MAX_OBJECTS = 1000
# Each chunk has its own random stream, so this number is part of what a seed means.
_CHUNK_PIXELS = 2**19


def _chunk_rows(world: World) -> int:
    return min(4096, max(1, _CHUNK_PIXELS // world.size**2))


def _allocate(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    remedy = "Ask for fewer scenes, or give sample() a memory-mapped array as `out`."
    return allocate(shape, dtype, remedy)


class ROFLGenerator(PlainParamsMixin, TransformerMixin, BaseEstimator):
    """Retinal optic flow with known factors (Vafaii, Yates and Butts, 2023).

    An observer looks at a wall at Z = 1, with flat discs in front of it. `sample`
    draws such scenes, and `transform` renders the flow of given factors. Neither
    needs a fit. See :doc:`/guide/flow` for the geometry and the factors.

    Parameters
    ----------
    category : {"fixate", "transl", "obj", "pursuit"}, default="fixate"
        The observer moves while holding a wall point ("fixate"), moves without
        turning the eye ("transl"), stands still ("obj"), or moves while following
        object 0 ("pursuit").
    n_objects : int, default=1
        Number of moving discs, at most 1,000. "obj" and "pursuit" need one or more.
    size : int, default=17
        Pixels along each side of the retina, from 3 to 4,096.
    fov : float, default=45.0
        The retina spans -fov to +fov degrees on both axes.
    object_radius : float, default=0.25
        Radius of the discs, in units of the wall's distance.
    factors : {"cartesian", "polar"}, default="cartesian"
        The coordinates of the factors that `sample` returns, and of plain arrays
        given to the other methods. A DataFrame's column names speak for themselves.
    object_order : {"drawn", "left_to_right"}, default="drawn"
        How `sample` numbers the objects of a scene. As drawn, nothing in the flow
        tells which is object 0, so no model can be scored on them. "left_to_right"
        goes by their centres on the retina, and from the bottom up within a column of
        pixels. A pursued object stays object 0. The flow is the same either way.
    n_jobs : int, default=None
        Number of threads. It does not change the result.
    random_state : int, RandomState instance or None, default=None
        With an int, every call of `sample` starts with the same scenes. Use
        `sample_splits`, another seed or a RandomState instance to get unseen ones.

    Attributes
    ----------
    n_features_in_ : int
        The number of factors, if `fit` was given any.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.

    Examples
    --------
    >>> from rofl_sk import ROFLGenerator
    >>> generator = ROFLGenerator(random_state=0)
    >>> X, y = generator.sample(100)
    >>> X.shape, list(y.columns[:5])
    ((100, 578), ['fix_x', 'fix_y', 'self_vx', 'self_vy', 'self_vz'])
    >>> bool((generator.transform(y) == X).all())
    True
    """

    object_order = "drawn"  # for pickles that lack the setting

    def __init__(
        self,
        category: str = "fixate",
        n_objects: int = 1,
        size: int = 17,
        fov: float = 45.0,
        object_radius: float = 0.25,
        *,
        factors: str = "cartesian",
        object_order: str = "drawn",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.category = category
        self.n_objects = n_objects
        self.size = size
        self.fov = fov
        self.object_radius = object_radius
        self.factors = factors
        self.object_order = object_order
        self.n_jobs = n_jobs
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: ArrayLike | None = None, y: None = None) -> Self:
        """Check the settings, and the factors `X` if given. Nothing is learned."""
        world = self._world()
        self._column_labels = None
        if X is not None:
            self._read_factors(world, X)
            check_columns(self, X, reset=True)
        return self

    @plain_arguments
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
            Flow in rad/s. Each row is a C-order (2, size, size) field: the x
            component, then the y component, with row 0 at the most negative y.
        y : DataFrame of shape (n_samples, n_factors)
            The factors of each scene.
        """
        check_number(n_samples, "n_samples", 1, integer=True)
        return self._draw([n_samples], out)[0]

    @plain_arguments
    def sample_splits(
        self, n_samples: int = 750_000, *, out: np.ndarray | None = None
    ) -> Bunch:
        """Draw scenes and split them 80 / 10 / 10, as the paper does.

        Each part has its own random stream, and the training part's is that of
        `sample`. So whatever the sizes, no validation or test scene is ever among the
        scenes of another part, or of `sample`.

        Parameters
        ----------
        n_samples : int, default=750_000
            Number of scenes in the three parts together.
        out : float32 ndarray of shape (n_samples, 2 * size * size), default=None
            An array to fill, such as a memory-mapped one.

        Returns
        -------
        splits : Bunch
            ``train``, ``validation`` and ``test``, each an ``(X, y)`` pair.
        """
        check_number(n_samples, "n_samples", 10, integer=True)
        tenth = n_samples // 10
        train, validation, test = self._draw([n_samples - 2 * tenth, tenth, tenth], out)
        return Bunch(train=train, validation=validation, test=test)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Render the flow of given factors.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_factors)
            Factors. A DataFrame's columns may come in any order.

        Returns
        -------
        flow : float32 ndarray of shape (n_samples, 2 * size * size)
            Flow in rad/s, laid out as in `sample`.
        """
        world = self._world()
        return self._render(world, X, render_flow, (2 * self.size**2,), np.float32)

    def depth(self, X: ArrayLike) -> np.ndarray:
        """Return the world Z of what each pixel sees, (n_samples, size, size)."""
        shape = (self.size, self.size)
        return self._render(self._world(), X, render_depth, shape, np.float32)

    def masks(self, X: ArrayLike) -> np.ndarray:
        """Return where each object is seen, bool (n_samples, n_objects, size, size)."""
        shape = (self.n_objects, self.size, self.size)
        return self._render(self._world(), X, render_masks, shape, np.bool_)

    def to_polar(self, X: ArrayLike) -> pd.DataFrame:
        """Return the factors `X` as speeds, directions and retinal angles (rad)."""
        world = self._world()
        return pd.DataFrame(
            to_polar(world, self._read_factors(world, X)),
            columns=world.factor_names(polar=True),
            index=X.index if isinstance(X, pd.DataFrame) else None,
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``vx_r0_c3``: component, row and column."""
        return pixel_names(self.size)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _world(self) -> World:
        check_option(self.category, "category", CATEGORIES)
        check_option(self.factors, "factors", ("cartesian", "polar"))
        check_option(self.object_order, "object_order", ("drawn", "left_to_right"))
        check_number(
            self.n_objects,
            f"n_objects of category {self.category!r}",
            int(self.category in ("obj", "pursuit")),
            _MAX_OBJECTS,
            integer=True,
        )
        check_number(self.size, "size", 3, MAX_SIZE, integer=True)
        check_fov(self.fov)
        check_number(self.object_radius, "object_radius", 0, strict=True)
        return World(
            self.category, self.n_objects, self.size, self.fov, self.object_radius
        )

    def _draw(
        self, sizes: list[int], out: np.ndarray | None
    ) -> list[tuple[np.ndarray, pd.DataFrame]]:
        """Draw parts of these sizes, one after another in the same arrays."""
        world = self._world()
        shape = (sum(sizes), 2 * self.size**2)
        if out is not None:
            check_out(out, shape)
        X = _allocate(shape, np.float32) if out is None else out
        names = world.factor_names(self.factors == "polar")
        y = _allocate((len(X), len(names)), np.float64)
        seed = check_random_state(self.random_state).randint(2**31, size=4).tolist()
        parts = []
        for stream, (start, stop) in enumerate(pairwise([0, *accumulate(sizes)])):
            flow, factors = X if len(sizes) == 1 else X[start:stop], y[start:stop]
            self._fill(world, flow, factors, seed, (stream,) if stream else ())
            table = pd.DataFrame(factors, range(start, stop), names, copy=False)
            parts.append((flow, table))
        return parts

    def _fill(
        self,
        world: World,
        X: np.ndarray,
        y: np.ndarray,
        seed: list[int],
        stream: tuple[int, ...],
    ) -> None:
        def fill(rows: slice) -> None:
            rng = np.random.default_rng([*seed, rows.start, *stream])
            scenes = draw_scenes(world, _chunk_rows(world), rng)[: len(y[rows])]
            if self.object_order == "left_to_right":
                scenes = sort_objects(world, scenes)
            render_flow(world, scenes, X[rows])
            y[rows] = to_polar(world, scenes) if self.factors == "polar" else scenes

        self._each_chunk(world, len(X), fill)

    def _read_factors(self, world: World, X: Any) -> np.ndarray:
        """Return checked Cartesian factors in the standard column order."""
        polar = self.factors == "polar"
        labels = column_labels(X)
        if labels is not None and any(isinstance(label, str) for label in labels):
            if set(labels) == set(world.factor_names(not polar)):
                polar = not polar
            expected = world.factor_names(polar)
            if set(labels) != set(expected):
                raise ValueError(
                    f"The factors' columns must be {expected}. Missing: "
                    f"{[name for name in expected if name not in labels]}; "
                    f"unexpected: {[n for n in labels if n not in expected]}."
                )
            X = match_columns(X, expected, "X")
        else:
            seen = getattr(self, "_column_labels", None)
            if labels is not None and seen is not None and set(labels) == set(seen):
                X = match_columns(X, seen, "X")
            X = match_columns(X, range(len(world.factor_names())), "X")
        factors = check_numeric(
            X, "X", missing=True, dtype=np.float64, ensure_all_finite=False
        )
        check_finite(factors)
        names = world.factor_names(polar)
        if factors.shape[1] != len(names):
            raise ValueError(
                f"X has {factors.shape[1]} features, but ROFLGenerator is expecting "
                f"{len(names)} features as input: {names}."
            )
        if polar:
            factors = to_cartesian(world, factors)
        check_scenes(world, factors)
        return factors

    def _render(
        self,
        world: World,
        X: ArrayLike,
        render: Callable[[World, np.ndarray, np.ndarray], None],
        shape: tuple[int, ...],
        dtype: type,
    ) -> np.ndarray:
        factors = self._read_factors(world, X)
        out = _allocate((len(factors), *shape), dtype)
        self._each_chunk(
            world, len(out), lambda rows: render(world, factors[rows], out[rows])
        )
        return out

    def _each_chunk(
        self, world: World, n_rows: int, work: Callable[[slice], None]
    ) -> None:
        chunks = gen_batches(n_rows, _chunk_rows(world))
        Parallel(self.n_jobs, require="sharedmem")(map(delayed(work), chunks))
