"""Each neuron's receptive field, tuning and latency, from an evaluation."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from rofl_sk._angles import check_fov
from rofl_sk._arrays import list_names
from rofl_sk._fields.layout import check_fields, check_origin, sample_angles
from rofl_sk._fields.units import warn_of_units
from rofl_sk._moments import observed_mean
from rofl_sk._reporting import progress, warn_undefined
from rofl_sk._trials import shift
from rofl_sk._validation import check_number, check_option, plain_arguments
from rofl_sk.benchmark._description import Grid, Motion, Parameters
from rofl_sk.benchmark._description_fit import (
    Fit,
    Target,
    best_start,
    fit_description,
)
from rofl_sk.benchmark._estimates import ESTIMATES, Summarizer
from rofl_sk.benchmark._evaluation import Evaluation
from rofl_sk.benchmark._experiment import Experiment, first_rows, number_rows

COLUMNS = ["neuron", *ESTIMATES, "r", "reason"]
_FIRST_BINS, _STRETCH = 2000, 100  # of the predictions, for the first fit
_START_FRAMES = 8000  # at most, for the coarse search
_EXTRA_LAGS = 2  # on each side, so that a peak at the read-out's last lag shows
_LEAST_NOISE = 0.01  # of the responses' variance
_LEAST_SHARE = 0.7  # of the variance that the encoding model explains
_FALSE_ALARMS = 1e-4
_OPPONENT = -0.2  # a null response below this makes a neuron opponent

_UNSCORED = "it is silent or constant, or has too few bins"
_UNPREDICTED = "the model predicts it too badly (r is under min_r)"
_UNDRIVEN = "no motion excites it more than chance would"
_MISFIT = "one place, direction and speed predict it much worse than the model does"


class Characterizer:
    """The stimulus and one model's predictions, ready to describe any neuron."""

    def __init__(
        self,
        result: Evaluation,
        model: Hashable,
        fov: float,
        origin: Any,
        min_r: float,
        refine: bool,
    ) -> None:
        if not isinstance(result, Evaluation):
            raise TypeError(
                f"result must come from evaluate; got {type(result).__name__}."
            )
        result._check_model(model)
        check_fov(fov)
        check_option(refine, "refine", (False, True))
        self.min_r, self.refine = check_number(min_r, "min_r", 0, 1), refine
        self.result, self.origin = result, check_origin(origin)
        self.recording, self.predictions = result.recording, result.predictions[model]
        self.r = result._scores(model, "r")

        fields = _check_flow(self.recording.stimulus)
        self.frame = number_rows(fields)
        angles = sample_angles(fields.shape[2:], fov)
        self.motion = Motion(fields[first_rows(self.frame)], Grid(*angles))

        self.trial, self.lags = Experiment.of(self.recording).trial, result.lags
        if len(self.lags) > 1:
            extra = np.diff(self.lags).min() * np.arange(1, _EXTRA_LAGS + 1)
            earlier = np.maximum(self.lags[0] - extra, min(self.lags[0], 0))
            self.lags = np.unique(np.r_[earlier, self.lags, self.lags[-1] + extra])
        self.sources = np.column_stack(
            [shift(self.frame, -lag, self.trial, -1) for lag in self.lags]
        )
        bin_width = self.recording.bin_width or np.nan
        self.summarizer = Summarizer(self.motion, self.lags, bin_width, self.origin)

    def describe(self, neuron: int) -> tuple[dict[str, Any], Fit | None]:
        """Return a neuron's row of the table, and its fit if it has one.

        The fit to the model's predictions, which are free of spiking noise, is the
        starting point of the fit to the responses.
        """
        r = self.r[neuron]
        if not r >= self.min_r:
            return {"r": r, "reason": _UNSCORED if np.isnan(r) else _UNPREDICTED}, None
        recorded, predicted = self.targets(neuron)
        stretch = np.arange(len(predicted.values)) // _STRETCH
        some = stretch % -(-len(stretch) // _FIRST_BINS) == 0
        of_model = fit_description(
            self.motion, predicted.take(some), self._start(predicted)
        )
        # The model's place and direction may be right while its other values are not.
        starts = np.array([of_model.parameters, self._usual_shape(of_model)])
        start = best_start(self.motion, recorded.take(some), starts)
        fit = self._fit_either_sign(recorded, start)
        if not self.refine:
            of_model = fit_description(self.motion, predicted, of_model.parameters)

        chance = stats.chi2.isf(_FALSE_ALARMS, len(fit.gradient))
        if fit.chi_squared() < chance or fit.kernel.max() < -fit.kernel.min() / 2:
            return {"r": r, "reason": _UNDRIVEN}, None
        # The model leaves each bin a squared residual of 1, on average.
        signal = np.mean(fit.signal**2)
        if signal < _LEAST_SHARE * (signal + np.mean(fit.residuals**2) - 1):
            return {"r": r, "reason": _MISFIT}, of_model
        reported = fit if self.refine else of_model
        return self.summarizer.row(reported, fit) | {"r": r}, reported

    def _usual_shape(self, fit: Fit, turn: float = 0.0) -> np.ndarray:
        """Return the prior's mean, at the place and direction of a fit."""
        p, usual = Parameters(*fit.parameters), Parameters(*self.motion.prior()[0])
        return np.array(usual._replace(x=p.x, y=p.y, direction=p.direction + turn))

    def _fit_either_sign(self, target: Target, start: np.ndarray) -> Fit:
        """Fit, with a negative kernel if motion only suppresses the neuron.

        Such a neuron otherwise passes for an opponent one of the opposite direction.
        """
        fit = fit_description(self.motion, target, start)
        if Parameters(*fit.parameters).null_response > _OPPONENT:
            return fit
        rival = fit_description(self.motion, target, self._usual_shape(fit, np.pi))
        is_one_sided = Parameters(*rival.parameters).null_response > _OPPONENT
        return rival if is_one_sided and rival.cost < fit.cost else fit

    def targets(self, neuron: int) -> tuple[Target, Target]:
        """Return a neuron's responses, and the model's held-out predictions of them."""
        bins = np.flatnonzero(~np.isnan(self.predictions[:, neuron]))
        y = self.recording.responses[:, neuron]
        lags = range(1, self.result.history + 1)
        columns = [np.ones(len(y)), *(shift(y, -k, self.trial, np.nan) for k in lags)]
        if self.recording.covariates is not None:
            columns += list(self.recording.covariates.T)
        nuisances = np.column_stack(columns)[bins]
        nuisances[:, 1:] -= observed_mean(nuisances[:, 1:], 0)
        y, predicted = y[bins].astype(float), self.predictions[bins, neuron]
        noise = max(1 - np.corrcoef(y, predicted)[0, 1] ** 2, _LEAST_NOISE)
        recorded = Target(y, self.sources[bins], np.nan_to_num(nuisances), noise)
        return recorded, recorded._replace(values=predicted.astype(float))

    @cached_property
    def _starts(self) -> tuple[np.ndarray, slice, np.ndarray]:
        """A coarse grid of parameters, some frames, and the standardised drives."""
        some = np.s_[:: 1 + len(self.motion.cos) // _START_FRAMES]
        grid, drives = self.motion.starts(some)
        drives -= drives.mean(axis=0)
        return grid, some, drives / np.maximum(drives.std(axis=0), 1e-6)

    def _start(self, target: Target) -> np.ndarray:
        """Return the point of a coarse grid that, at some lag, correlates best."""
        grid, some, drives = self._starts
        known = np.linalg.lstsq(target.nuisances, target.values)[0]
        values = target.values - target.nuisances @ known
        sums = [
            np.bincount(frames + 1, values, len(self.motion.cos) + 1)[1:][some]
            for frames in target.sources.T
        ]
        return grid[(np.array(sums, drives.dtype) @ drives).max(axis=0).argmax()]


def _check_flow(stimulus: Any) -> np.ndarray:
    try:
        fields = check_fields(stimulus, square=False)
    except ValueError as error:
        raise ValueError(
            f"The recording's stimulus must be flow in rad/s. {error} If the model "
            "renders its own flow, put that flow in the Recording."
        ) from error
    if min(fields.shape[2:]) < 3 or not fields.any():
        raise ValueError(
            "The recording's stimulus must be flow that moves, on at least 3 × 3 "
            f"pixels; got {fields.shape[1:]}, up to {abs(fields).max():g} rad/s."
        )
    warn_of_units(fields)
    return fields


@plain_arguments
def characterize_neurons(
    result: Evaluation,
    model: Hashable,
    fov: float = 15.0,
    *,
    origin: tuple[float, float] = (0.0, 0.0),
    min_r: float = 0.1,
    refine: bool = True,
    verbose: int = 1,
) -> pd.DataFrame:
    """Give each neuron's receptive field, tuning and latency, with 95% intervals.

    A description of an MT cell (a Gaussian field with a surround, tuning to direction
    and speed, and a free temporal kernel) is fitted to the model's held-out
    predictions, and then refined on the responses. :ref:`characterizing` has the
    method.

    Parameters
    ----------
    result : Evaluation
        From :func:`evaluate`, on a stimulus of flow in rad/s.
    model : hashable
        A model's name in `result`.
    fov : float, default=15.0
        The stimulus's columns run from -fov to +fov degrees about `origin`.
    origin : (float, float), default=(0.0, 0.0)
        The middle of the stimulus, in degrees right of and above the fovea.
    min_r : float, default=0.1
        A neuron that the model predicts with a lower held-out r is not described.
    refine : bool, default=True
        False describes the encoding model itself, with the biases of its features and
        its penalty. Each interval then reaches from the refined one to that estimate.
    verbose : int, default=1
        Whether to show a progress bar.

    Returns
    -------
    DataFrame
        A row for each ``neuron``, in order, with its held-out ``r`` and these columns,
        each with the bounds ``_low`` and ``_high``:

        x, y, size
            The field's centre and σ, in degrees with y up.
        direction
            In degrees anticlockwise from rightward. Its bounds may pass 0 or 360.
        speed
            In deg/s.
        direction_bandwidth, speed_bandwidth
            Full widths at half height, in degrees and in octaves.
        surround_suppression
            The share of the response to the best patch that a full field loses.
        latency
            The kernel's peak, in seconds. It is NaN without a ``bin_width``.

        What cannot be told is NaN, and ``reason`` says why. It is otherwise empty.

    See Also
    --------
    profile_neuron : One neuron's curves, for a figure.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.benchmark import characterize_neurons, evaluate
    >>> from rofl_sk.datasets import Recording, simulate_mt_neurons
    >>> flow = np.random.default_rng(0).normal(0, 10, (3000, 2, 5, 5))  # deg/s
    >>> cells = simulate_mt_neurons(flow, 2, random_state=0)
    >>> recording = Recording(np.radians(flow), cells.responses, bin_width=0.025)
    >>> result = evaluate({"linear": np.asarray}, recording, controls=False)
    >>> table = characterize_neurons(result, "linear", fov=15, verbose=0)
    >>> table["direction"].round(-1).tolist()
    [200.0, 260.0]
    >>> cells.neurons["direction"].round(-1).tolist()
    [200.0, 260.0]
    """
    characterizer = Characterizer(result, model, fov, origin, min_r, refine)
    names = result.recording.names
    neurons = progress(range(len(names)), "Neurons", verbose, unit="neuron")
    rows = [characterizer.describe(neuron)[0] for neuron in neurons]
    table = pd.DataFrame(rows, columns=COLUMNS).assign(neuron=names.to_flat_index())
    warn_undefined(
        f"NaN for the neurons {list_names(group)}: {reason}."
        for reason, group in table.groupby("reason", sort=False)["neuron"]
        if reason
    )
    return table
