"""Cluttered scenes and their flow, in eye coordinates, metres and seconds.

Surfaces are held as *nearness*, the inverse of the distance along the line of gaze.
A plane's nearness is linear in a ray's (tan α_x, tan α_y), and flow is linear in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rofl_sk._fields.geometry import flow_basis, retinal_rays, tracking_spin

GAZES = ("fixation", "pursuit", "free", "straight")
_GAZE_SHARES = (0.35, 0.15, 0.35, 0.15)
_N_LEAVES = 8
_RADII = (0.1, 1.5)  # of leaves, in half-widths of the view
_OBJECT_RADII = (0.12, 0.8)
_SELF_SPEEDS = (0.02, 10.0)
_STILL_SHARE = 0.05
_FARTHEST = 500.0


@dataclass(frozen=True)
class Retina:
    """The pixels' rays, with the fovea's own ray after them."""

    size: int
    fov: float

    @cached_property
    def half_width(self) -> float:
        return float(np.tan(np.deg2rad(self.fov)))

    @cached_property
    def rays(self) -> np.ndarray:
        return np.vstack([retinal_rays(self.size, self.fov), [0, 0, 1]])

    @cached_property
    def monomials(self) -> np.ndarray:
        """1, x, y, x², xy and y², where x and y run from -1 to 1 over the view."""
        x, y = self.rays.T[:2] / self.half_width
        return np.array([np.ones_like(x), x, y, x * x, x * y, y * y], dtype=np.float32)

    @cached_property
    def _bases(self) -> tuple[np.ndarray, np.ndarray]:
        basis = flow_basis(self.rays[:-1]).reshape(3, 3, -1)
        turning = [basis[k, j] - basis[j, k] for j, k in ((1, 2), (2, 0), (0, 1))]
        return basis[:, 2].astype(np.float32), np.array(turning, dtype=np.float32)

    def flow(
        self, nearness: np.ndarray, velocity: np.ndarray, spin: np.ndarray
    ) -> np.ndarray:
        """Return the flow (n, 2, size²) of points with dp/dt = velocity + spin × p."""
        moving, turning = self._bases
        flow = (velocity.astype(np.float32) @ moving).reshape(len(velocity), 2, -1)
        flow *= nearness[:, None, :-1]
        flow += (spin.astype(np.float32) @ turning).reshape(flow.shape)
        return flow


class Scenes(NamedTuple):
    """A batch of scenes."""

    flow: np.ndarray  # (n, 2 * size²)
    factors: np.ndarray  # (n, n_factors), as `factor_names` lists them
    nearness: np.ndarray  # (n, size²)
    labels: np.ndarray  # (n, size²): 0 for what stands still, i + 1 for object i
    gaze: np.ndarray  # (n,), indices into GAZES


def factor_names(n_objects: int) -> list[str]:
    names = [f"self_v{axis}" for axis in "xyz"] + [f"spin_{axis}" for axis in "xyz"]
    parts = ("x", "y", "z", "vx", "vy", "vz", "spin")
    return names + [f"obj{i}_{part}" for i in range(n_objects) for part in parts]


def _log_uniform(
    rng: np.random.Generator, bounds: tuple[float, float], shape: int | tuple[int, ...]
) -> np.ndarray:
    low, high = np.log(bounds)
    return np.exp(rng.uniform(low, high, shape))


def _directions(
    rng: np.random.Generator, n: int, forward: np.ndarray | float = 0.0
) -> np.ndarray:
    vectors = rng.standard_normal((n, 3))
    vectors[:, 2] += forward
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _polynomial(retina: Retina, coefficients: np.ndarray) -> np.ndarray:
    return coefficients.astype(np.float32) @ retina.monomials[: coefficients.shape[1]]


def _draw_leaves(
    center: np.ndarray,
    radius: np.ndarray,
    nearness: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw bent, slanted patches: from ellipses to rectangles, and discs to poles.

    A leaf's row holds the polynomials of its two axes (6 numbers each) and of its
    nearness (3), then its roundness and its bulge.
    """
    n, (x, y) = len(center), center.T
    angle, stretch = rng.uniform(0, np.pi, n), np.exp(rng.normal(0, 0.6, n))
    columns: list[np.ndarray] = []
    for turn, ratio in ((angle, stretch), (angle + np.pi / 2, 1 / stretch)):
        a, b = np.array([np.cos(turn), np.sin(turn)]) / (radius * ratio)
        # A parabola along the other axis bends this one.
        c, d = np.array([-b, a]) * np.minimum(ratio**2, 1)
        offset = -c * x - d * y
        parabola = [offset**2, 2 * offset * c, 2 * offset * d, c * c, 2 * c * d, d * d]
        axis = rng.normal(0, 0.4, n) * np.array(parabola)
        axis[:3] += [-a * x - b * y, a, b]
        columns.extend(axis)
    slope = rng.normal(0, 0.12, (2, n)) / np.sqrt(radius)
    columns.extend(nearness * np.array([1 - slope[0] * x - slope[1] * y, *slope]))
    columns += [rng.uniform(-0.5, 2, n).clip(0, 1), nearness * rng.uniform(0, 0.1, n)]
    return np.array(columns, dtype=np.float32).T


def _paint(retina: Retina, leaves: np.ndarray) -> np.ndarray:
    """Return each leaf's nearness, and 0 outside its outline."""
    first, second, plane, roundness, bulge = np.split(leaves, [6, 12, 15, 16], axis=1)
    u, v = _polynomial(retina, first), _polynomial(retina, second)
    u *= u
    v *= v
    outline = np.minimum(u, v)
    outline *= roundness
    outline += np.maximum(u, v, out=u)
    surface = _polynomial(retina, plane)
    surface -= np.multiply(bulge, outline, out=v)
    surface *= outline < 1
    return surface


def draw_clutter(retina: Retina, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return the nearness of a backdrop, the ground, a wall and dead leaves.

    The leaves' radii have the density 1 / r², after Huang, Lee and Mumford (2000).
    """
    far = 1 / _log_uniform(rng, (2, 60), n)
    slant = np.column_stack([np.ones(n), rng.normal(0, 0.25, (n, 2))])
    nearness = _polynomial(retina, far[:, None] * slant).clip(min=1 / _FARTHEST)

    pitch, roll = rng.normal(0.2, 0.25, n), rng.normal(0, 0.08, n)
    down = [np.cos(pitch) * np.sin(roll), -np.cos(pitch) * np.cos(roll), np.sin(pitch)]
    ground = np.array(down).T / _log_uniform(rng, (0.7, 2.5), (n, 1))
    wall = _directions(rng, n) * [1, 0.4, 0.4] * (far * rng.uniform(0, 4, n))[:, None]
    for normal in (ground, wall):
        plane = (normal @ retina.rays.T).astype(np.float32)
        np.maximum(nearness, plane, out=nearness)

    present = rng.random((_N_LEAVES, n)) < rng.uniform(0, 1.2, n)
    scene = np.nonzero(present)[1]
    radius = 1 / rng.uniform(1 / _RADII[1], 1 / _RADII[0], len(scene))
    center = rng.uniform(-1, 1, (len(scene), 2)) * (1 + radius[:, None] / 2)
    level = nearness.mean(axis=1)[scene] * _log_uniform(rng, (0.7, 3), len(scene))
    leaves = _draw_leaves(center, radius, level, rng)
    for some in np.split(np.arange(len(scene)), present.sum(axis=1).cumsum()[:-1]):
        rows = scene[some]  # no scene twice
        nearness[rows] = np.maximum(nearness[rows], _paint(retina, leaves[some]))
    return nearness


def crop_maps(
    retina: Retina, maps: Sequence[np.ndarray], n: int, rng: np.random.Generator
) -> np.ndarray:
    """Stretch random squares of nearness `maps` (row 0 on top) over the retina."""
    x, y = retina.monomials[1:3].astype(np.float64)
    nearness = np.empty((n, len(x)), dtype=np.float32)
    chosen = rng.integers(len(maps), size=n)
    for index in np.unique(chosen):
        rows, image = np.flatnonzero(chosen == index), maps[index]
        last = np.array(image.shape) - 1
        half = last.min() / 2 * rng.uniform(0.5, 1, (len(rows), 1))
        middle = half + rng.random((len(rows), 2)) * (last - 2 * half)
        mirror = rng.choice([-1, 1], (len(rows), 1))
        i, j = middle[:, :1] - half * y, middle[:, 1:] + mirror * half * x
        nearness[rows] = image[(i + 0.5).astype(np.intp), (j + 0.5).astype(np.intp)]
    return nearness


def _draw_gazes(
    gaze: str, n_objects: int, n: int, rng: np.random.Generator
) -> np.ndarray:
    if gaze != "mixed":
        return np.full(n, GAZES.index(gaze))
    shares = np.array(_GAZE_SHARES) * [1, n_objects > 0, 1, 1]
    return rng.choice(len(GAZES), n, p=shares / shares.sum())


def set_in_motion(
    retina: Retina,
    nearness: np.ndarray,
    n_objects: int,
    gaze: str,
    rng: np.random.Generator,
) -> Scenes:
    """Move an observer and `n_objects` objects through still scenes, and render."""
    n = len(nearness)
    gazes = _draw_gazes(gaze, n_objects, n, rng)
    fixating, pursuing, free = (gazes[:, None] == i for i in range(3))
    speed, typical = _log_uniform(rng, _SELF_SPEEDS, n), nearness.mean(axis=1)
    observer = speed[:, None] * _directions(rng, n, rng.choice([0.0, 2.5], n))
    if n_objects:
        observer *= rng.random((n, 1)) > _STILL_SHARE

    objects, surfaces = np.zeros((n, n_objects, 7)), []
    radii = -np.sort(-_log_uniform(rng, _OBJECT_RADII, (n, n_objects)))
    for i in range(n_objects):
        pixel = rng.integers(retina.size**2, size=n)
        if i == 0:
            pixel[pursuing[:, 0]] = -1
        level = nearness[np.arange(n), pixel] * _log_uniform(rng, (1.1, 3), n)
        pace = speed * typical / level * np.exp(rng.normal(0, 0.7, n))
        objects[:, i, :3] = retina.rays[pixel] / level[:, None]
        objects[:, i, 3:6] = pace[:, None] * _directions(rng, n)
        objects[:, i, 6] = pace * level * rng.normal(0, 0.5, n)
        center = retina.rays[pixel, :2] / retina.half_width
        surfaces.append(_paint(retina, _draw_leaves(center, radii[:, i], level, rng)))

    turning = speed * typical * np.exp(rng.normal(-0.7, 1, n))
    spin = free * turning[:, None] * _directions(rng, n) * [1, 1, 0.5]
    spin += fixating * tracking_spin(retina.rays[-1] / nearness[:, -1:], -observer)
    if n_objects:
        spin += pursuing * tracking_spin(
            objects[:, 0, :3], objects[:, 0, 3:6] - observer
        )

    flow = retina.flow(nearness, -observer, -spin)
    labels = np.zeros((n, retina.size**2), dtype=np.int16)
    for i, surface in enumerate(surfaces):
        own = objects[:, i, 6:] * [0, 0, 1]
        velocity = objects[:, i, 3:6] - np.cross(own, objects[:, i, :3]) - observer
        seen = (surface > nearness)[:, :-1]
        np.copyto(flow, retina.flow(surface, velocity, own - spin), where=seen[:, None])
        np.copyto(labels, i + 1, where=seen)
        nearness = np.maximum(nearness, surface)
    factors = np.hstack([observer, spin, objects.reshape(n, -1)])
    return Scenes(flow.reshape(n, -1), factors, nearness[:, :-1], labels, gazes)
