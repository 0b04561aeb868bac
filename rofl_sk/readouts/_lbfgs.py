"""Preconditioned L-BFGS on many independent problems at once.

SciPy's takes one problem at a time. Stepping them together turns their passes over a
shared design into one matrix product, and each stops as soon as it has converged.
"""

from typing import Protocol, Self

import numpy as np

_MEMORY = 8
_SUFFICIENT_FALL = 1e-4
_ROUNDINGS = 1000

_History = list[tuple[np.ndarray, np.ndarray, np.ndarray]]
"""For each recent step: the move, the gradient's change, and 1 / their product."""


class Problems(Protocol):
    """Losses to minimise. Every array has a row for each problem."""

    def take(self, which: np.ndarray) -> Self:
        """Return some of the problems."""

    def loss_and_gradient(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Set any parameters that have a closed form, in place, and evaluate."""

    def precondition(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Multiply by an approximation to the inverse Hessian at `x`."""

    def rounding(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the least decrease that the loss, and its gradient, can resolve."""


def _direction(
    problems: Problems, x: np.ndarray, gradient: np.ndarray, history: _History
) -> np.ndarray:
    """Run the two-loop recursion."""
    q, weights = -gradient, []
    for move, change, rho in reversed(history):
        weights.append(rho * np.vecdot(move, q))
        q -= weights[-1][:, None] * change
    q = problems.precondition(x, q)
    for move, change, rho in history:
        q += (weights.pop() - rho * np.vecdot(change, q))[:, None] * move
    return q


def minimize(
    problems: Problems, start: np.ndarray, tolerance: float, max_iter: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Step until a loss would fall by less than `tolerance` times itself.

    Under a heavy penalty the whole possible fall is small, and most of it is still
    taken. Returns the solutions, a mask of the problems that ran out of steps, and a
    mask of those that rounding error stopped.
    """
    solutions, active = start.copy(), np.arange(len(start))
    loss, gradient = problems.loss_and_gradient(solutions)
    step, first_fall, last_fall = np.ones((3, len(start)))
    blurred = np.zeros(len(start), dtype=bool)
    history: _History = []
    for iteration in range(max_iter):
        x = solutions[active]
        move = step[:, None] * _direction(problems, x, gradient, history)
        fall = -np.vecdot(gradient, move)
        first_fall = first_fall if iteration else fall
        unseen, floor = problems.rounding()
        # A step too small to show in the loss needs no test if it would be the last.
        trusted = (fall < unseen) & (step == 1) & (iteration > 0)
        left = fall * np.where(trusted, np.clip(fall / last_fall, 0.01, 1), 1)
        going = left > np.maximum(np.minimum(tolerance * loss, first_fall / 100), floor)
        solutions[active[trusted & ~going]] += move[trusted & ~going]
        blurred[active] = (floor > tolerance * loss) | (step < 1)
        if not going.all():
            state = active, x, move, fall, first_fall, loss, gradient, step
            active, x, move, fall, first_fall, loss, gradient, step = (
                values[going] for values in state
            )
            if not len(active):
                break
            history = [(s[going], y[going], rho[going]) for s, y, rho in history]
            problems = problems.take(going)

        x += move
        new_loss, new_gradient = problems.loss_and_gradient(x)
        # The gradients still measure a change that the losses are too coarse for.
        rise, coarse = new_loss - loss, _ROUNDINGS * problems.rounding()[0]
        by_gradients = np.vecdot(gradient + new_gradient, move) / 2
        rise = np.where(np.maximum(abs(rise), fall) < coarse, by_gradients, rise)
        accepted = rise <= -_SUFFICIENT_FALL * fall
        change = np.where(accepted[:, None], new_gradient - gradient, 0)
        curvature = np.vecdot(move, change)
        rho = 1 / np.where(curvature > 1e-8 * fall, curvature, np.inf)
        history = [*history[1 - _MEMORY :], (move, change, rho)]
        # A refused step shrinks to the lowest point of a parabola, within bounds.
        excess = np.fmax(rise, 0) + fall
        step = np.where(accepted, 1, step * np.maximum(fall / excess / 2, 0.1))
        solutions[active[accepted]] = x[accepted]
        loss = np.where(accepted, new_loss, loss)
        gradient, last_fall = gradient + change, fall
    return solutions, np.isin(np.arange(len(start)), active), blurred
