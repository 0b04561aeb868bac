"""Scores of models against the ground-truth factors of simulated flow."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils.parallel import Parallel, delayed

from rofl_sk._models import latents_of
from rofl_sk._reporting import progress, warn_undefined
from rofl_sk._validation import check_option
from rofl_sk.benchmark._controls import CONTROLS, check_models
from rofl_sk.benchmark._tasks import N_SAMPLES, TASKS, check_task, load_task
from rofl_sk.metrics import DCIResult, DCIScorer

_N_RESAMPLES = 200


def _summary(result: DCIResult) -> dict[str, Any]:
    interval, row = result.confidence_interval(), {}
    for score in ("informativeness", "disentanglement", "completeness"):
        row[score] = getattr(result, score)
        row |= interval.loc[score].add_prefix(f"{score}_").to_dict()
    return row | {
        "n_latents": len(result.importances),
        "n_varying_latents": result.n_varying_latents,
    }


def _score_task(
    task: str,
    encoders: dict[Any, Any],
    controls: Iterable[str],
    n_samples: int,
    by_factor: bool,
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return a task's rows of the table, and why any score in them is undefined."""
    scenes = load_task(task, n_samples=n_samples)
    X = np.vstack([scenes.probe[0], scenes.test[0]])
    fitted = {name: CONTROLS[name](X[:n_samples]) for name in controls}
    rows, reasons = [], []
    for name, encoder in (encoders | fitted).items():
        Z_probe, Z_test = np.split(latents_of(name, encoder, X), 2)
        scorer = DCIScorer().fit(Z_probe, scenes.probe[1])
        with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
            result = scorer.evaluate(
                Z_test, scenes.test[1], n_resamples=0 if by_factor else _N_RESAMPLES
            )
        reasons += [f"{name!r} on {task}: {why}" for why in result.undefined.values()]
        labels = {
            "task": task,
            "version": scenes.version,
            "n_samples": n_samples,
            "model": name,
            "control": name in fitted,
        }
        if by_factor:
            scores = result.to_frame().reset_index().to_dict("records")
        else:
            scores = [_summary(result)]
        rows += [labels | row for row in scores]
    return rows, reasons


def score_on_causes(
    models: Mapping[Any, Any],
    tasks: str | Iterable[str] | None = None,
    *,
    controls: bool = True,
    by_factor: bool = False,
    n_samples: int = N_SAMPLES,
    n_jobs: int | None = None,
    verbose: int = 1,
) -> pd.DataFrame:
    """Score models by how well a linear probe decodes the ground-truth factors.

    Every model meets the same scenes and the same probe, the default
    :class:`~rofl_sk.metrics.DCIScorer`. No model is trained, and none sees the
    factors. :func:`~rofl_sk.plotting.plot_task_scores` draws the table.

    Parameters
    ----------
    models : mapping
        From each name to a fitted transformer, or to a function of rows. Either gets
        float32 flow in rad/s, of shape (n, 578), in one call for each task, and gives
        a row of latents for each. A pipeline's final read-out is left out.
    tasks : str or iterable of str, default=None
        Names from :ref:`tasks`. By default, all of them.
    controls : bool, default=True
        Whether to add "raw pixels", "PCA" and "random features". The last two have up
        to 420 columns, and are fitted on the flow of each task.
    by_factor : bool, default=False
        Whether to give a row for each factor, in place of the means.
    n_samples : int, default=20_000
        The scenes on which the probe is fitted, and as many on which it is tested.
        Scores compare only at one value.
    n_jobs : int, default=None
        Tasks run at once, through joblib.
    verbose : int, default=1
        Whether to show a progress bar.

    Returns
    -------
    DataFrame
        A row for each task and model, labelled by ``task``, its ``version``,
        ``n_samples``, ``model`` and whether that is a ``control``. Then come
        ``informativeness`` (the mean R²), ``disentanglement`` and ``completeness``,
        each with the ``_low`` and ``_high`` bounds of a 95% bootstrap interval over
        the test scenes, ``n_latents`` and ``n_varying_latents``. With `by_factor`,
        ``factor`` and the columns of :meth:`~rofl_sk.metrics.DCIResult.to_frame`
        follow the labels.

    Examples
    --------
    >>> import numpy as np
    >>> from rofl_sk.benchmark import score_on_causes
    >>> table = score_on_causes({"sign": np.sign}, "obj-1", n_samples=1000, verbose=0)
    >>> table["model"].tolist()
    ['sign', 'raw pixels', 'PCA', 'random features']
    """
    check_option(controls, "controls", (False, True))
    check_option(by_factor, "by_factor", (False, True))
    added = list(CONTROLS) if controls else []
    encoders = check_models(models, added)
    if isinstance(tasks, str):
        tasks = [tasks]
    names = list(dict.fromkeys(TASKS if tasks is None else tasks))
    if not names:
        raise ValueError(f"tasks is empty. Choose among {list(TASKS)}.")
    for name in names:
        n_samples = check_task(name, n_samples)

    finished = Parallel(n_jobs, return_as="generator")(
        delayed(_score_task)(name, encoders, added, n_samples, by_factor)
        for name in names
    )
    results = list(progress(finished, "Tasks", verbose, total=len(names), unit="task"))
    warn_undefined(reason for _, reasons in results for reason in reasons)
    return pd.DataFrame([row for rows, _ in results for row in rows])
