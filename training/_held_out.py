"""Scenes that no model was trained or designed on, and scores on them."""

from functools import cache

import numpy as np

from rofl_sk import DCIScorer, ROFLGenerator
from rofl_sk.benchmark import load_task

SEED = 2023


@cache
def held_out(**options):
    """Return (X, y) to fit the probe on, and as many other scenes to test it on."""
    task = load_task("fixate-1", **options)
    return task.probe, task.test


def dci(encode):
    """Return the DCI result of a function of flow, as `score_on_causes` finds it."""
    (X_probe, y_probe), (X_test, y_test) = held_out()
    return DCIScorer().fit(encode(X_probe), y_probe).evaluate(encode(X_test), y_test)


@cache
def wall_subspace():
    """The few dimensions that hold every field without an object, as rows."""
    walls, _ = ROFLGenerator(n_objects=0, random_state=SEED).sample(2_000)
    _, sizes, axes = np.linalg.svd(walls, full_matrices=False)
    return axes[sizes > 1e-4 * sizes[0]]


def has_object(X):
    """Tell which fields have a sharp edge that no wall explains.

    After the best wall is taken away, the largest step between neighbouring pixels
    must be over 10 times the median step, and over a quarter of the mean speed.
    """
    wall = wall_subspace()
    rest = (X - X @ wall.T @ wall).reshape(-1, 2, 17, 17)
    steps = [np.linalg.norm(np.diff(rest, axis=a), axis=1) for a in (2, 3)]
    steps = np.hstack([step.reshape(len(X), -1) for step in steps])
    speed = np.linalg.norm(X.reshape(len(X), 2, -1), axis=1).mean(axis=1)
    return steps.max(axis=1) > np.maximum(10 * np.median(steps, axis=1), speed / 4)
