"""The schedules of β and the learning rate. Progress runs from 0 to 1."""

import math

_BETA_START, _ANNEAL_START = 1e-4, 0.01


def is_annealing(progress: float, annealing: float = 0.5) -> bool:
    return annealing > 0 and progress < _ANNEAL_START + annealing


def annealed_beta(progress: float, beta: float, annealing: float = 0.5) -> float:
    """Hold β near zero for 1% of the schedule, then raise it over `annealing` of it."""
    if not is_annealing(progress, annealing):
        return beta
    start = min(_BETA_START, beta)
    return start + (beta - start) * max(progress - _ANNEAL_START, 0) / annealing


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
