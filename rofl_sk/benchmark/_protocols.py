"""The stimuli of virtual physiology, as rows of flow in rad/s.

The observer's axes are x to the right, y up and z ahead. `rays` are the retina's, from
`retinal_rays`.
"""

import numpy as np

from rofl_sk._fields.geometry import flow_basis
from rofl_sk._fields.hyperflow import hyperflow

CLOUD = (0.1, 0.5)  # m: the nearest and furthest dots
TRANSLATION_SPEED = 0.15  # m/s
ROTATION_SPEED = np.radians(20)  # rad/s
SPIRAL_RATE = 0.5  # per second
SPIRAL_ANGLES = np.arange(0, 360, 45)
MOTION_DIRECTIONS = np.arange(0, 360, 22.5)
SPEEDS = np.array([0, 0.5, 1, 2, 4, 8, 16, 32])  # deg/s, as in DeAngelis and Uka (2003)

_AROUND = [(a, e) for e in (-45, 0, 45) for a in range(-135, 181, 45)]
HEADINGS = np.array([(0, -90), *_AROUND, (0, 90)])  # azimuth and elevation, in degrees


def unit_vectors(headings: np.ndarray) -> np.ndarray:
    """Turn (azimuth, elevation) in degrees into (x, y, z). (0, 0) is ahead."""
    azimuth, elevation = np.radians(headings).T
    level = np.cos(elevation)
    return np.column_stack(
        [level * np.sin(azimuth), np.sin(elevation), level * np.cos(azimuth)]
    )


def translation_flow(
    velocities: np.ndarray, depths: np.ndarray, rays: np.ndarray
) -> np.ndarray:
    """Return the flow of an observer's velocities (n, 3) past depths (n, pixels)."""
    at_unit_depth = -velocities @ flow_basis(rays)[2::3]
    return at_unit_depth / np.tile(depths, 2)


def rotation_flow(spins: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Return the flow of an observer's spins (n, 3), by the right-hand rule."""
    # The axes are left-handed, so points move by +spin × p, where -spin × p is usual.
    motion = np.cross(spins[:, None], np.eye(3)).swapaxes(1, 2)
    return motion.reshape(-1, 9) @ flow_basis(rays)


def cloud_flow(
    velocities: np.ndarray, rays: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each velocity's flow through a new cloud, with a dot at each pixel."""
    depths = rng.uniform(*CLOUD, (len(velocities), len(rays)))
    return translation_flow(velocities, depths, rays)


def focus_flow(
    n: int, rays: np.ndarray, fov: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return flow through clouds at varied speeds, and its focus (n, 2) in degrees."""
    focus = rng.uniform(-fov, fov, (n, 2))
    ahead = np.column_stack([np.tan(np.radians(focus)), np.ones(n)])
    speeds = TRANSLATION_SPEED * rng.uniform(0.5, 1.5, (n, 1))
    velocities = speeds * ahead / np.linalg.norm(ahead, axis=1, keepdims=True)
    return cloud_flow(velocities, rays, rng), focus


def _linear_flow(coefficients: np.ndarray, size: int, fov: float) -> np.ndarray:
    n = len(coefficients)
    fields = hyperflow(
        coefficients, np.zeros((n, 2)), np.full((n, 1), np.inf), size, fov
    )
    return np.radians(fields).reshape(n, -1)


def spiral_flow(size: int, fov: float) -> np.ndarray:
    """Return the spirals: 0° expands, 90° turns anticlockwise and 180° contracts."""
    angles = np.radians(SPIRAL_ANGLES)
    coefficients = np.zeros((len(angles), 6))
    coefficients[:, 2:4] = np.column_stack([np.cos(angles), np.sin(angles)])
    return _linear_flow(SPIRAL_RATE * coefficients, size, fov)


def walking_flow(n: int, rays: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the self-motion on which the controls are fitted.

    The observer moves at 0.5 to 1.5 m/s and turns at up to 10 deg/s, each in any
    direction. A wall stands 2 to 32 m ahead, and half of the scenes have level ground
    1.6 m below the eye.
    """
    directions = rng.normal(size=(2, n, 3))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    wall = 2 ** rng.uniform(1, 5, (n, 1))
    ground = rng.integers(2, size=(n, 1)) * -rays[:, 1] / 1.6
    depths = 1 / np.maximum(1 / wall, ground)
    velocities = rng.uniform(0.5, 1.5, (n, 1)) * directions[0]
    spins = np.radians(rng.uniform(0, 10, (n, 1))) * directions[1]
    return translation_flow(velocities, depths, rays) + rotation_flow(spins, rays)
