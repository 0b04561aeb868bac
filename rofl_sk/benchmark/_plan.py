"""The cross-validation folds, lags and scored bins, the same for all models."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rofl_sk._held_out import OF_REPEATS, Pool, Showings, Sums
from rofl_sk._trials import check_lags
from rofl_sk._validation import check_number
from rofl_sk.benchmark._experiment import MIN_STIMULI, Experiment, number_runs
from rofl_sk.benchmark._folds import Fold, check_cv, has_history, make_folds

_LONGEST_LAG, _ENOUGH_LAGS = 0.3, 24  # seconds, as in Vafaii et al. (2023)
_OWN_MEAN = 10  # stimuli that a fold needs in order to be centred on its own
_MOST_SINGLE = 0.1  # share of unrepeated bins that may borrow the repeats' noise


class UnscorableError(ValueError):
    """The responses hold too little to score any neuron."""


class Step(NamedTuple):
    """One fold to fit and score, without the bins whose lags cross the split."""

    number: int
    fold: Fold
    pools: dict[str, Pool]  # by the prefix of their sums: all bins, and the repeats


class Plan:
    """How a recording is split and scored. The arguments are those of `evaluate`.

    Attributes
    ----------
    sets : list of list of Fold
        The splits of each set of neurons that saw the same stimuli, largest first.
    steps : list of Step
        Those of the splits that can be fitted and scored.
    reach : ndarray
        Every lag at which a bin depends on another.
    scorable : ndarray of bool
        The bins that have their whole history within their trial.
    sums : Sums
        Of the responses, each of shape (n_folds, n_neurons).
    """

    def __init__(
        self, experiment: Experiment, cv: Any, lags: Any, history: int
    ) -> None:
        self.experiment, self.cv = experiment, check_cv(cv, experiment)
        self.history = check_number(history, "history (bins)", 0, 1000, integer=True)
        self.has_extras = bool(history) or experiment.recording.covariates is not None
        # A mean over repeats would let the signal in its own past predict it.
        self.has_repeats = experiment.has_repeats and not history
        self.sets = self._split()
        self.has_default_lags = lags is None
        self.lags = self._default_lags() if lags is None else check_lags(lags)
        self.reach = np.r_[self.lags, 0, self.history]
        if self.reach.any() and experiment.recording.bin_width is None:
            raise ValueError(
                "With bin_width=None each row is a whole trial, so there are no lags "
                "and no history. Leave those out, or give the Recording its bin_width."
            )
        self.scorable = has_history(experiment.trial, self.reach) & ~experiment.is_blank
        self.steps = [step for folds in self.sets for step in self._steps(folds)]
        if not self.steps:
            raise self.too_few_bins()
        self.folds = [step.fold for step in self.steps]
        self.sums = self.collect([self.sum(s, Pool.response_sums) for s in self.steps])

    def sum(self, step: Step, sums: Callable[[Pool, np.ndarray], Sums]) -> Sums:
        """Call `sums` on each of a step's pools and its responses."""
        Y, neurons = self.experiment.responses, step.fold.neurons
        return {
            prefix + name: values
            for prefix, pool in step.pools.items()
            for name, values in sums(pool, Y[np.ix_(pool.rows, neurons)]).items()
        }

    def collect(self, parts: list[Sums]) -> Sums:
        """Put each step's sums in its fold's row, with 0 for neurons that it lacks."""
        shape = max(map(len, self.sets)), self.experiment.responses.shape[1]
        sums: Sums = {}
        for step, part in zip(self.steps, parts, strict=True):
            for name, values in part.items():
                table = sums.setdefault(name, np.zeros(shape))
                table[step.number, step.fold.neurons] = values
        return sums

    def too_few_bins(self) -> UnscorableError:
        """Return the error for folds that the lags leave empty."""
        return UnscorableError(
            f"Too few bins for {len(self.sets[0])} folds with lags from "
            f"{self.reach.min()} to {self.reach.max()}. A bin counts only if all its "
            "lags lie within its own trial and fold, and these change about every "
            f"{self._usual_run():g} bins. Use shorter lags, or a cv that does not "
            "shuffle. If frames recur in random order, give each place in the sequence "
            "its own stimulus_id."
        )

    def _split(self) -> list[list[Fold]]:
        Y, ids = self.experiment.responses, self.experiment.ids
        varies = np.fmax.reduce(Y, axis=0) > np.fmin.reduce(Y, axis=0)
        if not varies.any():
            raise UnscorableError(
                "No neuron can be scored: each is silent or constant, and "
                f"{len(np.unique(ids[~np.isnan(Y).all(axis=1)]))} distinct bins have a "
                "response. Check that the spikes and the frames are on one clock."
            )
        if sets := make_folds(self.experiment, self.cv, varies):
            return sets
        raise UnscorableError(
            f"Too few distinct stimuli: no neuron saw {MIN_STIMULI}, which a held-out "
            "score needs. In a Recording, stimulus_id names the frame or the "
            "condition, and not a whole movie."
        )

    def _usual_run(self) -> float:
        """Return the median length in bins of a run of test bins within one trial."""
        lengths, is_blank = [np.ones(1)], self.experiment.is_blank
        for fold in self.sets[0]:
            runs = number_runs(self.experiment.trial, fold.test | is_blank)
            lengths.append(np.bincount(runs)[runs[fold.test]])
        return float(np.median(np.concatenate(lengths)))

    def _default_lags(self) -> np.ndarray:
        """Reach back 0.3 s, a quarter of the usual trial or a tenth of a fold."""
        experiment = self.experiment
        if (width := experiment.recording.bin_width) is None:
            return np.array([0])
        longest = min(int(_LONGEST_LAG / width + 0.5), int(self._usual_run() // 4))
        if not experiment.has_conditions:
            n_units = experiment.showings.unit.max() + 1
            longest = min(longest, n_units // (10 * len(self.sets[0])))
        # Lags may be skipped only while a frame stays on the screen.
        frame = np.median(np.bincount(number_runs(experiment.ids, experiment.trial)))
        step = max(min(longest // _ENOUGH_LAGS, int(frame // 2)), 1)
        return np.arange(0, longest + 1, step)

    def _steps(self, folds: list[Fold]) -> list[Step]:
        """Drop the bins whose lags cross the split, then the neurons that have none."""
        experiment, neurons = self.experiment, folds[0].neurons
        observed = ~np.isnan(experiment.responses)[:, neurons]
        recorded = observed.any(axis=1)

        def inside(bins: np.ndarray, history: np.ndarray) -> np.ndarray:
            runs = number_runs(experiment.trial, history)
            return bins & recorded & has_history(runs, self.reach)

        def stimuli(bins: np.ndarray) -> np.ndarray:
            return np.unique(experiment.ids[bins & ~experiment.is_blank])

        tests = [
            inside(test & self.scorable, test | experiment.is_blank)
            for *_, test in folds
        ]
        if len(stimuli(np.any(tests, axis=0))) < MIN_STIMULI:
            return []
        has_own_mean = bool(np.median([len(stimuli(t)) for t in tests]) >= _OWN_MEAN)
        steps = []
        for number, (fold, test) in enumerate(zip(folds, tests, strict=True)):
            train = inside(fold.train, fold.train)
            scored = observed[test].any(axis=0) & (observed[train].sum(axis=0) > 1)
            # The read-out's own search leaves gaps too.
            is_enough = len(stimuli(train)) > 1 and train.sum() > 3 * np.ptp(self.reach)
            if scored.any() and is_enough:
                first, last = stimuli(train).searchsorted(stimuli(test)[[0, -1]])
                is_stretch = has_own_mean and bool(first == last)
                bins = test if has_own_mean else self.scorable & recorded
                pools = self._pools(bins, test, is_stretch)
                steps.append(Step(number, Fold(neurons[scored], train, test), pools))
        return steps

    def _pools(
        self, bins: np.ndarray, test: np.ndarray, is_stretch: bool
    ) -> dict[str, Pool]:
        """Return the bins behind a fold's scores, and those behind its ceiling."""
        showings = self.experiment.showings
        if self.history:
            each = np.arange(len(bins))
            showings = Showings(showings.stimulus, each, 0 * each)
        pools = {"": Pool(showings, bins, test, is_stretch)}
        # One clip's noise cannot stand for that of a long movie which was shown once.
        repeated = np.bincount(showings.unit)[showings.unit] > 1
        is_mixed = self.has_repeats and np.mean(~repeated[self.scorable]) > _MOST_SINGLE
        if is_mixed and (test & repeated).any():
            pools[OF_REPEATS] = Pool(showings, bins & repeated, test, is_stretch)
        return pools
