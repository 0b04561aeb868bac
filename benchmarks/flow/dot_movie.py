"""Write flow as dot movies, and measure what VideoFlow reads back.

Usage: python -m benchmarks.flow.dot_movie
"""

import tempfile

import numpy as np

from benchmarks._table import print_table
from benchmarks.cells._mt_cells import hyperflow, smooth_flow
from rofl_sk.flow import VideoFlow, write_dot_movie

N_FRAMES = 40
RIGS = [
    (20, 60, 4, 0.5),
    (20, 120, 4, 0.5),
    (10, 60, 4, 0.5),
    (20, 60, 1, 0.5),
    (20, 60, 4, 0.1),
]


def error(stimulus, pixels_per_degree, frame_rate, density, lifetime):
    """Return the mean endpoint error over the mean speed."""
    flow = np.radians(stimulus(5 * N_FRAMES, seed=0)[::5]).reshape(-1, 2, 17, 17)
    rig = {
        "pixels_per_degree": pixels_per_degree,
        "frame_rate": frame_rate,
        "verbose": 0,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/dots.mkv"
        write_dot_movie(
            path, flow, density=density, lifetime=lifetime, random_state=0, **rig
        )
        again = VideoFlow(**rig).transform(path).reshape(flow.shape)
    errors, speeds = (np.linalg.norm(f[1:], axis=1) for f in (again - flow, flow))
    return errors.mean() / speeds.mean()


def main():
    header = ["pixels/deg", "Hz", "dots/deg²", "lifetime (s)", "smooth", "hyperflow"]
    rows = [
        [*map(str, rig), *(f"{error(s, *rig):.0%}" for s in (smooth_flow, hyperflow))]
        for rig in RIGS
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main()
