"""The one loop that splits a recording, fits read-outs and sums their scores."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import gen_batches

from rofl_sk._validation import check_number
from rofl_sk.benchmark._experiment import MIN_STIMULI, Experiment, number_runs
from rofl_sk.benchmark._folds import (
    Fold,
    check_cv,
    has_history,
    inner_folds,
    make_folds,
    usual_run,
)
from rofl_sk.metrics import BrainAlignmentScorer
from rofl_sk.metrics._held_out import Pool, Sums, mean_by, spread_of, summing
from rofl_sk.readouts._covariates import CovariateReadOut, Covariates
from rofl_sk.readouts._regressor import LaggedRegressor, as_indices, searches_of
from rofl_sk.readouts._time import check_lags

_LONGEST_LAG = 0.3  # seconds, as in Vafaii et al. (2023)
_MOST_LAGS = 25
_OWN_MEAN = 10  # stimuli in a fold
_LARGE = 2**24  # responses, above which predictions are kept as float32


class UnscorableError(ValueError):
    """The responses hold too little to score any neuron."""


class Run(NamedTuple):
    """One model's pass through the folds. Sums are (n_folds, n_neurons)."""

    n_features: int
    predictions: np.ndarray
    readouts: list[Any]
    sums: Sums


class _Step(NamedTuple):
    number: int
    fold: Fold  # without the bins whose history leaves their side
    side: np.ndarray  # the training bins with their history
    pool: Pool


class Loop:
    """The folds, bins and read-out that every model meets. See `evaluate`."""

    def __init__(
        self, experiment: Experiment, readout: Any, cv: Any, lags: Any, history: int
    ) -> None:
        if readout is not None and (
            isinstance(readout, type)
            or not all(
                hasattr(readout, name) for name in ("fit", "predict", "get_params")
            )
        ):
            raise TypeError(
                "readout must be None, a BrainAlignmentScorer or a scikit-learn "
                f"regressor, such as RidgeCV(); got {readout!r}."
            )
        self.experiment = experiment
        self.history = check_number(history, "history (bins)", 0, 1000, integer=True)
        self.has_extras = bool(history) or experiment.recording.covariates is not None
        self.cv = check_cv(cv, experiment)
        Y = experiment.responses
        varies = np.fmax.reduce(Y, axis=0) > np.fmin.reduce(Y, axis=0)
        if not varies.any():
            raise UnscorableError(
                "No neuron can be scored: each is silent or constant, and "
                f"{len(np.unique(experiment.ids[~np.isnan(Y).all(axis=1)]))} distinct "
                "bins have a response. Check that spikes and frames are on one clock."
            )
        self.sets = make_folds(experiment, self.cv, varies)
        if not self.sets:
            raise UnscorableError(
                f"Too few distinct stimuli: no neuron saw {MIN_STIMULI}, which a "
                "held-out score needs. stimulus_id names the frame or the condition, "
                "and not a whole movie."
            )
        self.has_default_lags = lags is None and not isinstance(
            readout, BrainAlignmentScorer
        )
        if lags is None:
            lags = self._default_lags() if self.has_default_lags else readout.lags
        self.lags = check_lags(lags)
        self.reach = np.r_[self.lags, 0, self.history]
        if self.reach.any() and experiment.recording.bin_width is None:
            raise ValueError(
                "With bin_width=None each row is a whole trial, so there are no lags "
                "and no history. Leave those out, or give the Recording its bin_width."
            )
        self.readout = BrainAlignmentScorer() if readout is None else readout
        self.is_ours = isinstance(self.readout, BrainAlignmentScorer)
        self.is_poisson = getattr(self.readout, "likelihood", None) == "poisson"
        searches_of(self.readout)
        self._complete = has_history(experiment.trial, self.reach)
        self._steps = [step for folds in self.sets for step in self._plan(folds)]
        if not self._steps:
            raise UnscorableError(self._too_few_bins())
        self.folds = [step.fold for step in self._steps]
        self.sums = self._collect(
            [step.pool.response_sums(self._pooled(step)) for step in self._steps]
        )

    def run(
        self,
        Z: np.ndarray,
        bands: Sequence[int] | None = None,
        on_fold: Callable[[], Any] = lambda: None,
    ) -> Run:
        """Cross-validate features, which have a row for each row of the stimulus."""
        experiment = self.experiment
        Y = experiment.responses
        predictions = np.full(Y.shape, np.nan, np.float32 if Y.size > _LARGE else float)
        # Identical trials are fitted once, unless the model or a covariate differs.
        merges = not self.has_extras and _repeats_exactly(Z, experiment)
        source = experiment.twin if merges else np.arange(len(Y))
        distinct, position = np.unique(source, return_inverse=True)
        readouts, sums = [], []
        for step in self._steps:
            neurons = step.fold.neurons
            fitted = self._fit(Z, bands or [Z.shape[1]], step, source)
            predicted = fitted.predict(**self._inputs(Z, distinct, neurons))
            predicted = predicted.reshape(len(distinct), -1)
            if not np.isfinite(predicted).all():
                raise ValueError(
                    f"The read-out {self.readout!r} predicts NaN or infinity. Give it "
                    "a larger penalty, or standardise the features."
                )
            spread = spread_of(predicted, self._complete[distinct])
            pooled = predicted[position[step.pool.rows]]
            del predicted
            observed = self._pooled(step)
            sums.append(step.pool.prediction_sums(observed, pooled, spread))
            pooled[np.isnan(observed)] = np.nan
            predictions[np.ix_(step.pool.rows[step.pool.test], neurons)] = pooled[
                step.pool.test
            ]
            if self.is_ours:
                sums[-1] |= self._describe(fitted, Z, step, source)
            readouts.append(fitted)
            on_fold()
        return Run(Z.shape[1], predictions, readouts, self._collect(sums))

    def _default_lags(self) -> np.ndarray:
        """Reach back 0.3 s, a quarter of the usual trial or a tenth of a fold."""
        experiment, folds = self.experiment, self.sets[0]
        if (width := experiment.recording.bin_width) is None:
            return np.array([0])
        n_units = experiment.showings.unit.max() + 1
        longest = min(
            int(_LONGEST_LAG / width + 0.5),
            int(usual_run(experiment, folds) // 4),
            n_units if experiment.has_conditions else n_units // (10 * len(folds)),
        )
        return np.unique(np.linspace(0, longest, _MOST_LAGS).round().astype(np.intp))

    def _plan(self, folds: list[Fold]) -> list[_Step]:
        """Keep the bins whose history is on their side, and neurons that have some."""
        experiment, neurons = self.experiment, folds[0].neurons
        observed = ~np.isnan(experiment.responses)[:, neurons]
        recorded = observed.any(axis=1)
        kept = []
        for _, *sides in folds:
            runs = number_runs(experiment.trial, *sides)
            inside = has_history(runs, self.reach) & recorded
            kept.append([side & inside for side in sides])
        sizes = [len(np.unique(experiment.ids[test])) for _, test in kept]
        has_own_mean = np.median(sizes) >= _OWN_MEAN
        steps = []
        for number, (fold, (train, test)) in enumerate(zip(folds, kept, strict=True)):
            scored = observed[test].any(axis=0) & (observed[train].sum(axis=0) > 1)
            if scored.any() and len(np.unique(experiment.ids[train])) > 1:
                bins = test if has_own_mean else self._complete & recorded
                side = fold.train & _within_reach(train, self.reach)
                ids = np.unique(experiment.ids[test])
                between = np.unique(experiment.ids[train]).searchsorted(ids[[0, -1]])
                is_stretch = bool(has_own_mean and between[0] == between[1])
                pool = Pool(experiment.showings, bins, test, is_stretch)
                steps.append(
                    _Step(number, Fold(neurons[scored], train, test), side, pool)
                )
        tested = np.any([test for _, test in kept], axis=0)
        offered = np.any([fold.test for fold in folds], axis=0) & recorded
        self.scored_share = tested.sum() / max(offered.sum(), 1)
        return steps if len(np.unique(experiment.ids[tested])) >= MIN_STIMULI else []

    def _too_few_bins(self) -> str:
        return (
            f"Too few bins for {len(self.sets[0])} folds with lags from "
            f"{self.reach.min()} to {self.reach.max()}. A bin counts only if all its "
            "lags lie within its own trial and fold, and these change about every "
            f"{usual_run(self.experiment, self.sets[0]):g} bins. Use shorter lags, or "
            "a cv that does not shuffle. If frames recur in random order, give each "
            "place in the sequence its own stimulus_id."
        )

    def _pooled(self, step: _Step) -> np.ndarray:
        return self.experiment.responses[np.ix_(step.pool.rows, step.fold.neurons)]

    def _collect(self, parts: list[Sums]) -> Sums:
        """Put each step's sums in its fold's row, with 0 for neurons that it lacks."""
        shape = max(map(len, self.sets)), self.experiment.responses.shape[1]
        sums = {name: np.zeros(shape) for name in parts[0]}
        for step, part in zip(self._steps, parts, strict=True):
            for name, values in part.items():
                sums[name][step.number, step.fold.neurons] = values
        return sums

    def _inputs(
        self, Z: np.ndarray, rows: np.ndarray, neurons: np.ndarray
    ) -> dict[str, Any]:
        """Return the arguments of a read-out's `predict` for some rising rows."""
        experiment = self.experiment
        shown = experiment.shown[rows]
        inputs = {
            "X": Z if np.array_equal(shown, np.arange(len(Z))) else Z[shown],
            "groups": number_runs(experiment.trial[rows], rows - np.arange(len(rows))),
        }
        if self.has_extras:
            covariates = experiment.recording.covariates
            inputs["covariates"] = (
                np.empty((len(rows), 0)) if covariates is None else covariates[shown]
            )
            inputs["responses"] = experiment.responses[np.ix_(rows, neurons)]
        return inputs

    def _targets(
        self,
        side: np.ndarray,
        bins: np.ndarray,
        neurons: np.ndarray,
        source: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a side's distinct rows, and their mean responses within `bins`."""
        given = np.flatnonzero(side)
        rows, position = np.unique(source[given], return_inverse=True)
        Y = self.experiment.responses[np.ix_(given, neurons)]
        Y[~bins[given]] = np.nan
        if np.array_equal(rows, given):
            return rows, Y
        return rows, mean_by(summing(position), Y)

    def _fit(
        self, Z: np.ndarray, bands: Sequence[int], step: _Step, source: np.ndarray
    ) -> Any:
        neurons, train, _ = step.fold
        rows, Y = self._targets(step.side, train, neurons, source)
        data = self._inputs(Z, rows, neurons)
        folds = partial(inner_folds, self.experiment, rows, np.ptp(self.reach))
        extras = None
        if self.has_extras:
            extras = Covariates(data["covariates"], data["responses"], self.history)
        if not self.is_ours:
            data = {"covariates": None, "responses": None} | data
            return LaggedRegressor(
                self.readout, self.lags, bands, extras, data, Y, folds
            )

        cv = as_indices(
            folds(~np.isnan(Y).all(axis=1), self.readout.cv, leaves_one_out=True)
        )
        if not cv:
            raise UnscorableError(self._too_few_bins())

        def fit_scorer(targets: np.ndarray) -> BrainAlignmentScorer:
            scorer = clone(self.readout).set_params(lags=self.lags, cv=cv)
            return scorer.fit(data["X"], targets, data["groups"]).set_params(
                cv=self.readout.cv
            )

        if extras is None:
            return fit_scorer(Y)
        return CovariateReadOut(fit_scorer, self.is_poisson, extras, data, Y)

    def _describe(
        self, fitted: Any, Z: np.ndarray, step: _Step, source: np.ndarray
    ) -> Sums:
        """Return the alignment and the lag of one of our own read-outs, or NaN."""
        scorer, (neurons, _, test) = getattr(fitted, "scorer_", fitted), step.fold
        rows, Y = self._targets(_within_reach(test, self.reach), test, neurons, source)
        data = self._inputs(Z, rows, neurons)
        with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
            alignment = scorer.evaluate(data["X"], Y, data["groups"]).alignment
        is_fitted = np.isfinite(scorer.alpha_)
        return {
            "alignment": np.nan_to_num(alignment),
            "n_alignments": 1.0 * np.isfinite(alignment),
            "lag": scorer.lag_ * is_fitted,
            "n_lags": 1.0 * is_fitted,
        }


def _within_reach(bins: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Mask the `bins`, and those that their lags reach."""
    rows = np.flatnonzero(bins)
    size = len(bins) + 1
    opens = np.bincount(rows - lags.max(), minlength=size)
    closes = np.bincount(rows - lags.min() + 1, minlength=size)
    return np.cumsum(opens - closes)[:-1] > 0


def _repeats_exactly(Z: np.ndarray, experiment: Experiment) -> bool:
    """Tell whether identical trials got the same features, but for rounding."""
    twin = experiment.twin[: len(Z)]
    later = np.flatnonzero(twin != np.arange(len(Z)))
    if not len(later):
        return True
    tolerance = 1e-4 * np.ptp(Z, axis=0)
    return all(
        (abs(Z[later[part]] - Z[twin[later[part]]]) <= tolerance).all()
        for part in gen_batches(len(later), 4096)
    )
