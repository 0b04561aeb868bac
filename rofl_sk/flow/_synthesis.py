"""Stimulus synthesis: the flow that drives a unit most, or tells two models apart."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.utils import gen_batches
from sklearn.utils.extmath import randomized_svd

from rofl_sk._fields.layout import check_fields
from rofl_sk._models import respond
from rofl_sk._validation import check_number, check_option, plain_arguments

Drive = Callable[[np.ndarray], np.ndarray]
"""From fields (n, 2, rows, columns) to the n numbers that a search raises."""

_USUAL = 0.99  # the quantile of the given fields that a new one may reach
_NUDGE = 0.01  # of a field's length; well above float32's rounding
_TURNS = np.r_[0, np.geomspace(1e-3, 1, 12)]  # rad; 0 stays put
_N_FIRST, _N_PATCHES, _N_KEPT, _N_ROUNDS = 400, 100, 16, 14
_N_SEEDS = 20  # of the best fields, whose vectors the first patches take
_COHERENT = 0.7  # the mean resultant of a unit's directions, above which it has one
_CHUNK_VALUES = 2**21


def _extents(fields: np.ndarray) -> np.ndarray:
    """Return the four statistics that bound a search, as (n, 4).

    They are a field's top speed, its roughness (the summed squared differences between
    neighbours), roughness over energy, and its moving area as a participation ratio.
    """
    speeds = np.hypot(fields[:, 0], fields[:, 1]).reshape(len(fields), -1)
    energy = np.vecdot(speeds, speeds)
    rough = sum(np.square(np.diff(fields, axis=a)).sum(axis=(1, 2, 3)) for a in (2, 3))
    ratios = np.array([rough, speeds.sum(axis=1) ** 2]) / np.where(energy, energy, 1)
    return np.column_stack([speeds.max(axis=1), rough, *ratios])


def _triggered_average(fields: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the covariance of each pixel's vector with `values`, as x + iy."""
    x, y = np.tensordot((values - values.mean()).astype(np.float32), fields, 1)
    vectors = x + 1j * y.astype(np.float64)
    return vectors / (abs(vectors).max() or 1)


def _in_chunks(function: Drive, fields: np.ndarray) -> np.ndarray:
    parts = gen_batches(len(fields), max(_CHUNK_VALUES // fields[0].size, 1))
    return np.concatenate([function(fields[part]) for part in parts])


class _Search:
    """Searches that stay within the speeds, roughness and area of some fields."""

    def __init__(self, X: ArrayLike, n_steps: int, n_components: int) -> None:
        self.fields = check_fields(X, square=False)
        self.n_steps = check_number(n_steps, "n_steps", 0, integer=True)
        self.n_components = check_number(n_components, "n_components", 1, integer=True)

    @cached_property
    def limits(self) -> np.ndarray:
        extents = _in_chunks(_extents, self.fields)
        return np.quantile(extents[extents[:, 0] > 0], _USUAL, axis=0)

    @cached_property
    def basis(self) -> np.ndarray:
        rows = self.fields.reshape(len(self.fields), -1)
        _, values, axes = randomized_svd(rows, self.n_components, random_state=0)
        return axes[values > 1e-5 * values[0]]

    def _render(self, patches: np.ndarray) -> np.ndarray:
        """Return soft discs of uniform motion, with places and lengths in pixels."""
        row, column, log_radius, log_rim, angle, log_speed = patches.T[..., None, None]
        rows, columns = np.indices(self.fields.shape[2:])
        inside = np.exp(log_radius) - np.hypot(rows - row, columns - column)
        speeds = np.exp(log_speed) * expit(inside / np.exp(log_rim))
        return np.stack([speeds * np.cos(angle), speeds * np.sin(angle)], axis=1)

    def best_patch(self, drive: Drive, values: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the best patch by the cross-entropy method, and its drive.

        `values` are the drives of the fields. A patch out of bounds has the drive -inf.
        """
        rng, (*_, height, width) = np.random.default_rng(0), self.fields.shape
        side, limits = max(height, width), np.maximum(self.limits, 1e-12)
        seeds = self.fields[np.argsort(-values)[:_N_SEEDS]]
        moving = np.argwhere(seeds.any(axis=1))
        weights = abs(_triggered_average(self.fields, values)) ** 6
        if not len(moving) or not weights.any():
            return seeds[0], -np.inf
        # Fitted models overrate fast motion, of which they saw little. So a patch is no
        # faster than the best fields are where the unit is most sensitive.
        speeds = np.tensordot(np.linalg.norm(seeds, axis=1), weights / weights.sum())
        limits[0] = min(limits[0], np.median(speeds) or np.inf)

        def rank(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            fields = self._render(patches)
            excess = np.maximum(_extents(fields) / limits - 1, 0).max(axis=1)
            found = np.full(len(fields), -np.inf)
            if (excess == 0).any():
                found[excess == 0] = drive(fields[excess == 0])
            order = np.lexsort([-found, excess])
            return patches[order], found[order]

        seed, row, column = rng.choice(moving, _N_FIRST).T
        vx, vy = seeds[seed, :, row, column].T
        sizes = rng.normal(np.log([side / 4, side / 20]), [0.5, 0.8], (_N_FIRST, 2))
        motion = np.arctan2(vy, vx), np.log(np.hypot(vx, vy))
        patches, _ = rank(np.column_stack([row, column, sizes, *motion]))
        mean, sd = patches[0], np.array([side / 14, side / 14, 0.3, 0.5, 0.3, 0.3])
        for _ in range(_N_ROUNDS):
            patches, found = rank(rng.normal(mean, sd, (_N_PATCHES, len(sd))))
            kept = patches[:_N_KEPT]
            sd = (sd + np.sqrt(np.mean((kept - mean) ** 2, axis=0))) / 2
            mean = kept.mean(axis=0)
        return self._render(patches[:1])[0], found[0]

    def climb(self, drive: Drive, field: np.ndarray) -> np.ndarray:
        """Ascend the gradient within the span of `basis`, without raising the norm."""
        shape = -1, *field.shape
        limits = np.maximum(self.limits, _extents(field[None])[0])[:3]
        best = field.ravel().astype(np.float64)
        for _ in range(self.n_steps if best.any() else 0):
            radius = np.linalg.norm(best)
            nudged = best + _NUDGE * radius * np.concatenate([self.basis, -self.basis])
            gradient = np.subtract(*drive(nudged.reshape(shape)).reshape(2, -1))
            gradient = gradient @ self.basis
            tangent = gradient - (gradient @ best) * best / radius**2
            if not tangent.any():
                break
            tangent *= radius / np.linalg.norm(tangent)
            turned = np.outer(np.cos(_TURNS), best) + np.outer(np.sin(_TURNS), tangent)
            turned = turned.reshape(shape)
            speeds = np.linalg.norm(turned, axis=1, keepdims=True)
            turned *= limits[0] / np.maximum(speeds, limits[0])
            is_allowed = (_extents(turned)[:, 1:3] <= limits[1:]).all(axis=1)
            turned = turned[is_allowed | (_TURNS == 0)]
            if (choice := drive(turned).argmax()) == 0:
                break
            best = turned[choice].ravel()
        return best.reshape(field.shape)


def _unit(model: Any, latent: int, fields: np.ndarray) -> Drive:
    """Return the function from fields to one of a model's columns."""
    n_latents = respond(model, fields[:1]).shape[1]
    check_number(latent, "latent", 0, n_latents - 1, integer=True)
    return lambda X: _in_chunks(lambda part: respond(model, part)[:, latent].copy(), X)


def _suits_a_patch(drive: Drive, fields: np.ndarray, values: np.ndarray) -> bool:
    """Tell whether a unit is nonlinear, and prefers one direction everywhere."""
    best, worst = fields[[values.argmax(), values.argmin()]]
    high, low, between = drive(np.array([best, worst, 0.7 * best + 0.3 * worst]))
    if abs(0.7 * high + 0.3 * low - between) <= 1e-4 * (high - low):
        return False
    vectors = _triggered_average(fields, values)
    vectors *= abs(vectors) ** 2  # so that the strongest pixels decide
    return bool(abs(vectors.sum()) > _COHERENT * abs(vectors).sum())


@plain_arguments
def preferred_flow(
    model: Any,
    X: ArrayLike,
    latent: int = 0,
    *,
    sign: int = 1,
    n_steps: int = 30,
    n_components: int = 64,
    form: str = "auto",
) -> np.ndarray:
    """Find the flow that drives a unit most, within the speeds and smoothness of `X`.

    A fitted model is wrong away from its training stimuli, and a free search finds
    those errors. So a patch of uniform motion, which has six parameters, is tried
    first. Both searches are local. :ref:`next_experiment` says which model to give.

    Parameters
    ----------
    model : fitted transformer or callable
        As for :func:`motion_tuning`.
    X : array-like of shape (n, 2 * size * size) or (n, 2, rows, columns)
        The stimuli that the model was fitted on, or a few thousand of them.
    latent : int, default=0
        The column of the model's output.
    sign : {1, -1}, default=1
        A latent's sign is arbitrary: -1 looks for its lowest value.
    n_steps : int, default=30
        The most gradient steps to take. 0 returns the best field in `X`.
    n_components : int, default=64
        How many leading singular vectors of `X` those steps move along.
    form : {"auto", "patch", "free"}, default="auto"
        "patch" finds the best disc of uniform motion with a soft rim, no faster than
        the best fields in `X` are on the receptive field. "free" climbs the gradient
        from the best field in `X`, and adds no energy to it. "auto" takes the patch if
        the unit is nonlinear, prefers one direction all over its receptive field, and
        responds more to the patch than to any field in `X`.

    Returns
    -------
    float32 ndarray of shape (2, rows, columns)
        The flow, in the units of `X`.

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> from rofl_sk.flow import ROFLGenerator, preferred_flow
    >>> X, _ = ROFLGenerator(size=5, random_state=0).sample(200)
    >>> pca = PCA(3).fit(X)
    >>> best = preferred_flow(pca, X, latent=0)
    >>> bool(pca.transform(best.reshape(1, -1))[0, 0] > pca.transform(X)[:, 0].max())
    True
    """
    search = _Search(X, n_steps, n_components)
    if sign not in (1, -1):
        raise ValueError(f"sign must be 1 or -1; got {sign!r}.")
    check_option(form, "form", ("auto", "patch", "free"))
    unit = _unit(model, latent, search.fields)

    def drive(fields: np.ndarray) -> np.ndarray:
        return sign * unit(fields)

    values = drive(search.fields)
    best = search.fields[values.argmax()].copy()
    if not n_steps or not search.fields.any():
        return best
    if form == "patch" or (
        form == "auto" and _suits_a_patch(drive, search.fields, values)
    ):
        patch, value = search.best_patch(drive, values)
        if form == "patch" and value == -np.inf:
            raise ValueError('No patch is as smooth as X. Pass form="free".')
        if form == "patch" or value > values.max():
            return patch.astype(np.float32)
    return search.climb(drive, best).astype(np.float32)


@plain_arguments
def distinguishing_flow(
    first: Any,
    second: Any,
    X: ArrayLike,
    latent: int = 0,
    *,
    n_steps: int = 30,
    n_components: int = 64,
) -> np.ndarray:
    """Find the flow on which two models of a neuron disagree most.

    It climbs their difference, of either sign, from the best field in `X` or the best
    patch, within the same bounds as :func:`preferred_flow`.

    Parameters
    ----------
    first, second : fitted transformer or callable
        As for :func:`motion_tuning`. Their outputs must be in the same units, as those
        of :meth:`.Evaluation.encoding_model` are.
    X : array-like of shape (n, 2 * size * size) or (n, 2, rows, columns)
        The stimuli that the models were fitted on, or a few thousand of them.
    latent : int, default=0
        The column of both models' outputs.
    n_steps, n_components : int
        As for :func:`preferred_flow`.

    Returns
    -------
    float32 ndarray of shape (2, rows, columns)
        The flow, in the units of `X`.

    Examples
    --------
    One model rectifies rightward motion and the other does not.

    >>> import numpy as np
    >>> from rofl_sk.flow import distinguishing_flow
    >>> X = np.random.default_rng(0).normal(size=(200, 50))
    >>> def linear(X):
    ...     return X[:, :25].mean(axis=1)
    >>> flow = distinguishing_flow(linear, lambda X: np.maximum(linear(X), 0), X)
    >>> bool((flow[0] < 0).all())
    True
    """
    search = _Search(X, n_steps, n_components)
    a, b = (_unit(model, latent, search.fields) for model in (first, second))

    def gap(fields: np.ndarray) -> np.ndarray:
        return a(fields) - b(fields)

    values = gap(search.fields)
    if not n_steps or not search.fields.any():
        return search.fields[abs(values).argmax()].copy()
    found = []
    for drive, signed in (gap, values), (lambda fields: -gap(fields), -values):
        patch, value = search.best_patch(drive, signed)
        start = patch if value > signed.max() else search.fields[signed.argmax()]
        found.append(search.climb(drive, start))
    return found[abs(gap(np.array(found))).argmax()].astype(np.float32)
