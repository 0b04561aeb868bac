"""`evaluate` for plain arrays."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._arrays import as_array
from rofl_sk._responses import check_responses, check_stimulus
from rofl_sk._tables import column_names
from rofl_sk._trials import check_groups
from rofl_sk._validation import check_number, check_option, plain_arguments
from rofl_sk.benchmark._evaluate import rank
from rofl_sk.benchmark._experiment import Experiment
from rofl_sk.benchmark._loop import check_readout
from rofl_sk.benchmark._plan import Plan
from rofl_sk.datasets import Recording
from rofl_sk.metrics import BrainAlignmentScorer


@plain_arguments
def score_on_neurons(
    models: Mapping[Any, Any],
    X: ArrayLike,
    Y: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    scorer: BrainAlignmentScorer | None = None,
    n_folds: int = 5,
    controls: bool = True,
    baseline: Hashable | None = None,
    by_neuron: bool = False,
    verbose: int = 1,
) -> pd.DataFrame:
    """Rank models by how well they predict neurons on a stimulus that was held out.

    This is :func:`evaluate` for plain arrays, with bins of 25 ms assumed. It has to
    guess the repeats from equal rows, and warns if the stimulus recurs otherwise. A
    :class:`~rofl_sk.datasets.Recording` states them.

    Parameters
    ----------
    models : mapping
        From each name to a fitted transformer or a function of rows, which is called
        once on all of X; or to ready-made features, with a row for each bin.
    X : array-like of shape (n_bins, ...)
        The stimulus in order of time, in the units that the models expect.
    Y : array-like of shape (n_bins, n_neurons) or (n_repeats, n_bins, n_neurons)
        The responses, with NaN or a mask for missing bins.
    groups : array-like of shape (n_bins,), default=None
        The trial of each bin. No lag reaches across a change of label.
    scorer : BrainAlignmentScorer, default=None
        The read-out. By default, ridge regression at the best lag from 0 to 12 bins,
        or to a quarter of the median trial or a tenth of a fold if that is less. Its
        `metric` is not used.
    n_folds : int, default=5
        The `cv` of :func:`evaluate`.
    controls : bool, default=True
        Whether to add "raw pixels", "PCA" and "random features". The last two have up
        to 420 columns, and are fitted on X.
    baseline : hashable, default=None
        The name of the model that the others are tested against. By default, the best.
    by_neuron : bool, default=False
        Whether to give a row for each model and neuron, in place of the means.
    verbose : int, default=1
        Whether to show a progress bar.

    Returns
    -------
    DataFrame
        The `summary` or `by_neuron` of an :class:`Evaluation`, without ``r2`` and
        ``n_bins``. ``normalized_r`` and ``noise_ceiling`` are there only with repeats.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.benchmark import score_on_neurons
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 8))
    >>> Y = rng.poisson(np.roll(X, 2, axis=0) ** 2, size=(4, 500, 8))
    >>> models = {"linear": lambda X: X, "energy": np.square}
    >>> table = score_on_neurons(models, X, Y, controls=False, verbose=0)
    >>> table["model"].tolist(), table["normalized_r"].round().tolist()
    (['energy', 'linear'], [1.0, 0.0])
    """
    check_option(by_neuron, "by_neuron", (False, True))
    check_number(n_folds, "n_folds", 2, integer=True)
    if not isinstance(scorer, BrainAlignmentScorer | None):
        raise TypeError(f"scorer must be a BrainAlignmentScorer; got {scorer!r}.")
    stimulus = check_stimulus(X, "X")
    values = as_array(stimulus, "X")
    if not (values != values[0]).any():
        raise ValueError(
            "X is the same in every bin. Pass the stimulus as it was shown."
        )
    responses = check_responses(Y, len(values), "Y")
    responses = responses.reshape(-1, *responses.shape[-2:])
    trials = check_groups(groups, len(values))
    has_time = trials is None or (trials[1:] == trials[:-1]).any()
    names = column_names(Y, responses.shape[-1])
    recording = Recording(
        stimulus,
        responses[0],
        0.025 if has_time else None,
        trials,
        names=names if names.is_unique else None,
    )
    readout, lags = check_readout(scorer, None)
    plan = Plan(Experiment.of(recording, responses), n_folds, lags, 0)
    result = rank(models, plan, readout, controls, baseline, verbose)
    table = result.summary
    if by_neuron:
        table = result.by_neuron.assign(neuron=[*names] * len(table))
    unused = "r2|n_bins"
    if not plan.has_repeats:
        unused += "|normalized_r|noise_ceiling"
    return table.drop(columns=table.filter(regex=unused).columns)
