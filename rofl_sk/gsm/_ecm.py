"""Expectation conditional maximisation for a mixture of GSMs (Text S2)."""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from rofl_sk._memory import check_memory
from rofl_sk._reporting import patient_progress, warn
from rofl_sk._validation import check_number, check_option
from rofl_sk.gsm._batches import Batches, threaded_batches
from rofl_sk.gsm._distribution import Parameters, e_step, infer, invert_all
from rofl_sk.gsm._extrapolation import extrapolate
from rofl_sk.gsm._layout import Layout
from rofl_sk.gsm._m_step import Group, conjugate_gradient_step, expanded_step, scatter
from rofl_sk.gsm._starts import carry_over, initialize, noise_variance, second_moment

_EMPTY = 1e-10  # a covariance with less responsibility than this, in rows, is kept
_CYCLES_PER_JUMP = 4
_QUIET_SECONDS = 10.0  # how long a fit runs before verbose="auto" shows a bar


class Settings(NamedTuple):
    """How to fit; the fields are arguments of `solve_ecm`."""

    solver: str = "fixed-point"
    reg_covar: float = 1e-12
    tol: float = 1e-4
    max_iter: int = 200
    n_init: int = 1
    random_state: Any = None
    verbose: int | str = "auto"

    def check(self) -> None:
        """Refuse settings that are out of range."""
        check_option(self.solver, "solver", ["fixed-point", "cg"])
        check_number(self.reg_covar, "reg_covar", 1e-30)
        check_number(self.tol, "tol", 0)
        check_number(self.max_iter, "max_iter", 1, integer=True)
        check_number(self.n_init, "n_init", 1, integer=True)


class Solution(NamedTuple):
    """The outcome of `fit_mixture`."""

    parameters: Parameters
    history: list[float]  # the mean log-likelihood after each cycle
    converged: bool


class _Statistics(NamedTuple):
    """All that the fixed-point step needs to know of the rows."""

    log_likelihood: float  # its mean
    counts: np.ndarray  # Σ Q, (n_components,)
    scatters: list[np.ndarray]  # Σ r w x x', for each group


def _collect(batches: Batches, layout: Layout, parameters: Parameters) -> _Statistics:
    """Run the E-step in one pass over the rows, keeping nothing for any of them."""
    precisions = invert_all(layout, parameters)
    noises = [parameters.noise[columns] for columns in layout.columns]

    def sums(_: slice, batch: np.ndarray) -> list[np.ndarray]:
        found = e_step(batch, layout, parameters.weights, precisions)
        weights = found.responsibilities * found.row_weights
        scatters = map(scatter, found.outputs, weights, noises)
        return [found.log_likelihood.sum(), found.posterior.sum(axis=1), *scatters]

    total, counts, *scatters = batches.sum(sums)
    return _Statistics(float(total / len(batches.X)), counts, scatters)


def _maximize(found: _Statistics, layout: Layout, old: Parameters) -> Parameters:
    """Update the priors (S5), and take a fixed-point step on each free covariance."""
    covariances = list(old.covariances)
    for tie in layout.ties:
        total = (found.counts @ layout.members)[tie.groups].sum()
        if total >= _EMPTY:
            update = tie.pool(np.array([found.scatters[g] for g in tie.groups])) / total
            new = expanded_step(tie, old.covariances[tie.groups[0]], update)
            for group, covariance in zip(tie.groups, new, strict=True):
                covariances[group] = covariance
    weights = layout.prior_tie @ found.counts / found.counts.sum()
    return Parameters(weights, covariances, old.noise)


def _fixed_point_cycles(
    batches: Batches, layout: Layout, parameters: Parameters, tol: float
) -> Iterator[tuple[Parameters, float]]:
    """Yield the start and each cycle's parameters, with their mean log-likelihood.

    Every fourth cycle extrapolates, unless that would gain no more than `tol`.
    """
    found, path = _collect(batches, layout, parameters), [parameters]
    for cycle in count(1):
        yield parameters, found.log_likelihood
        parameters = _maximize(found, layout, parameters)
        path = [*path[-2:], parameters]
        if cycle % _CYCLES_PER_JUMP == 0:
            guess = extrapolate(path, layout)
            tried = _collect(batches, layout, guess)
            if tried.log_likelihood > found.log_likelihood + tol:
                parameters, found = guess, tried
                continue
        found = _collect(batches, layout, parameters)


def _published_cycles(
    batches: Batches, layout: Layout, parameters: Parameters
) -> Iterator[tuple[Parameters, float]]:
    """Yield the same, with a full E-step after each covariance's conjugate gradient."""
    found = infer(batches, layout, parameters)
    while True:
        yield parameters, float(found.log_likelihood.mean())
        for tie in layout.ties:
            _, (*covariances,), noise = parameters
            shares = layout.members.T[tie.groups] @ found.posterior.T
            if shares.sum() >= _EMPTY:
                groups = [
                    Group(batches, layout.columns[g], noise[layout.columns[g]], share)
                    for g, share in zip(tie.groups, shares, strict=True)
                ]
                new = conjugate_gradient_step(tie, groups, covariances[tie.groups[0]])
                for group, covariance in zip(tie.groups, new, strict=True):
                    covariances[group] = covariance
            weights = layout.prior_tie @ found.posterior.mean(axis=0)  # S5
            parameters = Parameters(weights, covariances, noise)
            found = infer(batches, layout, parameters)


def _run(
    batches: Batches, layout: Layout, start: Parameters, settings: Settings, bar: Any
) -> Solution:
    """Run cycles until one gains less than `tol` nats per row, or for `max_iter`."""
    if settings.solver == "cg":
        cycles = _published_cycles(batches, layout, start)
    else:
        cycles = _fixed_point_cycles(batches, layout, start, settings.tol)
    parameters, reached = next(cycles)
    history = [reached]
    for parameters, reached in islice(cycles, settings.max_iter):
        gain = reached - history[-1]
        history.append(reached)
        bar.set_postfix_str(f"{reached:.4f} nats, gain {gain:.1e}", refresh=False)
        bar.update()
        if abs(gain) < settings.tol:
            bar.total -= settings.max_iter - len(history[1:])
            return Solution(parameters, history[1:], converged=True)
    return Solution(parameters, history[1:], converged=False)


def _choose_starts(
    batches: Batches,
    layout: Layout,
    settings: Settings,
    earlier: tuple[Parameters, float] | None,
) -> list[Parameters]:
    rng = check_random_state(settings.random_state)
    moment = second_moment(batches)
    noise = noise_variance(moment, layout, settings.reg_covar)
    if earlier is None:
        return [initialize(moment, layout, noise, rng) for _ in range(settings.n_init)]
    # On rows unlike the earlier ones, one component would take them all and keep them.
    parameters, reg_covar = earlier
    starts = [
        carry_over(parameters, layout, noise, settings.reg_covar / reg_covar),
        initialize(moment, layout, noise, rng),
    ]
    return [max(starts, key=lambda s: _collect(batches, layout, s).log_likelihood)]


def check_size(X: np.ndarray) -> None:
    """Refuse rows too wide to fit, before their layout takes any memory."""
    check_memory(
        8 * 20 * X.shape[1] ** 2,
        f"A fit to rows of {X.shape[1]:,} columns",
        "Use fewer filters.",
    )


def fit_mixture(
    X: np.ndarray,
    layout: Layout,
    settings: Settings,
    earlier: tuple[Parameters, float] | None = None,
    start: Parameters | None = None,
) -> Solution:
    """Fit checked rows from several starts, and return the likeliest solution.

    `earlier` holds a fit to go on from, and the `reg_covar` that it had. `start`
    is used just as it is. A covariance that is in none of the layout's ties is kept.
    """
    with threaded_batches(X) as batches:
        starts = (
            [start] if start else _choose_starts(batches, layout, settings, earlier)
        )
        total = len(starts) * settings.max_iter
        with patient_progress(
            None, "ECM", settings.verbose, _QUIET_SECONDS, total=total, unit="cycle"
        ) as bar:
            solutions = [_run(batches, layout, s, settings, bar) for s in starts]
    best = max(solutions, key=lambda solution: solution.history[-1])
    if not best.converged:
        warn(
            f"The fit did not converge in max_iter={settings.max_iter} cycles. "
            "Raise max_iter or tol.",
            ConvergenceWarning,
        )
    return best
