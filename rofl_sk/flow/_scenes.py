"""Scenes and their factors: the columns, their rules, and how they are drawn."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rofl_sk._fields.geometry import (
    disc_coverage,
    eye_rotations,
    fixation_points,
    flow_basis,
    gaze_limit,
    points_on_rays,
    retinal_rays,
    to_eye,
)

CATEGORIES = ("fixate", "transl", "obj", "pursuit")
_SPEEDS = (0.01, 1.0)
_DEPTHS = (0.5, 1.0)
_MAX_REDRAWS = 1000
_GAZE_LINE_TOLERANCE = 1e-4  # passes factors that were stored as float32 or text


@dataclass(frozen=True)
class World:
    """What all scenes of one data set share, and the layout of their factors."""

    category: str
    n_objects: int
    size: int
    fov: float
    object_radius: float

    @cached_property
    def rays(self) -> np.ndarray:
        return retinal_rays(self.size, self.fov)

    @cached_property
    def basis(self) -> np.ndarray:
        return flow_basis(self.rays)

    @property
    def observer_moves(self) -> bool:
        return self.category != "obj"

    @property
    def position_columns(self) -> list[slice]:
        first = 5 if self.observer_moves else 2
        return [slice(i, i + 3) for i in range(first, first + 6 * self.n_objects, 6)]

    @property
    def velocity_columns(self) -> list[slice]:
        """The observer's velocity, if it moves, then each object's."""
        observer = [slice(2, 5)] if self.observer_moves else []
        return observer + [slice(c.stop, c.stop + 3) for c in self.position_columns]

    def factor_names(self, polar: bool = False) -> list[str]:
        position = ["alpha_x", "alpha_y", "z"] if polar else ["x", "y", "z"]
        velocity = ["speed", "theta", "phi"] if polar else ["vx", "vy", "vz"]
        names = ["fix_x", "fix_y"]
        if self.observer_moves:
            names += [f"self_{name}" for name in velocity]
        for i in range(self.n_objects):
            names += [f"obj{i}_{name}" for name in position + velocity]
        return names


def to_polar(world: World, factors: np.ndarray) -> np.ndarray:
    """Turn Cartesian factors into speeds, directions and retinal angles."""
    polar = factors.copy()
    for columns in world.velocity_columns:
        x, y, z = factors[:, columns].T
        lateral = np.hypot(x, y)
        spherical = [np.hypot(lateral, z), np.arctan2(lateral, z), np.arctan2(y, x)]
        polar[:, columns] = np.column_stack(spherical)
    rotations = eye_rotations(factors[:, :2])
    for columns in world.position_columns:
        seen = to_eye(rotations, factors[:, columns])
        polar[:, columns][:, :2] = np.arctan2(seen[:, :2], seen[:, 2:])
    if world.category == "pursuit":  # rounding must not pass for a factor that varies
        polar[:, world.position_columns[0]][:, :2] = 0
    return polar


def to_cartesian(world: World, polar: np.ndarray) -> np.ndarray:
    """Undo `to_polar`."""
    factors = polar.copy()
    for columns in world.velocity_columns:
        speed, theta, phi = polar[:, columns].T
        _refuse(speed < 0, "a speed must not be negative")
        factors[:, columns] = _velocities(speed, np.cos(theta), np.sin(theta), phi)
    rotations = eye_rotations(polar[:, :2])
    for columns in world.position_columns:
        rays = fixation_points(np.tan(polar[:, columns][:, :2]))
        factors[:, columns] = points_on_rays(rotations, rays, polar[:, columns][:, 2])
    return factors


def sort_objects(world: World, factors: np.ndarray) -> np.ndarray:
    """Renumber the objects by the column, the row and the depth of their centres.

    A pursued object keeps its number.
    """
    positions = world.position_columns[world.category == "pursuit" :]
    if len(positions) < 2:
        return factors
    first, shape = positions[0].start, (len(factors), len(positions), 6)
    x, y, depth = to_polar(world, factors)[:, first:].reshape(shape).T[:3]
    pixel = np.radians(2 * world.fov) / (world.size - 1)
    column, row = np.rint((np.array([x, y]) + np.radians(world.fov)) / pixel)
    order = np.lexsort((depth.T, row.T, column.T))[..., None]
    objects = np.take_along_axis(factors[:, first:].reshape(shape), order, axis=1)
    return np.hstack([factors[:, :first], objects.reshape(len(factors), -1)])


def _velocities(
    speed: np.ndarray, cos_theta: np.ndarray, sin_theta: np.ndarray, phi: np.ndarray
) -> np.ndarray:
    direction = [sin_theta * np.cos(phi), sin_theta * np.sin(phi), cos_theta]
    return speed[:, None] * np.column_stack(direction)


def _refuse(broken: np.ndarray, rule: str) -> None:
    rows = np.flatnonzero(broken)
    if len(rows):
        more = f" and {len(rows) - 10} more" if len(rows) > 10 else ""
        raise ValueError(
            f"Impossible factors in rows {rows[:10].tolist()}{more} "
            f"(counted from 0): {rule}."
        )


def check_finite(factors: np.ndarray) -> None:
    """Name the rows that hold NaN or infinity."""
    _refuse(~np.isfinite(factors).all(axis=1), "no factor may be NaN or inf, or masked")


def check_scenes(world: World, factors: np.ndarray) -> None:
    """Name the rows of Cartesian factors that describe no scene, and the rule."""
    gaze, limit = factors[:, :2], gaze_limit(world.fov)
    _refuse(
        np.abs(gaze).sum(axis=1) >= limit * (1 - 1e-12),
        "part of the gaze misses the wall unless |fix_x| + |fix_y| < 1 / tan(fov) "
        f"= {limit:.4g}",
    )
    for i, columns in enumerate(world.position_columns):
        _refuse(
            factors[:, columns][:, 2] <= 0,
            f"an object lies in front of the eye, so obj{i}_z must be positive",
        )
    if world.category == "pursuit":
        target = factors[:, world.position_columns[0]]
        miss = np.abs(target[:, :2] - target[:, 2:] * gaze).max(axis=1)
        _refuse(
            miss > _GAZE_LINE_TOLERANCE * max(1, limit),
            "a pursued object lies on the gaze line, so (obj0_x, obj0_y) must equal "
            "obj0_z * (fix_x, fix_y)",
        )


def _propose(world: World, n_scenes: int, rng: np.random.Generator) -> np.ndarray:
    factors = np.empty((n_scenes, len(world.factor_names())))
    a, b = rng.uniform(-0.5, 0.5, (2, n_scenes)) * gaze_limit(world.fov)
    factors[:, 0], factors[:, 1] = a + b, a - b  # a square turned into the diamond
    for columns in world.velocity_columns:
        height = rng.uniform(-1, 1, n_scenes)
        factors[:, columns] = _velocities(
            rng.uniform(*_SPEEDS, n_scenes),
            height,
            np.sqrt(1 - height**2),
            rng.uniform(-np.pi, np.pi, n_scenes),
        )
    rotations = eye_rotations(factors[:, :2])
    for i, columns in enumerate(world.position_columns):
        row, column = rng.integers(1, world.size - 1, (2, n_scenes))
        rays = world.rays[row * world.size + column]
        if world.category == "pursuit" and i == 0:
            rays[:] = (0, 0, 1)
        depth = rng.uniform(*_DEPTHS, n_scenes)
        factors[:, columns] = points_on_rays(rotations, rays, depth)
    return factors


def min_object_pixels(size: int) -> int:
    """Return how many pixels make an object large enough: 4 at size 17, 11 at 33."""
    return max(math.ceil(size**2 / 100), min(4, math.ceil(4 * size**2 / 17**2)))


def _objects_are_large(world: World, factors: np.ndarray) -> np.ndarray:
    n = world.n_objects
    needed = n if n < 2 else min(n - 1, n // 2 + 1)  # 1, 3 and 5 of 2, 4 and 8
    rotations = eye_rotations(factors[:, :2])
    large = np.zeros(len(factors), dtype=int)
    for columns in world.position_columns:
        covered = disc_coverage(
            rotations, factors[:, columns], world.object_radius, world.rays
        )
        large += covered.sum(axis=1, dtype=np.int32) >= min_object_pixels(world.size)
    return large >= needed


def draw_scenes(world: World, n_scenes: int, rng: np.random.Generator) -> np.ndarray:
    """Draw Cartesian factors, redrawing the scenes whose objects are too small."""
    kept, missing = [], n_scenes
    for _ in range(_MAX_REDRAWS):
        factors = _propose(world, n_scenes + n_scenes // 5, rng)
        kept.append(factors[_objects_are_large(world, factors)][:missing])
        missing -= len(kept[-1])
        if not missing:
            return np.concatenate(kept)
    raise ValueError(
        f"Objects of radius {world.object_radius} hardly ever cover the "
        f"{min_object_pixels(world.size)} pixels that a scene needs at size="
        f"{world.size} and fov={world.fov}. Raise object_radius or change fov."
    )
