"""The result of `evaluate`: its tables, predictions and read-outs."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from rofl_sk._arrays import list_names
from rofl_sk._moments import divide
from rofl_sk.benchmark._encoding_model import EncodingModel
from rofl_sk.benchmark._folds import Fold
from rofl_sk.datasets import Recording


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What :func:`evaluate` found. :ref:`ranking` explains each column.

    Attributes
    ----------
    summary : DataFrame
        A row for each ``model``, best first, with whether it is a ``control``, its
        ``n_latents``, and means over neurons: ``normalized_r``, ``r``, ``r2``,
        ``bits_per_spike`` for a Poisson read-out and ``alignment`` for any of ours.
        Each has the ``_low`` and ``_high`` bounds of a 95% interval. ``difference``
        and its bounds, ``cohens_d`` and ``p_adjusted`` test `metric` against the
        ``baseline``, over ``n_neurons``.
    by_neuron : DataFrame
        Those scores for each ``model`` and ``neuron``, with its ``noise_ceiling``, the
        ``n_bins`` that were scored and, for our read-outs, its median ``lag`` in bins.
    metric : {"normalized_r", "r"}
        The score that ranks: the first if at least half of the scored neurons have it.
        Otherwise the summary leaves it NaN.
    predictions : dict of ndarray of shape (n_bins, n_neurons)
        Each model's held-out predictions, with NaN where a bin is not scored.
    readouts : dict of list
        Each model's fitted read-out for each of `folds`. It has ``predict(X, groups)``,
        which also takes ``covariates`` and ``responses`` if they were used.
    folds : list of (neurons, train, test)
        The positions of a read-out's neurons, and masks of the bins that it was fitted
        and scored on. Neurons that saw different stimuli have folds of their own.
    lags : ndarray of int
        The read-outs' lags, in bins.
    recording : Recording
        What was evaluated.
    history : int
        How many bins of each neuron's own past the read-outs got.
    models : dict
        The models and controls by name, but not ready-made features. A function may
        not pickle, so a pickled or copied result has none until you put them back.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.benchmark import evaluate
    >>> from rofl_sk.datasets import Recording
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> recording = Recording(X, np.roll(X, 1, axis=0), names=["a", "b"])
    >>> result = evaluate({"linear": X}, recording, controls=False, lags=range(3))
    >>> result.by_neuron[["neuron", "r", "lag"]].round(2)
      neuron    r  lag
    0      a  1.0  1.0
    1      b  1.0  1.0
    >>> result.kernels("linear")
         0.000  0.025  0.050
    a      0.0    1.0    0.0
    b      0.0    1.0    0.0
    """

    summary: pd.DataFrame
    by_neuron: pd.DataFrame = field(repr=False)
    metric: str = field(repr=False)
    predictions: dict[Any, np.ndarray] = field(repr=False)
    readouts: dict[Any, list[Any]] = field(repr=False)
    folds: list[Fold] = field(repr=False)
    lags: np.ndarray = field(repr=False)
    recording: Recording = field(repr=False)
    _unit: np.ndarray = field(repr=False)  # bins with one number are repeats
    history: int = field(default=0, repr=False)
    models: dict[Any, Any] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"models": {}}

    def encoding_model(
        self, model: Hashable, neuron: Hashable | None = None
    ) -> Callable[[Any], np.ndarray]:
        """Return a model with its read-outs, as a function that the probes take.

        It predicts the response to each row of a stimulus when that is held for all the
        lags, averaged over the folds' read-outs. Covariates and spike history stay at
        their means. A model with a memory sees each row as a trial of one bin.

        Parameters
        ----------
        model : hashable
            A model's name.
        neuron : hashable, default=None
            A neuron's name. By default, there is a column for each neuron.

        Returns
        -------
        callable
            From rows like the recording's to responses (n_rows, n_neurons). A neuron
            that has no read-out gets 0.
        """
        self._check_model(model)
        if model not in self.models:
            raise ValueError(
                f"{model!r} cannot be shown new stimuli: it was ready-made features, "
                "or the result was pickled. Give it the function that makes them, with "
                f"result.models[{model!r}] = function."
            )
        columns = slice(None) if neuron is None else [self._position(neuron)]
        folds = [fold.neurons for fold in self.folds]
        readouts = list(zip(folds, self.readouts[model], strict=True))
        return EncodingModel(
            model, self.models[model], readouts, self.recording, columns
        )

    def kernels(self, model: Hashable) -> pd.DataFrame:
        """Return each neuron's main time course, averaged over the folds.

        Parameters
        ----------
        model : hashable
            A model's name.

        Returns
        -------
        DataFrame of shape (n_neurons, n_lags)
            The columns are the lags in seconds. A row has unit length and a positive
            peak, or is NaN if the neuron has no weights.
        """
        self._check_model(model)
        names, n_lags = self.recording.names, len(self.lags)
        total = np.zeros((len(names), n_lags))
        for fold, fitted in zip(self.folds, self.readouts[model], strict=True):
            kernel = np.nan_to_num(getattr(fitted, "scorer_", fitted).kernel_)
            # Two phases of one size may swap signs from fold to fold.
            agrees = np.vecdot(kernel, total[fold.neurons]) >= 0
            total[fold.neurons] += np.where(agrees[:, None], kernel, -kernel)
        peaks = np.take_along_axis(total, abs(total).argmax(axis=1)[:, None], 1)
        kernels = divide(np.sign(peaks) * total, np.linalg.norm(total, axis=1)[:, None])
        return pd.DataFrame(kernels, names, self.lags * (self.recording.bin_width or 0))

    def _check_model(self, model: Hashable) -> None:
        if not isinstance(model, Hashable) or model not in self.readouts:
            raise ValueError(
                f"model must be among {list(self.readouts)}; got {model!r}."
            )

    def _position(self, neuron: Hashable) -> int:
        if neuron not in (names := list(self.recording.names)):
            raise ValueError(f"The neurons are {list_names(names)}; got {neuron!r}.")
        return names.index(neuron)

    def _scores(self, model: Hashable, metric: str) -> np.ndarray:
        """Return a model's score on each neuron, in the recording's order."""
        table = self.by_neuron.sort_index()  # the user may have sorted it in place
        return table[metric][[name == model for name in table["model"]]].to_numpy()

    def _mean_over_repeats(self, model: Hashable, neuron: int) -> pd.DataFrame:
        """Return a neuron's response ``y`` and prediction ``p`` for each stimulus."""
        y, p = self.recording.responses[:, neuron], self.predictions[model][:, neuron]
        return pd.DataFrame({"y": y, "p": p}).groupby(self._unit).mean()
