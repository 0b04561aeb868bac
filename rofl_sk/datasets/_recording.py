"""A stimulus, the responses to it, and the structure of the experiment."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from rofl_sk._arrays import as_array, as_labels, check_numeric, list_names
from rofl_sk._reporting import warn
from rofl_sk._responses import check_stimulus, read_responses
from rofl_sk._tables import are_default_labels, column_names, match_columns
from rofl_sk._validation import check_number
from rofl_sk.datasets._binning import average_frames, bin_frames, check_onsets
from rofl_sk.datasets._clocks import LIKE_MILLISECONDS, doubt_frames
from rofl_sk.datasets._spikes import count_spikes

_UNRELATED, _FEWEST_FRAMES = 0.1, 20  # a mean correlation, and what it needs


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """A stimulus, the responses to it, and the structure of the experiment.

    This is the input of :func:`~rofl_sk.benchmark.evaluate`. Every array has a row for
    each bin, in the order of time, and rows go by position. :meth:`from_spikes` starts
    from spike times, and :func:`dataclasses.replace` changes a field.

    Parameters
    ----------
    stimulus : array-like of shape (n_bins, ...)
        What reached the retina, in the units that the models expect.
    responses : array-like of shape (n_bins, n_neurons) or (n_bins,)
        Spike counts or any other measure, with NaN or a mask for missing bins.
    bin_width : float or None, default=0.025
        In seconds. None means that each row is a whole trial or a condition, with no
        lags.
    trial : array-like of shape (n_bins,), default=None
        A trial begins wherever this label changes, and no lag reaches back across that.
        By default the recording is one unbroken stretch.
    stimulus_id : array-like of shape (n_bins,), default=None
        The frame or condition on the screen. Bins with one id are repeats, even if
        eye movements or noise make their rows differ. By default, only equal rows can
        be recognised as repeats.
    covariates : array-like of shape (n_bins, n_covariates), default=None
        Other things that move the neurons, such as running speed or pupil size. They
        stand beside every model's features, with no lag. NaN counts as the mean.
    names : array-like of shape (n_neurons,), default=None
        The neurons' names. By default, the columns of `responses`, or their positions.
        If they are those columns in another order, the columns are reordered.

    Examples
    --------
    A clip of 100 frames was shown three times to two neurons.

    >>> import numpy as np
    >>> from rofl_sk.datasets import Recording
    >>> rng = np.random.default_rng(0)
    >>> trial, frame = np.divmod(np.arange(300), 100)
    >>> clip, counts = rng.normal(size=(100, 8)), rng.poisson(2, size=(300, 2))
    >>> Recording(clip[frame], counts, 1 / 60, trial=trial, stimulus_id=frame)
    <Recording of 2 neurons: 300 bins of 16.7 ms, 3 trials, 100 stimuli>
    """

    stimulus: Any
    responses: Any
    bin_width: float | None = 0.025
    trial: Any = None
    stimulus_id: Any = None
    covariates: Any = None
    names: Any = None

    def __post_init__(self) -> None:
        responses, names = _named_responses(self.responses, self.names)
        n_bins = len(responses)
        checked = {
            "stimulus": check_stimulus(self.stimulus, "stimulus"),
            "trial": _check_labels(self.trial, "trial"),
            "stimulus_id": _check_labels(self.stimulus_id, "stimulus_id"),
            "covariates": _check_covariates(self.covariates),
        }
        for name, values in checked.items():
            if values is not None and len(values) != n_bins:
                raise ValueError(
                    f"{name} has {len(values)} rows and responses has {n_bins}. Give "
                    "both a row for each bin, with the neurons in columns, or use "
                    "Recording.from_spikes."
                )
        _check_row_order(**vars(self))
        width = _check_bin_width(self.bin_width)
        checked |= {"responses": responses, "bin_width": width, "names": names}
        for name, values in checked.items():
            object.__setattr__(self, name, values)

    @classmethod
    def from_spikes(
        cls,
        stimulus: Any,
        spike_times: Any,
        frame_times: Any,
        *,
        bin_width: float | None = None,
        duration: float | None = None,
        trial: Any = None,
        stimulus_id: Any = None,
        covariates: Any = None,
        observed: Any = None,
    ) -> Self:
        """Count spikes in bins, and give each bin the frame that was on the screen.

        A frame stays until the next onset, so one that the display held too long
        fills several bins. A pause of over 0.25 s and five frames ends a trial.

        Parameters
        ----------
        stimulus : array-like of shape (n_frames, ...) or (n_showings * n_frames, ...)
            A row for each frame of the movie, or for each frame of each showing.
        spike_times : list of array-like, or another container of spikes
            In seconds, as for :func:`bin_spikes`: arrays, an NWB file, pynapple's
            ``TsGroup`` and others. The units' ids become the neurons' names.
        frame_times : array-like of shape (n_frames,) or (n_showings, n_frames)
            The onsets, on the spikes' clock, with NaN for a frame that was never
            shown. Showings of one movie are trials, and repeats of each other.
        bin_width : float, default=None
            In seconds; by default, one frame. The bins follow the display's onsets
            from each trial's start. They take the frame at their middle or, if they
            span several, their mean.
        duration : float, default=None
            If given, each onset is a whole trial, which lasts this many seconds. With
            no `bin_width`, the trial has one count.
        trial, stimulus_id, covariates : array-like, default=None
            As in the class, but with a row for each frame, like `stimulus`.
        observed : list or dict of array-like, default=None
            When each neuron was recorded, as for :func:`bin_spikes`. Its other bins
            are NaN. By default, the container's own intervals.

        Returns
        -------
        Recording
            Its trials are numbered from 0.

        Examples
        --------
        The display held the second frame for two periods, and skipped the third.

        >>> from rofl_sk.datasets import Recording
        >>> onsets = [0.0, 0.1, float("nan"), 0.3, 0.4]
        >>> recording = Recording.from_spikes([1, 2, 3, 4, 5], [[0.05, 0.25]], onsets)
        >>> recording.stimulus.ravel(), recording.responses.ravel()
        (array([1, 2, 2, 4, 5]), array([1., 0., 1., 0., 0.]))
        """
        _check_row_order(
            stimulus=stimulus,
            frame_times=frame_times,
            trial=trial,
            stimulus_id=stimulus_id,
            covariates=covariates,
        )
        times = check_onsets(frame_times)
        shown = np.flatnonzero(~np.isnan(times))
        showing, frame = np.divmod(shown, times.shape[1])

        def rows_of(values: Any, name: str) -> np.ndarray:
            if len(values) not in (times.shape[1], times.size):
                raise ValueError(
                    f"{name} has {len(values)} rows, and frame_times has the shape "
                    f"{times.shape}. Give it a row for each frame, and put NaN in "
                    "frame_times for a frame that was never shown."
                )
            return shown if len(values) == times.size else frame

        new_trial = np.diff(showing, prepend=-1) > 0
        if (trial := _check_labels(trial, "trial")) is not None:
            trial = trial[rows_of(trial, "trial")]
            new_trial[1:] |= trial[1:] != trial[:-1]
        onsets = times.ravel()[shown]
        bins, width = bin_frames(onsets, new_trial, bin_width, duration)
        # Edges as precise as the onsets let `count_spikes` allow for their rounding.
        edges = np.array(bins[:2], times.dtype if times.dtype.kind == "f" else float)
        counts, names = count_spikes(spike_times, edges[0], edges[1], observed)
        if (
            bin_width
            and not duration
            and (doubt := doubt_frames(onsets, counts, bin_width))
        ):
            warn(doubt)

        stimulus = check_stimulus(stimulus, "stimulus")
        rows = rows_of(stimulus, "stimulus")
        binned: Any = average_frames(as_array(stimulus, "stimulus"), rows, bins)
        if isinstance(stimulus, pd.DataFrame):
            binned = pd.DataFrame(binned, columns=stimulus.columns)
        if (covariates := _check_covariates(covariates)) is not None:
            rows = rows_of(covariates, "covariates")
            covariates = average_frames(covariates, rows, bins)
        if (ids := _check_labels(stimulus_id, "stimulus_id")) is not None:
            ids = ids[rows_of(ids, "stimulus_id")][bins.first]
        elif len(times) > 1:
            ids = frame[bins.first]
            _warn_if_unrelated(as_array(stimulus, "stimulus"), times.shape)
        return cls(binned, counts, width, bins.trial, ids, covariates, names)

    def __repr__(self) -> str:
        n_bins, n_neurons = self.responses.shape
        width = self.bin_width
        parts = [
            f"{n_bins} bins of {1e3 * width:.3g} ms" if width else f"{n_bins} rows"
        ]
        if self.trial is not None:
            parts += [f"{1 + (self.trial[1:] != self.trial[:-1]).sum()} trials"]
        if self.stimulus_id is not None:
            parts += [f"{len(pd.unique(self.stimulus_id))} stimuli"]
        neurons = "1 neuron" if n_neurons == 1 else f"{n_neurons} neurons"
        return f"<Recording of {neurons}: {', '.join(parts)}>"


def _warn_if_unrelated(stimulus: np.ndarray, shape: tuple[int, ...]) -> None:
    """Warn if each showing has rows of its own, which are no more alike than chance."""
    if len(stimulus) == shape[1] or shape[1] < _FEWEST_FRAMES:
        return
    showings = stimulus.reshape(*shape, -1)[:_FEWEST_FRAMES]
    changes = showings - showings.mean(axis=1, keepdims=True)
    products = np.tensordot(changes, changes, axes=([1, 2], [1, 2]))
    within, between = products.trace(), products.sum() - products.trace()
    if between < _UNRELATED * (len(changes) - 1) * within:
        warn(
            "The rows of frame_times are taken for showings of one movie, but their "
            "stimuli are unrelated. For several movies, pass a stimulus_id."
        )


def _check_bin_width(bin_width: Any) -> float | None:
    """Return a bin's width in seconds, and warn if it looks like milliseconds."""
    if bin_width is None:
        return None
    width = float(check_number(bin_width, "bin_width (seconds)", 0, strict=True))
    if width >= LIKE_MILLISECONDS:
        warn(
            f"bin_width is in seconds, and {width:g} looks like milliseconds. Divide "
            "it by 1000, or pass None if each row is a whole trial."
        )
    return width


def _check_responses(responses: Any) -> np.ndarray:
    values = read_responses(responses, "responses")
    if values.ndim > 2:
        raise ValueError(
            f"responses must have shape (n_bins, n_neurons); got {values.shape}. Put "
            "repeats one after another, and give their bins the same stimulus_id."
        )
    return values.reshape(len(values), -1)


def _check_labels(labels: Any, name: str) -> np.ndarray | None:
    if labels is None:
        return None
    values = as_labels(labels, name)
    if values.ndim == 0 or values.size != len(values):
        raise ValueError(
            f"{name} must have one label for each bin; got shape {values.shape}."
        )
    return values.ravel()


def _check_covariates(covariates: Any) -> np.ndarray | None:
    if covariates is None:
        return None
    if isinstance(covariates, dict):
        covariates = pd.DataFrame(covariates)
    try:
        values = as_array(covariates, "covariates", np.float64, missing=True)
    except ValueError as error:
        raise ValueError(
            f"covariates must be a table of numbers ({error}). Turn categories into "
            "columns with pandas.get_dummies."
        ) from error
    values = check_numeric(values, "covariates", missing=True, ensure_2d=False)
    return values.reshape(len(values), -1)


def _check_row_order(**tables: Any) -> None:
    """Refuse pandas tables that give their rows the same labels in different orders."""
    indexes = [
        (name, table.index)
        for name, table in tables.items()
        if isinstance(table, pd.DataFrame | pd.Series)
        and not are_default_labels(table.index)
    ]
    for (a, first), (b, second) in combinations(indexes, 2):
        if not first.equals(second) and set(first) == set(second):
            raise ValueError(
                f"The rows of {a} and {b} have the same labels in different orders. "
                "Put both in the order of time, or pass arrays to match by position."
            )


def _named_responses(responses: Any, names: Any) -> tuple[np.ndarray, pd.Index]:
    """Return the responses and the names. A table's columns are put in their order."""
    values = _check_responses(responses)
    labels = column_names(responses, values.shape[1])
    # `dataclasses.replace` hands back the default, whatever the new responses are.
    if names is None or are_default_labels(names):
        names = labels
    names = pd.Index([names] if isinstance(names, str) else names)
    if len(names) != len(labels):
        raise ValueError(f"names has {len(names)} entries for {len(labels)} neurons.")
    if not names.is_unique:
        raise ValueError(
            "Each neuron needs a name of its own, but these recur: "
            f"{list_names(names[names.duplicated()].unique())}. Pass other names."
        )
    known = set() if are_default_labels(labels) else set(labels)
    if any(a != b and a in known for a, b in zip(names, labels, strict=True)):
        values = _check_responses(match_columns(responses, names, "responses"))
    return values, names
