"""From Cartesian factors to what each pixel sees: flow, depth and objects."""

import numpy as np
from sklearn.utils import gen_batches

from rofl_sk._fields.geometry import (
    disc_coverage,
    eye_rotations,
    fixation_points,
    plane_motion,
    tracking_spin,
)
from rofl_sk.flow._scenes import World

# In float32 a scene's last digits would depend on its place in the batch. Blocks that
# stay in the processor's cache make float64 cheap.
_BLOCK_PIXELS = 2**14


def _surface_labels(world: World, factors: np.ndarray) -> np.ndarray:
    """Return what each pixel sees, (n, size²): 0 for the wall, i + 1 for object i."""
    rotations = eye_rotations(factors[:, :2])
    labels = np.zeros((len(factors), len(world.rays)), dtype=np.int16)
    nearest: np.ndarray | float = np.nextafter(1.0, 2.0)  # a disc on the wall shows
    for label, columns in enumerate(world.position_columns, start=1):
        centers = factors[:, columns]
        seen = disc_coverage(rotations, centers, world.object_radius, world.rays)
        seen &= centers[:, 2:] < nearest
        np.copyto(labels, label, where=seen)
        if label < world.n_objects:
            nearest = np.where(seen, centers[:, 2:], nearest)
    return labels


def render_flow(world: World, factors: np.ndarray, out: np.ndarray) -> None:
    """Write the flow in rad/s into `out`, float32 of shape (n, 2 * size²)."""
    n = len(factors)
    rotations = eye_rotations(factors[:, :2])
    velocities = [factors[:, columns] for columns in world.velocity_columns]
    observer = velocities.pop(0) if world.observer_moves else np.zeros((n, 3))
    centers = [factors[:, columns] for columns in world.position_columns]
    if world.category == "fixate":
        spin = tracking_spin(fixation_points(factors[:, :2]), -observer)
    elif world.category == "pursuit":
        spin = tracking_spin(centers[0], velocities[0] - observer)
    else:
        spin = np.zeros((n, 3))
    wall = plane_motion(rotations, -observer, spin, np.ones(n)).reshape(n, 9)
    discs = [
        plane_motion(rotations, velocity - observer, spin, center[:, 2]).reshape(n, 9)
        for center, velocity in zip(centers, velocities, strict=True)
    ]
    labels = _surface_labels(world, factors)
    for rows in gen_batches(n, max(1, _BLOCK_PIXELS // world.size**2)):
        flow = (wall[rows] @ world.basis).reshape(-1, 2, world.size**2)
        for label, disc in enumerate(discs, start=1):
            layer = (disc[rows] @ world.basis).reshape(flow.shape)
            np.copyto(flow, layer, where=labels[rows, None] == label)
        out[rows] = flow.reshape(len(flow), -1)


def render_masks(world: World, factors: np.ndarray, out: np.ndarray) -> None:
    """Write where each object is seen into `out`, bool (n, n_objects, size, size)."""
    labels = _surface_labels(world, factors)[:, None]
    out[:] = (labels == np.arange(1, world.n_objects + 1)[:, None]).reshape(out.shape)


def render_depth(world: World, factors: np.ndarray, out: np.ndarray) -> None:
    """Write the world Z of the surface seen into `out`, (n, size, size)."""
    planes = [factors[:, columns][:, 2] for columns in world.position_columns]
    depths = np.column_stack([np.ones(len(factors)), *planes])
    labels = _surface_labels(world, factors)
    out[:] = np.take_along_axis(depths, labels, axis=1).reshape(out.shape)
