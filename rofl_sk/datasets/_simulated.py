"""A random hyperflow stimulus, and simulated MT-like neurons that watch flow."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax
from sklearn.utils import Bunch, check_random_state

from rofl_sk._angles import warn_if_radians
from rofl_sk._fields.hyperflow import HYPERFLOW_COLUMNS
from rofl_sk._fields.layout import check_fields
from rofl_sk._memory import check_memory
from rofl_sk._reporting import warn
from rofl_sk._validation import check_number, plain_arguments
from rofl_sk.datasets._recording import Recording
from rofl_sk.datasets._repeats import stack_repeats

# Standard deviations: two velocities (deg/s), four gradients (1/s), the centre (deg).
_HYPERFLOW_SPREAD = np.array([10, 10, 0.5, 0.5, 0.5, 0.5, 4, 4])
_SURROUND_RATIO = 3.0
_SPEED_OFFSET = 0.3  # deg/s; keeps the logarithm finite at rest
_SEMISATURATION = 0.25
_TOO_SLOW = 3.0  # deg/s: below every preference, and above flow in the models' range


@plain_arguments
def make_hyperflow(
    n_bins: int = 4000,
    *,
    smoothness: float = 2.0,
    diameter: float = 20.0,
    random_state: Any = None,
) -> pd.DataFrame:
    """Draw a hyperflow stimulus whose coefficients and aperture drift at random.

    Each column is smoothed Gaussian noise. The standard deviations are 10 degrees per
    second for translation, 0.5 per second for the other coefficients, and 4 degrees
    for the aperture's centre.

    Parameters
    ----------
    n_bins : int, default=4000
        The number of time bins.
    smoothness : float, default=2.0
        The standard deviation of the Gaussian that smooths over time, in bins.
    diameter : float, default=20.0
        The aperture's diameter, in degrees.
    random_state : int, RandomState instance or None, default=None
        Pass an integer for the same stimulus on each call.

    Returns
    -------
    DataFrame of shape (n_bins, 9)
        The input of :class:`~rofl_sk.flow.Hyperflow`.

    Examples
    --------
    >>> from rofl_sk.datasets import make_hyperflow
    >>> make_hyperflow(100, random_state=0).shape
    (100, 9)
    """
    check_number(n_bins, "n_bins", 1, integer=True)
    check_number(smoothness, "smoothness", 0.01, 10_000)
    check_number(diameter, "diameter", 0, strict=True)
    check_memory(300 * n_bins, "The stimulus", "Ask for fewer bins.")
    margin = int(4 * smoothness) + 1
    noise = check_random_state(random_state).normal(size=(n_bins + 2 * margin, 8))
    drift = gaussian_filter1d(noise, smoothness, axis=0)[margin:-margin]
    impulse = np.eye(1, 2 * margin + 1, margin)
    drift *= _HYPERFLOW_SPREAD / np.linalg.norm(gaussian_filter1d(impulse, smoothness))
    return pd.DataFrame(
        np.column_stack([drift, np.full(n_bins, diameter)]),
        columns=list(HYPERFLOW_COLUMNS),
    )


@plain_arguments
def simulate_mt_neurons(
    flow: ArrayLike,
    n_neurons: int = 12,
    *,
    n_repeats: int = 1,
    bin_width: float = 0.025,
    fov: float = 15.0,
    random_state: Any = None,
    as_recording: bool = False,
) -> Bunch | Recording:
    """Simulate MT-like neurons that watch a sequence of flow fields.

    They have von Mises direction tuning, log-Gaussian speed tuning, a Gaussian
    receptive field with a suppressive surround, a latency and Poisson spikes;
    :ref:`fetchers` has the equations. They serve examples and tests, and are no
    evidence about the brain.

    Parameters
    ----------
    flow : array-like of shape (n_bins, 2 * size * size) or (n_bins, 2, size, size)
        The stimulus **in degrees per second**, as from ``Hyperflow(scale=1)``.
    n_neurons : int, default=12
        The number of neurons.
    n_repeats : int, default=1
        How often the whole sequence is shown.
    bin_width : float, default=0.025
        How long each field is shown, in seconds.
    fov : float, default=15.0
        The fields span ``-fov`` to ``fov`` degrees.
    random_state : int, RandomState instance or None, default=None
        One integer gives the same `n_neurons` neurons for any stimulus.
    as_recording : bool, default=False
        Whether to return a :class:`Recording`, with a trial for each repeat and the
        frame's number as ``stimulus_id``. Its stimulus is `flow` as rows **in rad/s**,
        which the shipped models take if their size is 17.

    Returns
    -------
    Bunch, unless `as_recording`
        With these fields:

        responses : ndarray of shape (n_bins, n_neurons)
            The spike count in each bin, averaged over the repeats.
        repeats : ndarray of shape (n_repeats, n_bins, n_neurons)
            The spike counts of each repeat.
        rates : ndarray of shape (n_bins, n_neurons)
            The true rates, in spikes per second.
        spike_times : list of ndarray
            Each neuron's spike times in the first repeat, in seconds.
        frame_times : ndarray of shape (n_bins,)
            The onset of each bin, in seconds.
        neurons : DataFrame with n_neurons rows
            The true parameters. ``direction``, ``x``, ``y`` and ``radius`` are in
            degrees, ``speed`` in degrees per second, ``lag`` in bins, ``baseline``
            and ``gain`` in spikes per second. ``concentration``, ``speed_width``
            and ``suppression`` have no unit.
        simulated : bool
            Always True.

    Examples
    --------
    >>> from rofl_sk.datasets import make_hyperflow, simulate_mt_neurons
    >>> from rofl_sk.flow import Hyperflow
    >>> flow = Hyperflow(scale=1).fit_transform(make_hyperflow(200, random_state=0))
    >>> cells = simulate_mt_neurons(flow, n_neurons=3, random_state=0)
    >>> cells.responses.shape, cells.neurons.index[0]
    ((200, 3), 'simulated0')
    """
    fields = check_fields(flow)
    check_number(n_neurons, "n_neurons", 1, integer=True)
    check_number(n_repeats, "n_repeats", 1, integer=True)
    check_number(bin_width, "bin_width", 0, 10, strict=True)
    warn_if_radians(check_number(fov, "fov", 0, strict=True), "fov")
    _warn_if_slow(fields)
    n_bins = len(fields)
    check_memory(
        16.0 * n_bins * n_neurons * (n_repeats + 1 + 50 * bin_width),
        "The simulation",
        "Ask for fewer neurons or repeats.",
    )
    random = check_random_state(random_state)
    neurons = _draw_neurons(n_neurons, fov, bin_width, random)
    rates = _firing_rates(fields, neurons, fov)
    counts = random.poisson(rates * bin_width, size=(n_repeats, *rates.shape))
    if as_recording:
        rows = np.radians(fields.reshape(n_bins, -1), dtype=np.float32)
        return stack_repeats(rows, counts, neurons.index, bin_width)
    bins = np.arange(n_bins)
    return Bunch(
        responses=counts.mean(axis=0),
        repeats=counts.astype(np.float64),
        rates=rates,
        spike_times=[
            np.sort(np.repeat(bins, n) + random.uniform(size=n.sum())) * bin_width
            for n in counts[0].T
        ],
        frame_times=bins * bin_width,
        neurons=neurons,
        simulated=True,
    )


def _warn_if_slow(fields: np.ndarray) -> None:
    speeds = np.hypot(fields[:, 0], fields[:, 1])
    if speeds.any() and (fast := np.quantile(speeds[speeds > 0], 0.99)) < _TOO_SLOW:
        warn(
            f"flow is taken in degrees per second, but it hardly exceeds {fast:.3g}, "
            "and the neurons prefer 4 to 32. Convert rad/s with np.degrees, or render "
            "the stimulus with scale=1."
        )


def _draw_neurons(
    n: int, fov: float, bin_width: float, random: np.random.RandomState
) -> pd.DataFrame:
    parameters = {
        "direction": random.uniform(0, 360, n),
        "concentration": random.uniform(1.5, 4, n),
        "speed": 2 ** random.uniform(2, 5, n),
        "speed_width": random.uniform(0.8, 1.4, n),
        "x": fov * random.uniform(-0.3, 0.3, n),
        "y": fov * random.uniform(-0.3, 0.3, n),
        "radius": fov * random.uniform(0.15, 0.3, n),
        "suppression": random.uniform(0, 1, n),
        "lag": np.rint(random.uniform(0.04, 0.11, n) / bin_width).astype(int),
        "baseline": random.uniform(2, 10, n),
        "gain": random.uniform(60, 140, n),
    }
    return pd.DataFrame(parameters, index=[f"simulated{i}" for i in range(n)])


def _firing_rates(fields: np.ndarray, neurons: pd.DataFrame, fov: float) -> np.ndarray:
    """Return rates (n_bins, n_neurons); the screen is blank before the first bin."""
    n_bins, _, size, _ = fields.shape
    x, y = (a.ravel() for a in np.meshgrid(*2 * [np.linspace(-fov, fov, size)]))
    vx, vy = fields.reshape(n_bins, 2, -1).swapaxes(0, 1)
    speed, angle = np.hypot(vx, vy), np.arctan2(vy, vx)
    log_speed = np.log(speed + _SPEED_OFFSET)
    rates = np.empty((n_bins, len(neurons)))
    for i, cell in enumerate(neurons.itertuples()):
        turn = np.cos(angle - float(np.radians(cell.direction))) - 1
        ratio = log_speed - float(np.log(cell.speed + _SPEED_OFFSET))
        local = np.exp(cell.concentration * turn - (ratio / cell.speed_width) ** 2 / 2)
        local *= speed > 0
        nearness = -((x - cell.x) ** 2 + (y - cell.y) ** 2) / (2 * cell.radius**2)
        center = local @ softmax(nearness)
        surround = local @ softmax(nearness / _SURROUND_RATIO**2)
        drive = center / (1 + cell.suppression * surround / (_SEMISATURATION + center))
        rates[:, i] = cell.baseline + cell.gain * np.pad(drive, (cell.lag, 0))[:n_bins]
    return rates
