"""The fixed sets of scenes on which models are scored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from rofl_sk._validation import check_number, check_option
from rofl_sk.flow import NaturalFlowGenerator, ROFLGenerator

N_SAMPLES = 20_000
# Far from the seeds that people train with.
_SEEDS = {"probe": 1_618_033_988, "test": 2_718_281_828}


@dataclass(frozen=True)
class Task:
    """A generator of scenes. Whatever changes its scenes must raise `version`."""

    generator: Callable[..., Any]
    noise: float = 0.0
    factors: str = "."  # a pattern for the names of those that are scored
    version: int = 1

    def sample(self, n_samples: int, seed: int) -> tuple[np.ndarray, pd.DataFrame]:
        X, y = self.generator(random_state=seed).sample(n_samples)
        if self.noise:
            speeds = np.linalg.norm(X.reshape(len(X), 2, -1), axis=1).mean(axis=1)
            draws = np.random.RandomState(seed + 1).standard_normal(X.shape)
            X += self.noise * speeds[:, None] * draws
        return X, y.filter(regex=self.factors)


TASKS = {
    "fixate-0": Task(partial(ROFLGenerator, "fixate", 0)),
    "fixate-1": Task(partial(ROFLGenerator, "fixate", 1)),
    "fixate-2": Task(partial(ROFLGenerator, "fixate", 2, object_order="left_to_right")),
    "transl-0": Task(partial(ROFLGenerator, "transl", 0)),
    "transl-1": Task(partial(ROFLGenerator, "transl", 1)),
    "pursuit-1": Task(partial(ROFLGenerator, "pursuit", 1)),
    "obj-1": Task(partial(ROFLGenerator, "obj", 1)),
    "fixate-1-noise": Task(partial(ROFLGenerator, "fixate", 1), noise=0.1),
    # Its objects may be hidden or smaller than a pixel, so only the eye is scored.
    "natural": Task(NaturalFlowGenerator, factors="^(self_v|spin_)"),
}


def check_task(name: str, n_samples: int) -> int:
    """Refuse an unknown task or too few scenes, and return their number."""
    check_option(name, "A task", TASKS)
    return check_number(n_samples, "n_samples", 2, integer=True)


def load_task(name: str, *, n_samples: int = N_SAMPLES) -> Bunch:
    """Return the scenes of one task of :func:`score_on_causes`.

    Parameters
    ----------
    name : str
        One of the tasks in :ref:`tasks`.
    n_samples : int, default=20_000
        The number of scenes in each part. Fewer are the first of more.

    Returns
    -------
    Bunch
        ``probe``, on which the probe is fitted, and ``test``, each a pair of flow in
        rad/s, of shape (n_samples, 578), and factors; and the task's ``version``.

    Examples
    --------
    >>> from rofl_sk.benchmark import load_task
    >>> X, y = load_task("obj-1", n_samples=100).test
    >>> X.shape, y.shape
    ((100, 578), (100, 8))
    """
    n_samples = check_task(name, n_samples)
    task = TASKS[name]
    parts = {part: task.sample(n_samples, seed) for part, seed in _SEEDS.items()}
    return Bunch(**parts, version=task.version)
