"""Integer labels for a recording's trials, stimuli, repeats and presentations."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from rofl_sk._arrays import as_array
from rofl_sk._held_out import Showings
from rofl_sk.datasets import Recording

MIN_STIMULI = 4  # one to test, and three from which to choose a penalty
_MIN_REPEATED = 3  # stimuli: the noise of a blank screen cannot stand for all
_MIN_CONSISTENT = 0.75
_LEAST_BLANK, _MOST_BLANKS = 0.05, 2  # of the bins; such as before and after
_MOST_PHASES = 3  # in a trial of one condition, such as blank, stimulus and blank


def number_runs(*labels: np.ndarray) -> np.ndarray:
    """Number the stretches of bins in which none of the labels changes."""
    return np.cumsum(np.diff(labels, prepend=-1).any(axis=0)) - 1


def first_rows(labels: np.ndarray) -> np.ndarray:
    """Return the row at which each label first appears, in the order of the labels."""
    return np.unique(labels, return_index=True)[1]


def _number_pairs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Number the distinct pairs of labels, in order of appearance."""
    return pd.factorize(a * (b.max() + 2) + b)[0]


def number_rows(X: np.ndarray) -> np.ndarray:
    """Number the distinct rows, in order of appearance."""
    # Adding 0 turns -0.0 into 0.0.
    return pd.factorize(np.array([hash((row + 0).tobytes()) for row in X]))[0]


def first_showing(content: np.ndarray, trial: np.ndarray) -> np.ndarray:
    """Return each row's counterpart in the first trial that has the same content."""
    first = np.arange(len(trial))
    starts: dict[bytes, int] = {}
    for rows in np.split(first.copy(), first_rows(trial)[1:]):
        key = hashlib.sha256(content[rows].tobytes()).digest()
        first[rows] += starts.setdefault(key, rows[0]) - rows[0]
    return first


def guess_ids(rows: np.ndarray, trial: np.ndarray) -> np.ndarray:
    """Guess each bin's stimulus from the numbers of the distinct rows.

    An equal row is a repeat if it also follows the same row, or starts a trial. Frames
    from a small set meet that by chance, and then only whole trials can be repeats.
    """
    run = number_runs(rows, trial)
    starts = first_rows(run)
    opens = np.diff(trial[starts], prepend=-1) > 0

    def previous(labels: np.ndarray) -> np.ndarray:
        return np.where(opens, -1, np.roll(labels, 1))

    ids = _number_pairs(rows[starts], previous(rows[starts]))
    first = first_rows(ids)[ids]
    consistent = (previous(ids) == previous(ids)[first])[first < np.arange(len(ids))]
    is_steady = opens.all() and ids.max() + 1 < len(ids)
    is_rich = ids.max() + 1 >= MIN_STIMULI
    if is_steady or (is_rich and consistent.sum() >= _MIN_CONSISTENT * len(consistent)):
        return ids[run]
    return pd.factorize(first_showing(rows, trial))[0]


def _in_order_of_the_movie(ids: np.ndarray, trial: np.ndarray) -> np.ndarray:
    """Renumber ids, so that a frame which the first showing lacked is in its place."""
    first = first_rows(ids)
    before = np.where(trial[first] == trial[first - 1], ids[first - 1], -1)
    following, last = [-1] * len(first), 0
    for new, old in enumerate(before[1:].tolist(), start=1):
        old = last if old < 0 else old
        following[new], following[old] = following[old], new
        last = new if old == last else last
    numbers, current = np.empty(len(first), np.intp), 0
    for number in range(len(first)):
        numbers[current], current = number, following[current]
    return numbers[ids]


def _number_passes(unit: np.ndarray, trial: np.ndarray) -> np.ndarray:
    """Count how often each bin was shown before, with one count for a whole showing.

    All the bins of a trial then belong to one repeat, even after a trial that was cut
    short. A stimulus that is far commoner than the rest, such as a blank, is ignored.
    """
    before = pd.Series(unit).groupby(unit).cumcount()
    counts = np.bincount(unit)
    usual = (
        counts[unit] <= 2 * np.median(counts[counts > 1]) if counts.max() > 1 else True
    )
    recurs = pd.Series(_number_pairs(trial, unit)).duplicated() & usual
    whole = before.where(usual & ~recurs.groupby(trial).transform("any"))
    return whole.groupby(trial).transform("max").fillna(before).to_numpy(np.intp)


@dataclass(frozen=True, eq=False)
class Experiment:
    """A recording with integer labels for each bin, from 0 in order of appearance."""

    recording: Recording
    responses: np.ndarray
    shown: np.ndarray  # the row of the stimulus
    label: np.ndarray  # the user's trial label, which may recur
    trial: np.ndarray  # a new number wherever that label changes
    ids: np.ndarray  # the stimulus_id, stated or guessed
    twin: np.ndarray  # the same bin of the first identical trial

    @classmethod
    def of(cls, recording: Recording, repeats: np.ndarray | None = None) -> Self:
        """Number a recording, or `repeats` (n_repeats, n_bins, n_neurons) of it."""
        Y = recording.responses[None] if repeats is None else repeats
        n_repeats, n_bins, n_neurons = Y.shape
        label = np.zeros(n_bins, np.intp)
        if recording.trial is not None:
            label = pd.factorize(recording.trial)[0]
        trial = number_runs(label) if recording.bin_width else np.arange(n_bins)
        rows = number_rows(as_array(recording.stimulus, "stimulus"))
        if recording.stimulus_id is not None:
            ids = pd.factorize(recording.stimulus_id)[0]
        else:
            ids = guess_ids(rows, trial) if recording.bin_width else rows
        ids = _in_order_of_the_movie(ids, trial)
        twin = first_showing(_number_pairs(ids, rows), trial)
        repeat, shown = np.divmod(np.arange(n_repeats * n_bins), n_bins)
        return cls(
            recording,
            Y.reshape(-1, n_neurons),
            shown,
            (trial if recording.trial is None else label)[shown],
            trial[shown] + repeat * (trial[-1] + 1),
            ids[shown],
            twin[shown],
        )

    @property
    def stimulus(self) -> Any:
        """The stimulus as an array of flat rows."""
        values = as_array(self.recording.stimulus, "stimulus")
        return values.reshape(len(values), -1)

    @cached_property
    def showings(self) -> Showings:
        """Which bins repeat which. The bins of one long frame are not repeats."""
        run = number_runs(self.ids, self.trial)
        unit = _number_pairs(self.ids, np.arange(len(run)) - first_rows(run)[run])
        return Showings(self.ids, unit, _number_passes(unit, self.trial))

    @cached_property
    def is_blank(self) -> np.ndarray:
        """Mask the bins of a stimulus that is far commoner than the others.

        Such a blank is part of every condition's history, and a read-out that had never
        seen it could not predict it. So it always trains, and is never tested.
        """
        sizes = np.bincount(self.ids)
        trials = np.bincount(self.ids[first_rows(_number_pairs(self.ids, self.trial))])
        is_common = (sizes > 4 * np.median(sizes)) | (trials > 3.5 * np.median(trials))
        is_common &= sizes > _LEAST_BLANK * len(self.ids)
        is_common &= is_common.sum() <= _MOST_BLANKS
        return is_common[self.ids]

    @cached_property
    def has_repeats(self) -> bool:
        """Whether enough stimuli were repeated to tell the noise."""
        unit = self.showings.unit
        return len(np.unique(self.ids[np.bincount(unit)[unit] > 1])) >= _MIN_REPEATED

    @cached_property
    def has_conditions(self) -> bool:
        """Whether the stimuli are conditions, as against frames that follow in time."""
        phases = np.bincount(self.trial[first_rows(number_runs(self.ids, self.trial))])
        is_steady = self.has_repeats and np.median(phases[self.trial]) <= _MOST_PHASES
        return bool(is_steady or self.trial[-1] + 1 == len(self.trial))
