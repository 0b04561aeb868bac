"""Models ranked by how well they predict a recording."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rofl_sk._models import as_features, latents_of
from rofl_sk._reporting import progress, warn_undefined
from rofl_sk._validation import check_option, plain_arguments
from rofl_sk.benchmark._controls import (
    CONTROLS,
    Encoder,
    check_models,
    check_width,
    is_ready_made,
)
from rofl_sk.benchmark._doubts import missed_lag, warn_of_design, warn_of_lag
from rofl_sk.benchmark._evaluation import Evaluation
from rofl_sk.benchmark._experiment import Experiment
from rofl_sk.benchmark._loop import check_readout, cross_validate
from rofl_sk.benchmark._plan import Plan
from rofl_sk.benchmark._scoring import tabulate, why_undefined
from rofl_sk.datasets import Recording

NO_STIMULUS = "no stimulus"


@plain_arguments
def evaluate(
    models: Mapping[Any, Any],
    recording: Recording,
    readout: Any = None,
    cv: Any = 5,
    controls: bool = True,
    verbose: int = 0,
    *,
    lags: ArrayLike | None = None,
    history: int = 0,
    baseline: Hashable | None = None,
) -> Evaluation:
    """Rank encoding models by how well they predict responses to held-out stimuli.

    Each model turns the stimulus into features once, and is not trained. A read-out
    from those features is fitted and scored on the same folds and bins for all. No
    ``stimulus_id`` lies on both sides of a split, and nor does a bin's history.
    :ref:`ranking` describes the method, and :ref:`calibration` tests it.

    Parameters
    ----------
    models : mapping
        From each name to a fitted transformer, a function of rows, or ready-made
        features with a row for each bin. A function or a ``transform`` that has an
        argument named ``trial`` or ``groups`` gets each bin's trial there, so that a
        model with a memory can start afresh.
    recording : Recording
        The stimulus, the responses and the structure of the experiment.
    readout : BrainAlignmentScorer or regressor, default=None
        By default, ridge regression at each neuron's best lag. Any other scikit-learn
        regressor, such as himalaya's or nemos's, gets the features at all the lags side
        by side. Its own `cv`, if it has one, divides the training stimuli.
    cv : int, splitter or iterable of (train, test) indices, default=5
        A number gives that many stretches of a movie, or shuffled folds of conditions.
        Up to 30 conditions are left out one at a time, whatever the number. A splitter
        divides the distinct stimuli, in order of appearance, with their trials as its
        groups. Indices are those of bins, and a stimulus that they test does not train.
    controls : bool, default=True
        Whether to add "raw pixels", "PCA" and "random features". The last two have up
        to 420 columns, and are fitted on the stimulus. With covariates or `history`,
        the control "no stimulus" shows what those predict alone.
    verbose : int, default=0
        Whether to show a progress bar.
    lags : int or sequence of int, default=None
        In bins. By default, a BrainAlignmentScorer's own. Other read-outs get the lags
        from 0 to 0.3 s, but at most a quarter of a trial or a tenth of a fold.
    history : int, default=0
        How many of a neuron's own earlier bins stand beside the features. Single trials
        are then scored, with no noise ceiling.
    baseline : hashable, default=None
        The name of the model that the others are tested against. By default, the best.

    Returns
    -------
    Evaluation
        The tables, the held-out predictions and the fitted read-outs.

    Examples
    --------
    Eight neurons follow the square of one input each, two bins later.

    >>> import numpy as np
    >>> from rofl_sk.benchmark import evaluate
    >>> from rofl_sk.datasets import Recording
    >>> rng = np.random.default_rng(0)
    >>> trial, frame = np.divmod(np.arange(8000), 2000)
    >>> X = rng.normal(size=(2000, 8))[frame]
    >>> Y = rng.poisson(np.roll(X, 2, axis=0) ** 2)
    >>> recording = Recording(X, Y, 0.025, trial=trial, stimulus_id=frame)
    >>> models = {"linear": np.asarray, "energy": np.square}
    >>> result = evaluate(models, recording, controls=False)
    >>> result.summary["model"].tolist()
    ['energy', 'linear']
    >>> result.summary["normalized_r"].abs().round(1).tolist()
    [1.0, 0.0]
    """
    experiment = check_recording(recording)
    readout, lags = check_readout(readout, lags)
    plan = Plan(experiment, cv, lags, history)
    return rank(models, plan, readout, controls, baseline, verbose)


def check_recording(recording: Any) -> Experiment:
    """Return a Recording's integer labels, and refuse anything else."""
    if not isinstance(recording, Recording):
        raise TypeError(
            f"recording must be a Recording; got {type(recording).__name__}. Build one "
            "with Recording(stimulus, responses), or give a loader as_recording=True."
        )
    return Experiment.of(recording)


def features_of(name: Any, model: Any, experiment: Experiment) -> np.ndarray:
    """Return a model's features, with a row for each row of the stimulus."""
    stimulus = experiment.recording.stimulus
    if is_ready_made(model):
        return as_features(model, len(stimulus), name)
    return latents_of(name, model, stimulus, experiment.trial[: len(stimulus)])


def rank(
    models: Any, plan: Plan, readout: Any, controls: bool, baseline: Any, verbose: int
) -> Evaluation:
    """Cross-validate the models and the controls, and warn of unreliable scores."""
    check_option(controls, "controls", (False, True))
    added = [*CONTROLS, *[NO_STIMULUS] * plan.has_extras] if controls else []
    models = check_models(models, added, ready_made=True)
    names, experiment = [*models, *added], plan.experiment
    if baseline is not None and baseline not in names:
        raise ValueError(f"baseline must be among {names}; got {baseline!r}.")
    if controls:
        check_width(experiment.stimulus.shape[1])
    warn_of_design(plan)

    runs, missed, n_rows = {}, {}, len(experiment.recording.stimulus)
    encoders = {name: m for name, m in models.items() if not is_ready_made(m)}
    total = len(names) * len(plan.folds)
    with progress(None, "Read-outs", verbose, total=total, unit="fold") as bar:
        for name in names:
            if name in models:
                Z = features_of(name, models[name], experiment)
                missed[name] = missed_lag(plan, Z)
            else:
                encoders[name] = _fit_control(name, experiment)
                Z = as_features(encoders[name](experiment.stimulus), n_rows, name)
            runs[name] = cross_validate(plan, readout, Z, on_fold=bar.update)
            del Z
    result = tabulate(plan, runs, added, baseline)
    result.models.update(encoders)
    warn_of_lag(plan, missed, result.by_neuron[: len(experiment.recording.names)])
    reasons = why_undefined(result.by_neuron, plan.has_repeats)
    if result.summary["n_neurons"][0] < 2:
        reasons.append("The intervals are over neurons, so they need at least two.")
    warn_undefined(reasons)
    return result


def _fit_control(name: str, experiment: Experiment) -> Encoder:
    """Return a control as a function of rows in the layout of the stimulus."""
    if name == NO_STIMULUS:
        return lambda X: np.zeros((len(X), 1))

    def flatten(X: Any) -> np.ndarray:
        return as_features(X, len(X), name)

    encoder = CONTROLS[name](flatten(experiment.stimulus))
    return lambda X: encoder(flatten(X))
