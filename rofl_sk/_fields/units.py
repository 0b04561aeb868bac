"""Flow is in rad/s everywhere. These checks notice stimuli that are not."""

import numpy as np

from rofl_sk._reporting import warn

RADIANS_PER_DEGREE = np.pi / 180
LARGEST_COMPONENT = 2.0
"""What ``scale="auto"`` makes of a stimulus's largest component."""

RESCALED = (
    'scale="auto", the default of Hyperflow and UniformMotion, which makes the largest '
    "component 2 whatever the speed. A model that takes rad/s then sees other speeds "
    "than the experiment's. Give the stimulus scale=np.pi / 180 for true rad/s."
)
_MOST_ROWS, _SAMPLE_ROWS = 2**17, 1000
_USUAL_SPEEDS = 0.5, 170.0  # deg/s


def looks_rescaled(flow: np.ndarray) -> bool:
    """Tell whether a field peaks at exactly `LARGEST_COMPONENT`, as "auto" makes it."""
    flow, axes = flow[:_MOST_ROWS], tuple(range(1, flow.ndim))
    if flow.dtype.kind != "f":
        return False
    peaks = np.maximum(flow.max(axis=axes), -flow.min(axis=axes))
    return bool((peaks == LARGEST_COMPONENT).any())


def warn_if_rescaled(flow: np.ndarray) -> None:
    """Warn if flow that should be in rad/s seems to have been rescaled."""
    if looks_rescaled(flow):
        warn(f"The flow seems to have been rescaled by {RESCALED}")


def warn_of_units(fields: np.ndarray) -> None:
    """Warn of a stimulus (n, 2, rows, columns) that no experiment is likely to show."""
    warn_if_rescaled(fields)
    speeds = np.linalg.norm(fields[:: 1 + len(fields) // _SAMPLE_ROWS], axis=1)
    if speeds.any():
        fast = np.degrees(np.quantile(speeds[speeds > 0], 0.95))
        if not _USUAL_SPEEDS[0] < fast < _USUAL_SPEEDS[1]:
            warn(
                f"The flow is taken in rad/s, so its fast parts move at {fast:.3g} "
                "deg/s. Convert deg/s with np.radians, and multiply flow per frame by "
                "the frame rate."
            )
