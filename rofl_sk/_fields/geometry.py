"""The eye, its retina and the flow of a plane (Vafaii et al. 2023, section 13).

The eye is at the origin and a wall fills the plane Z = 1. Every surface is a plane
parallel to the wall, so its flow is linear in one 3 x 3 matrix, and a disc's outline
is a conic. Both are then matrix products with tables that depend on the retina alone.
"""

import numpy as np

from rofl_sk._fields.layout import Size, sample_angles


def retinal_rays(size: Size, fov: float) -> np.ndarray:
    """Return each pixel's direction (tan α_x, tan α_y, 1), shape (n_pixels, 3)."""
    x, y = np.meshgrid(*(np.tan(np.deg2rad(a)) for a in sample_angles(size, fov)))
    return np.column_stack([x.ravel(), y.ravel(), np.ones(x.size)])


def gaze_limit(fov: float) -> float:
    """Return the bound on |fix_x| + |fix_y| that keeps rays on the wall (Eq. 36)."""
    return float(1 / np.tan(np.deg2rad(fov)))


def fixation_points(gaze: np.ndarray) -> np.ndarray:
    """Return the wall points (fix_x, fix_y, 1), shape (n, 3), of gazes (n, 2)."""
    return np.column_stack([gaze, np.ones(len(gaze))])


def eye_rotations(gaze: np.ndarray) -> np.ndarray:
    """Return the rotations (n, 3, 3) from eye to world coordinates (Eq. 23)."""
    points = fixation_points(gaze)
    x, y, z = (points / np.linalg.norm(points, axis=1, keepdims=True)).T
    k = 1 / (1 + z)
    rows = [
        [1 - k * x * x, -k * x * y, x],
        [-k * x * y, 1 - k * y * y, y],
        [-x, -y, z],
    ]
    return np.moveaxis(np.array(rows), -1, 0)


def to_eye(rotations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Express world vectors (n, 3) in eye coordinates."""
    return np.einsum("nji,nj->ni", rotations, vectors)


def points_on_rays(
    rotations: np.ndarray, rays: np.ndarray, depth: np.ndarray
) -> np.ndarray:
    """Return the world points (n, 3) at which eye rays (n, 3) reach Z = depth."""
    world = np.einsum("nij,nj->ni", rotations, rays)
    return world / world[:, 2:] * depth[:, None]


def tracking_spin(points: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    """Return the angular velocity (n, 3) that holds moving points still (Eq. 32)."""
    return np.cross(points, velocities) / np.sum(points**2, axis=1, keepdims=True)


def plane_motion(
    rotations: np.ndarray, velocity: np.ndarray, spin: np.ndarray, depth: np.ndarray
) -> np.ndarray:
    """Return A, shape (n, 3, 3), such that dp/dt = A p on the plane Z = depth.

    This is Eq. 28, with the sign of Eq. 21-22 for the entry that it misprints.
    `velocity` is the plane's, relative to the eye, and `spin` is the eye's.
    """
    motion = to_eye(rotations, velocity / depth[:, None])[:, :, None] * rotations[:, 2:]
    eye_spin = to_eye(rotations, spin)
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        motion[:, i, j] += eye_spin[:, k]
        motion[:, j, i] -= eye_spin[:, k]
    return motion


def flow_basis(rays: np.ndarray) -> np.ndarray:
    """Return the flow in rad/s of each entry of A, shape (9, 2 * size²) (Eq. 30)."""
    basis = np.zeros((3, 3, 2, len(rays)))
    for axis in (0, 1):
        slope = rays.T / (1 + rays[:, axis] ** 2)
        basis[axis, :, axis] = slope
        basis[2, :, axis] = -rays[:, axis] * slope
    return basis.reshape(9, -1)


def disc_coverage(
    rotations: np.ndarray, centers: np.ndarray, radius: float, rays: np.ndarray
) -> np.ndarray:
    """Return which rays cross each disc strictly within its radius, (n, size²)."""
    # For a world ray w: |Z w_xy - (X, Y) w_z|² < (radius w_z)².
    w_z = rotations[:, 2:]
    offset = centers[:, 2, None, None] * rotations[:, :2] - centers[:, :2, None] * w_z
    conic = offset.mT @ offset - radius**2 * w_z.mT * w_z
    products = (rays[:, :, None] * rays[:, None]).reshape(-1, 9)
    return conic.reshape(-1, 9) @ products.T < 0
