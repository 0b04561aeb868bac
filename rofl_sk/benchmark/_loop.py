"""The cross-validation loop: fit an encoding model in each fold, and score it."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import gen_batches

from rofl_sk._held_out import Pool, Sums, mean_by, spread_of, summing
from rofl_sk._moments import observed_variance
from rofl_sk.benchmark._covariates import CovariateReadOut, Covariates
from rofl_sk.benchmark._experiment import Experiment, number_runs
from rofl_sk.benchmark._folds import inner_folds, within_reach
from rofl_sk.benchmark._plan import Plan, Step
from rofl_sk.benchmark._regressor import LaggedRegressor, as_indices, searches_of
from rofl_sk.metrics import BrainAlignmentScorer

_LARGE = 2**24  # responses, above which predictions are kept as float32
# With few conditions, a prediction with less than this share of the responses' SD
# counts as constant. In a balanced design it would oppose every held-out response.
_NEGLIGIBLE = 0.03


class Run(NamedTuple):
    """One model's pass through the folds. Sums are (n_folds, n_neurons)."""

    n_features: int
    predictions: np.ndarray
    readouts: list[Any]
    sums: Sums
    is_poisson: bool


def check_readout(readout: Any, lags: Any) -> tuple[Any, Any]:
    """Return the read-out, and the lags: its own, or None for the default ones."""
    if readout is None:
        return BrainAlignmentScorer(), lags
    methods = "fit", "predict", "get_params"
    if isinstance(readout, type) or not all(hasattr(readout, m) for m in methods):
        raise TypeError(
            "readout must be None, a BrainAlignmentScorer or a scikit-learn regressor, "
            f"such as RidgeCV(); got {readout!r}."
        )
    inner = [
        s for s in readout.get_params().values() if isinstance(s, BrainAlignmentScorer)
    ]
    if any(np.any(scorer.lags) for scorer in inner):
        raise ValueError(
            "A BrainAlignmentScorer with lags must be the read-out itself, so that it "
            "gets unbroken trials. Move the steps before it into the model."
        )
    searches_of(readout)  # refuses a cv of indices
    has_lags = lags is None and isinstance(readout, BrainAlignmentScorer)
    return readout, readout.lags if has_lags else lags


def cross_validate(
    plan: Plan,
    readout: Any,
    Z: np.ndarray,
    bands: Sequence[int] | None = None,
    on_fold: Callable[[], Any] = lambda: None,
) -> Run:
    """Run features, with a row for each row of the stimulus, through a plan.

    `bands` are the widths of the models whose features stand side by side in `Z`.
    """
    Y, features = plan.experiment.responses, _Features(plan, Z)
    predictions = np.full(Y.shape, np.nan, np.float32 if Y.size > _LARGE else float)
    readouts, sums = [], []
    for step in plan.steps:
        fitted = _fit(readout, features, step, bands or [Z.shape[1]])
        sums.append(_score(fitted, features, step, predictions))
        if isinstance(readout, BrainAlignmentScorer):
            sums[-1] |= _describe(getattr(fitted, "scorer_", fitted), features, step)
        readouts.append(fitted)
        on_fold()
    is_poisson = getattr(readout, "likelihood", None) == "poisson"
    return Run(Z.shape[1], predictions, readouts, plan.collect(sums), is_poisson)


class _Features:
    """A model's features, with identical trials merged so that their PSTH is fitted.

    `distinct` lists the bins that are kept, and `position` is each bin's place there.
    """

    def __init__(self, plan: Plan, Z: np.ndarray) -> None:
        self.plan, self.Z, twin = plan, Z, plan.experiment.twin
        merges = not plan.has_extras and _repeats_exactly(Z, plan.experiment)
        source = twin if merges else np.arange(len(twin))
        self.distinct, self.position = np.unique(source, return_inverse=True)

    def inputs(self, rows: np.ndarray, neurons: np.ndarray) -> dict[str, Any]:
        """Return the arguments of a read-out's `predict` for some sorted rows."""
        experiment, Z = self.plan.experiment, self.Z
        shown = experiment.shown[rows]
        inputs = {
            "X": Z if np.array_equal(shown, np.arange(len(Z))) else Z[shown],
            "groups": number_runs(experiment.trial[rows], rows - np.arange(len(rows))),
        }
        if self.plan.has_extras:
            covariates = experiment.recording.covariates
            covariates = Z[:, :0] if covariates is None else covariates
            inputs["covariates"] = covariates[shown]
            inputs["responses"] = experiment.responses[np.ix_(rows, neurons)]
        return inputs

    def targets(
        self, bins: np.ndarray, neurons: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct rows that some bins need, and their mean responses."""
        needed = np.flatnonzero(within_reach(bins, self.plan.reach))
        places, place = np.unique(self.position[needed], return_inverse=True)
        rows = self.distinct[places]
        Y = self.plan.experiment.responses[np.ix_(needed, neurons)]
        Y[~bins[needed]] = np.nan
        return rows, Y if np.array_equal(rows, needed) else mean_by(summing(place), Y)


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


def _fit(readout: Any, features: _Features, step: Step, bands: Sequence[int]) -> Any:
    plan, (neurons, train, _) = features.plan, step.fold
    rows, Y = features.targets(train, neurons)
    data = features.inputs(rows, neurons)
    folds = partial(inner_folds, plan.experiment, rows, np.ptp(plan.reach))
    extras = None
    if plan.has_extras:
        extras = Covariates(data["covariates"], data["responses"], plan.history)
    if not isinstance(readout, BrainAlignmentScorer):
        return LaggedRegressor(plan.lags, extras).fit(readout, bands, folds, Y, **data)

    known = ~np.isnan(Y).all(axis=1)
    cv = as_indices(folds(known, searches_of(readout)["cv"], leaves_one_out=True))
    if not cv:
        raise plan.too_few_bins()

    def fit_scorer(targets: np.ndarray) -> BrainAlignmentScorer:
        scorer = clone(readout).set_params(lags=plan.lags, cv=cv)
        return scorer.fit(data["X"], targets, data["groups"]).set_params(cv=readout.cv)

    if extras is None:
        return fit_scorer(Y)
    is_poisson = readout.likelihood == "poisson"
    return CovariateReadOut(extras, is_poisson).fit(fit_scorer, Y, **data)


def _score(fitted: Any, features: _Features, step: Step, held_out: np.ndarray) -> Sums:
    """Predict every bin, keep the tested ones in `held_out`, and return their sums."""
    plan, (neurons, _, test) = features.plan, step.fold
    predicted = fitted.predict(**features.inputs(features.distinct, neurons))
    if not np.isfinite(predicted).all():
        raise ValueError(
            "The read-out predicts NaN or infinity. Give it a larger penalty, or "
            "standardise the features."
        )
    tested = np.ix_(test, neurons)
    is_missing = np.isnan(plan.experiment.responses[tested])
    held_out[tested] = np.where(is_missing, np.nan, predicted[features.position[test]])
    spread = spread_of(predicted, plan.scorable[features.distinct])
    if not step.pools[""].test.all():
        trained = features.targets(step.fold.train, neurons)[1]
        spread[spread**2 < _NEGLIGIBLE**2 * observed_variance(trained)] = 0

    def sums(pool: Pool, Y: np.ndarray) -> Sums:
        return pool.prediction_sums(Y, predicted[features.position[pool.rows]], spread)

    return plan.sum(step, sums)


def _describe(scorer: BrainAlignmentScorer, features: _Features, step: Step) -> Sums:
    """Return the alignment and the lag of our own read-out, and where they exist."""
    neurons, _, test = step.fold
    rows, Y = features.targets(test, neurons)
    data = features.inputs(rows, neurons)
    with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
        alignment = scorer.evaluate(data["X"], Y, data["groups"]).alignment
    return {
        "alignment": np.nan_to_num(alignment),
        "n_alignments": np.isfinite(alignment),
        "lag": scorer.lag_,
        "has_lag": np.isfinite(scorer.alpha_),
    }
