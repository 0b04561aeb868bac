"""Warnings that a recording, or the way that it is split, cannot support a score."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import fft, stats

from rofl_sk._held_out import mean_by, summing
from rofl_sk._moments import center_observed, divide, mean_of_defined
from rofl_sk._reporting import warn
from rofl_sk.benchmark._experiment import (
    Experiment,
    first_rows,
    first_showing,
    number_rows,
    number_runs,
)
from rofl_sk.benchmark._folds import FEW_CONDITIONS
from rofl_sk.benchmark._plan import Plan
from rofl_sk.benchmark._recurrence import (
    rows_recur,
    sequences_recur,
    sketch,
    trials_recur,
)

_N_NEURONS, _N_ROWS = 50, 10_000  # enough to look at
_LEAST_SCORED, _MOST_BLANK = 0.25, 0.6  # of the bins
_MOST_COPIED = 0.2  # of the bins; conditions such as a speed of 0 may share a row
_ALIKE = 0.3  # a serial correlation
_FEWEST_BLOCKS, _FEWEST_LAGS = 8, 20
_ROUNDING = 1e-4  # of a whitened component


def warn_of_design(plan: Plan) -> None:
    """Warn of leakage between training and test sets, or of few scored bins."""
    components = sketch(plan.experiment.stimulus)
    fold = np.argmax([fold.test for fold in plan.sets[0]], axis=0)
    drift = _doubt_drift(plan, components, fold)  # it can look like recurrence too
    doubts = [drift or _doubt_repeats(plan.experiment, components, fold)]
    recorded = ~np.isnan(plan.experiment.responses).all(axis=1)
    tests = [fold.test for folds in plan.sets for fold in folds]
    offered = np.any(tests, axis=0) & recorded
    scored = np.any([fold.test for fold in plan.folds], axis=0)
    if (share := scored.sum() / offered.sum()) < _LEAST_SCORED:
        doubts.append(
            f"Only {share:.0%} of the bins have all their lags within their own trial "
            "and fold, and only those are scored. Use shorter lags."
        )
    if (share := plan.experiment.is_blank.mean()) > _MOST_BLANK and plan.reach.any():
        doubts.append(
            f"{share:.0%} of the bins show one stimulus, which is taken for a blank "
            "and is not scored. To score the responses that follow a brief stimulus, "
            "give its whole trial one stimulus_id in a Recording."
        )
    for doubt in filter(None, doubts):
        warn(doubt)


def _doubt_repeats(
    experiment: Experiment, S: np.ndarray, fold: np.ndarray
) -> str | None:
    """Return a warning if the stimulus has repeats that its ids do not mark."""
    is_stated = experiment.recording.stimulus_id is not None
    if not _recurs(experiment, S, fold, is_stated):
        return None
    remedy = (
        "Give every showing of a frame or condition the same stimulus_id, whatever its "
        "trial or session."
        if is_stated
        else "Say which bins showed the same frame or condition: call evaluate on a "
        "Recording with a stimulus_id."
    )
    return (
        "Much of the stimulus recurs in different folds, exactly or nearly, so a model "
        f"can score by memorising it. {remedy}"
    )


def _recurs(
    experiment: Experiment, S: np.ndarray, fold: np.ndarray, is_stated: bool
) -> bool:
    """Tell whether stimuli with different ids are alike, and lie in different folds."""
    ids, trial = experiment.ids, experiment.trial
    if is_stated and S.any():  # ready-made features may come with a dummy stimulus
        original = first_showing(number_rows(experiment.stimulus), trial)
        if np.mean(fold[original] != fold) > _MOST_COPIED:
            return True
    # Stated ids are trusted to part similar rows, unless they only number the trials.
    has_trials = experiment.recording.trial is not None
    numbers_trials = has_trials and np.array_equal(ids, trial)
    first = first_rows(ids)
    if (not is_stated or numbers_trials) and rows_recur(S[first], fold[first]):
        return True
    if experiment.has_conditions:
        return False
    first = first_rows(experiment.showings.unit) if is_stated else first
    S, fold = S[first], fold[first]
    return trials_recur(S, fold, trial[first]) or sequences_recur(S, fold)


def _serial_correlation(values: np.ndarray) -> float:
    x, _ = center_observed(values)
    return mean_of_defined(divide(np.sum(x[1:] * x[:-1], 0), np.sum(x**2, 0)))


def _doubt_drift(plan: Plan, S: np.ndarray, fold: np.ndarray) -> str | None:
    """Return a warning if slow drift in the responses could pass for tuning."""
    experiment, n_folds = plan.experiment, len(plan.sets[0])
    first, has_conditions = first_rows(experiment.ids), experiment.has_conditions
    is_repeated = has_conditions and experiment.has_repeats
    if has_conditions:
        blocks = experiment.ids
        fewest = _FEWEST_BLOCKS if is_repeated else FEW_CONDITIONS + 1
    else:
        blocks, fewest = number_runs(fold[first])[experiment.ids], 2 * n_folds + 1
    is_confirmed = has_conditions and not isinstance(plan.cv, int)
    if blocks.max() + 1 < fewest or is_confirmed:
        return None
    total, time = summing(blocks), np.linspace(0, 1, len(blocks))
    if np.var(mean_by(total, time)[blocks]) < 0.7 * np.var(time):
        return None  # the repeats are spread over the recording
    Y = experiment.responses[:, plan.folds[0].neurons[:_N_NEURONS]]
    chance = 1.5 / np.sqrt(blocks.max() + 1)
    if not _serial_correlation(mean_by(total, Y)) > max(_ALIKE / 2, chance):
        return None
    if is_repeated:
        return (
            "The repeats of each condition follow one another, and neighbouring "
            "conditions have similar responses, so drift cannot be told from tuning. "
            "If the conditions were interleaved, put the rows in the order of time."
        )
    if not _serial_correlation(mean_by(total, S[experiment.shown, :4])) > _ALIKE:
        return None
    return (
        "Neighbouring rows have similar stimuli and responses, and lie in different "
        "folds. If rows are in the order of time, drift passes for tuning: give "
        "evaluate cv=KFold(5), which does not shuffle. If they are conditions that "
        "were sorted, give it cv=KFold(5, shuffle=True)."
    )


def missed_lag(plan: Plan, Z: np.ndarray) -> int | None:
    """Return the lag at which the responses follow the features, if the plan lacks it.

    It is the peak of the cross-correlation of their first differences, which are free
    of drift.
    """
    experiment, (neurons, train, test), lags = plan.experiment, plan.folds[0], plan.lags
    start = np.argmax(train | test)
    rows = slice(start, start + _N_ROWS)
    trial, reach = experiment.trial[rows], max(abs(lags).max(), 12)
    half_a_trial = int(np.median(np.bincount(trial)[trial])) // 2
    tried = np.arange(-min(2 * reach, half_a_trial), min(5 * reach, half_a_trial))
    inside = np.diff(trial) == 0
    if len(tried) < _FEWEST_LAGS or inside.sum() < 2 * len(tried):
        return None
    # Gaps between the trials keep every product within one.
    place = np.arange(len(inside)) + tried[-1] * (trial[1:] - trial[0])
    size = fft.next_fast_len(place[-1] + len(tried), real=True)

    def spectrum(values: np.ndarray, rounding: float = 0) -> np.ndarray:
        steps = np.zeros((values.shape[1], size))
        steps[:, place[inside]] = np.nan_to_num(np.diff(values, axis=0)[inside]).T
        sizes = np.sqrt(np.vecdot(steps, steps) / inside.sum())[:, None]
        return fft.rfft(steps / np.where(sizes > rounding, sizes, np.inf))

    features = spectrum(sketch(Z[experiment.shown[rows]]), _ROUNDING).conj()
    energy = np.zeros(len(tried))
    for response in spectrum(experiment.responses[rows, neurons[:_N_NEURONS]]):
        energy += np.sum(fft.irfft(features * response, size)[:, tried] ** 2, axis=0)
    level, roots = np.median(energy), np.cbrt(energy)  # the roots are nearly normal
    chance = np.cbrt(level) + 7 * stats.median_abs_deviation(roots, scale="normal")
    covered = energy[(tried >= lags[0]) & (tried <= lags[-1])].max(initial=0)
    is_missed = roots.max() > chance and energy.max() - level > 2 * (covered - level)
    return int(tried[energy.argmax()]) if is_missed else None


def warn_of_lag(
    plan: Plan, missed: Mapping[Any, int | None], best: pd.DataFrame | None = None
) -> None:
    """Warn of a `missed_lag`, or if most of the `best` model's lags are the last."""
    lags = plan.lags
    causes = [
        f"The responses follow model {name!r} most closely at a lag of {lag} bins"
        for name, lag in missed.items()
        if lag is not None
    ]
    if best is not None and "lag" in best and plan.has_default_lags and len(lags) > 1:
        at_limit = best["lag"][best["r"] > 0.1] == lags[-1]
        if len(at_limit) > len(best) / 4 and at_limit.mean() > 0.75:
            causes.append("Most neurons chose the longest lag")
    if causes:
        warn(
            f"{causes[0]}, and the lags run only from {lags[0]} to {lags[-1]}, so the "
            "scores may be too low. Give the read-out other lags, and check that the "
            "spikes and the frames are on one clock."
        )
