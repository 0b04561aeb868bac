"""The schedules of β and the learning rate. Progress runs from 0 to 1."""

import math

_BETA_START, _ANNEAL_START, _ANNEAL_END = 1e-4, 0.01, 0.51


def is_annealing(progress: float) -> bool:
    return progress < _ANNEAL_END


def annealed_beta(progress: float, beta: float) -> float:
    """Hold β near zero for 1% of the schedule, then raise it over the next 50%."""
    start = min(_BETA_START, beta)
    rise = (progress - _ANNEAL_START) / (_ANNEAL_END - _ANNEAL_START)
    return start + (beta - start) * min(max(rise, 0), 1)


def learning_rate(progress: float, lr: float, warm_up: float, endless: bool) -> float:
    """Warm up linearly, then follow a cosine down to lr / 200.

    An `endless` run has no end to aim at, so it decays as an inverse square root.
    """
    if progress < warm_up:
        return lr * progress / warm_up
    done = (progress - warm_up) / (1 - warm_up)
    if endless:
        return lr / math.sqrt(1 + 30 * done)
    return lr * (0.005 + 0.995 * (1 + math.cos(math.pi * min(done, 1))) / 2)
