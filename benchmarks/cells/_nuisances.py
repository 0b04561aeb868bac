"""Simulated recordings with the nuisances of real ones, and cells of known truth."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.stats import zscore

from rofl_sk.datasets import Recording

DESIGNS = ["clips", "conditions", "unrepeated"]
NUISANCES = [
    "eye jitter",
    "compression noise",
    "uneven trials",
    "drift",
    "gain",
    "offsets between days",
    "missing bins",
    "slow noise",
    "few conditions",
    "few neurons",
    "one after another",
]
N_FEATURES, LATENCY, MEAN, DEPTH = 3, 2, 12.0, 3.0
_MIXING = np.random.default_rng(0).normal(size=(N_FEATURES + 1, 40))


def true_model(X):
    return X


def wide_model(X):
    """Give rough random features, with which a read-out can memorise a stimulus."""
    return np.cos(2 * X @ _MIXING[1:] + _MIXING[0])


def smooth(rng, shape, sigma):
    """Return Gaussian noise of unit variance that is smooth along the first axis."""
    margin = int(4 * sigma)
    noise = rng.normal(size=(shape[0] + 2 * margin, *shape[1:]))
    values = gaussian_filter1d(noise, sigma, axis=0)[margin:-margin]
    return values * (2 * np.sqrt(np.pi) * sigma) ** 0.5


def _schedule(design, on, rng):
    """Return the screen's frames, and the list of frames that each trial shows."""
    few = "few conditions" in on
    if design == "conditions":
        n, n_blocks = (10, 30) if few else (60, 10)
        order = np.concatenate([rng.permutation(n) for _ in range(n_blocks)])
        if "uneven trials" in on:  # aborted trials, and no blocks
            order = rng.permutation(order)[: int(0.85 * len(order))]
        return zscore(rng.normal(size=(n, N_FEATURES))), list(order[:, None])
    if design == "clips":
        n, length, n_showings, sigma = (2, 300, 8, 2) if few else (10, 150, 4, 2)
        order = np.concatenate([rng.permutation(n) for _ in range(n_showings)])
    else:
        n, length, sigma = (4, 300, 10) if few else (30, 100, 60)
        order = np.arange(n)
    shortest = length // 2 if "uneven trials" in on else length
    trials = [length * i + np.arange(rng.integers(shortest, length + 1)) for i in order]
    return smooth(rng, (n * length, N_FEATURES), sigma), trials


def _session(frames, trials, n_neurons, on, is_driven, has_time, rng):
    """Return the rows of the stimulus, and the responses."""
    ids = np.concatenate(trials)
    trial = np.repeat(np.arange(len(trials)), list(map(len, trials)))
    n, time = len(ids), np.linspace(-1, 1, len(ids))[:, None]

    def partly_shared(draw):
        values = draw(1 + n_neurons)
        return (values[:, :1] + values[:, 1:]) / 2**0.5

    X = frames[ids]
    if "eye jitter" in on:
        X = X + 0.5 * smooth(rng, X.shape, 2 if has_time else 0.3)
    if is_driven:
        weights = rng.normal(size=(N_FEATURES, n_neurons))
        drive = X @ (weights / np.linalg.norm(weights, axis=0))
        drive = np.roll(drive, LATENCY * has_time, axis=0)
    else:
        # Every second cell repeats a response of its own, which no feature tells.
        drive = smooth(rng, (len(frames), n_neurons), 2 if has_time else 0.3)[ids]
        drive[:, ::2] = 0
    rate = MEAN + DEPTH * drive
    if "gain" in on:
        log_gain = 0.35 * partly_shared(lambda k: rng.normal(size=(len(trials), k)))
        rate = rate * np.exp(log_gain - 0.35**2 / 2)[trial]
    if "drift" in on:
        wander = partly_shared(lambda k: smooth(rng, (100, k), 10))
        rate = rate + DEPTH * (time + 0.5 * wander[np.arange(n) * 100 // n])
    if "offsets between days" in on:
        day = trial * 3 // len(trials)
        rate = rate + DEPTH * partly_shared(lambda k: rng.normal(size=(3, k)))[day]
    if "slow noise" in on:
        rate = rate + DEPTH * partly_shared(lambda k: smooth(rng, (n, k), 8))
    Y = rng.poisson(np.maximum(rate, 0)).astype(float)
    if "missing bins" in on:
        Y[smooth(rng, Y.shape, 3 if has_time else 0.3) > 1.3] = np.nan
    if "compression noise" in on:
        X = X + 0.1 * rng.normal(size=X.shape)
    return X, Y, trial, ids


def simulate(design, on, is_driven, seed):
    """Record cells that follow `true_model`, or that no model can predict."""
    rng, has_time = np.random.default_rng(seed), design != "conditions"
    n_neurons = 5 if "few neurons" in on else 20
    frames, trials = _schedule(design, on, rng)
    n_sessions = 5 if "one after another" in on else 1
    size, parts = n_neurons // n_sessions, []
    for i in range(n_sessions):
        X, Y, trial, ids = _session(
            frames, trials, n_neurons, on, is_driven, has_time, rng
        )
        if n_sessions > 1:
            Y[:, np.arange(n_neurons) // size != i] = np.nan
        if design == "unrepeated":
            ids, frames = ids + i * len(frames), _schedule(design, on, rng)[0]
        parts.append((X, Y, trial + i * len(trials), ids))
    X, Y, trial, ids = map(np.concatenate, zip(*parts, strict=True))
    return Recording(X, Y, 0.025 if has_time else None, trial, ids)
