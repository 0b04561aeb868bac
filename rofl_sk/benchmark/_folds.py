"""Cross-validation folds that leak neither a stimulus nor a bin's history."""

from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import PredefinedSplit

from rofl_sk._trials import Folds, folds_from_indices, recorded_together, shift
from rofl_sk._validation import check_number
from rofl_sk.benchmark._experiment import MIN_STIMULI, Experiment, first_rows

FEW_CONDITIONS = 30  # or fewer are left out one at a time
_FEW_IN_A_SEARCH = 10


class Fold(NamedTuple):
    """The positions of some neurons, and masks of the bins that train and test them."""

    neurons: np.ndarray
    train: np.ndarray
    test: np.ndarray


def has_history(runs: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Mask the bins that have all their lags within their own run."""
    bins = np.ones(len(runs), dtype=bool)
    return shift(bins, -lags.min(), runs, False) & shift(bins, -lags.max(), runs, False)


def _stretches(sizes: np.ndarray, opens_trial: np.ndarray, n_folds: int) -> np.ndarray:
    """Give stimuli in order to folds of about one size, as whole trials if possible."""
    before = (np.cumsum(sizes) - sizes) / sizes.sum()
    cuts, starts = np.arange(1, n_folds) / n_folds, np.r_[0, before[opens_trial]]
    for edges in starts, before:
        nearest = edges[abs(edges[:, None] - cuts).argmin(axis=0)]
        shares = np.diff(nearest, prepend=0, append=1)
        if shares.min() > 0 and shares.max() <= 2 / n_folds:
            return np.digitize(before, nearest)
    return np.arange(len(sizes)) * n_folds // len(sizes)


def split(experiment: Experiment, bins: np.ndarray, cv: Any, few: int) -> Folds:
    """Divide the stimuli of the masked `bins`, and return masks of all the bins.

    If `cv` is a number, up to `few` conditions are left out one at a time.
    """
    is_blank = experiment.is_blank
    bins = bins & ~is_blank
    present, first = np.unique(experiment.ids[bins], return_index=True)
    first, n = np.flatnonzero(bins)[first], len(present)
    if isinstance(cv, Integral):
        n_folds = n if experiment.has_conditions and n <= few else min(int(cv), n)
        if experiment.has_conditions:
            labels = np.random.RandomState(0).permutation(n) % n_folds
        else:
            units = first_rows(experiment.showings.unit[bins])
            sizes = np.bincount(experiment.ids[bins][units])[present]
            opens = np.r_[True, np.diff(experiment.trial) > 0] | np.roll(is_blank, 1)
            labels = _stretches(sizes, opens[first], n_folds)
        sides = [(labels != k, labels == k) for k in range(n_folds)]
    else:
        try:
            groups = experiment.label[first] if _takes_groups(cv) else None
            sides = folds_from_indices(cv.split(present[:, None], None, groups), n)
        except (ValueError, IndexError) as error:
            raise ValueError(
                f"cv={cv!r} cannot divide the {n} distinct stimuli, whose groups are "
                f"the trials that first showed them ({error})."
            ) from error
    # A stimulus without responses goes with the one before, and serves as history.
    position = np.maximum(np.searchsorted(present, experiment.ids, "right") - 1, 0)
    return [(a[position] | is_blank, b[position] & ~is_blank) for a, b in sides]


def _takes_groups(splitter: Any) -> bool:
    """Tell whether to pass groups, of which some splitters would warn."""
    if not hasattr(splitter, "get_metadata_routing"):
        return True
    return bool(splitter.get_metadata_routing().consumes("split", ["groups"]))


def check_cv(cv: Any, experiment: Experiment) -> Any:
    """Return a number, a splitter of stimuli, or ready-made masks of the bins."""
    if isinstance(cv, Real):
        return check_number(cv, "cv", 2, integer=True)
    if isinstance(cv, PredefinedSplit):
        cv = cv.split()
    if hasattr(cv, "split") and not isinstance(cv, str):
        return cv
    n_rows, ids = len(experiment.recording.responses), experiment.ids
    try:
        masks = folds_from_indices(cv, n_rows)
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            "cv must be a number, a splitter, or pairs of (train, test) indices into "
            f"the {n_rows} bins; got {type(cv).__name__} ({error})."
        ) from error
    masks = [(a[experiment.shown], b[experiment.shown]) for a, b in masks]
    masks = [(train & ~np.isin(ids, ids[test]), test) for train, test in masks]
    if not all(train.any() for train, _ in masks):
        raise ValueError(
            "cv has a fold that trains only on stimuli that it tests, so a read-out "
            "could score by memorising them. Pass a number or a splitter instead."
        )
    return masks


def make_folds(experiment: Experiment, cv: Any, usable: np.ndarray) -> list[list[Fold]]:
    """Return the folds of each set of `usable` neurons that saw the same stimuli."""
    observed = ~np.isnan(experiment.responses)
    sizes, order = np.bincount(experiment.ids), np.argsort(experiment.ids)
    seen = np.logical_or.reduceat(observed[order], np.cumsum(sizes) - sizes)
    n_seen = seen[~experiment.is_blank[first_rows(experiment.ids)]].sum(axis=0)
    enough = np.flatnonzero(usable & (n_seen >= MIN_STIMULI))
    sets = []
    for neurons in recorded_together(seen, enough):
        bins = observed[:, neurons].any(axis=1)
        masks = (
            cv if isinstance(cv, list) else split(experiment, bins, cv, FEW_CONDITIONS)
        )
        if not masks or np.sum([test for _, test in masks], axis=0).max() > 1:
            raise ValueError(
                "cv must test each stimulus at most once, as KFold does, so that a bin "
                "has one held-out prediction. Call evaluate for each further split."
            )
        sets.append([Fold(neurons, *sides) for sides in masks])
    return sorted(sets, key=lambda folds: -len(folds[0].neurons))


def inner_folds(
    experiment: Experiment,
    rows: np.ndarray,
    reach: int,
    known: np.ndarray,
    cv: Any,
    leaves_one_out: bool = False,
) -> Folds:
    """Divide the training `rows` for a read-out's own search, with gaps of `reach`.

    `known` masks those of the rows that have a response. Unless `leaves_one_out`, each
    fold holds at least two stimuli, since other libraries may score it by R².
    """
    bins = np.zeros(len(experiment.ids), bool)
    bins[rows[known]] = True
    if isinstance(cv, Real):
        cv = check_number(cv, "The read-out's cv", 2, integer=True)
        if not leaves_one_out:
            n_stimuli = len(np.unique(experiment.ids[bins & ~experiment.is_blank]))
            cv = max(min(cv, n_stimuli // 2), 2)
    # Distances in bins, with other trials too far away to reach.
    place = rows + (reach + 1) * experiment.trial[rows]
    folds = []
    for train, held in split(experiment, bins, cv, leaves_one_out * _FEW_IN_A_SEARCH):
        marks = np.r_[-np.inf, place[held[rows]], np.inf]
        after = np.searchsorted(marks, place)
        is_far = np.minimum(marks[after] - place, place - marks[after - 1]) > reach
        folds.append((train[rows] & is_far, held[rows]))
    return [(t, v) for t, v in folds if (t & known).sum() > 1 and (v & known).any()]


def within_reach(bins: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Mask the `bins`, and those that their lags reach."""
    rows, size = np.flatnonzero(bins), len(bins) + 1
    opens = np.bincount(rows - lags.max(), minlength=size)
    closes = np.bincount(rows - lags.min() + 1, minlength=size)
    return np.cumsum(opens - closes)[:-1] > 0
