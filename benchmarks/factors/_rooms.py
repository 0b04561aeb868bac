"""Heading and rotation through given depth maps."""

import numpy as np
import pandas as pd

from rofl_sk.flow import NaturalFlowGenerator

HEADING = ["self_vx", "self_vy", "self_vz"]
ROTATION = ["spin_x", "spin_y", "spin_z"]


def walk(depth_maps, n, seed, fov=45.0):
    """Return flow and its six causes, with the flow worked out here from the depths.

    Flow cannot tell a fast walk in a hall from a slow one in a cupboard. So each scene
    is scaled to a median depth of 1, and the observer crosses it at 0.5 a second.
    """
    generator = NaturalFlowGenerator(
        17, fov, depth_maps, n_objects=0, random_state=seed
    )
    depth = generator.sample_scenes(n).depth.reshape(n, -1)
    nearness = np.median(depth, axis=1, keepdims=True) / depth
    rng = np.random.default_rng(seed)
    heading = rng.standard_normal((n, 3))
    heading /= np.linalg.norm(heading, axis=1, keepdims=True)
    spin = rng.normal(0, 0.1, (n, 3))

    tangents = np.tan(np.radians(np.linspace(-fov, fov, 17)))
    x, y = (axis.ravel() for axis in np.meshgrid(tangents, tangents))
    rays = np.column_stack([x, y, np.ones_like(x)])
    motion = -0.5 * heading[:, None] * nearness[..., None]
    motion -= np.cross(spin[:, None], rays)
    flow = (motion[..., :2] - rays[:, :2] * motion[..., 2:]) / (1 + rays[:, :2] ** 2)
    causes = pd.DataFrame(np.hstack([heading, spin]), columns=HEADING + ROTATION)
    return flow.swapaxes(1, 2).reshape(n, -1).astype(np.float32), causes
