"""The simulated flow that the natural model is trained on. It holds no causes."""

import numpy as np
from scipy.fft import idctn
from scipy.ndimage import gaussian_filter

from rofl_sk import ROFLGenerator
from rofl_sk._fields.dense import fill_unknown
from rofl_sk.flow import Hyperflow, NaturalFlowGenerator

SIZE = 17
_BLOCK = 450  # fields that share their generator's settings


def mean_speeds(fields):
    return np.linalg.norm(fields, axis=1, keepdims=True).mean((2, 3), keepdims=True)


def _log_uniform(rng, low, high, n):
    return np.exp(rng.uniform(np.log(low), np.log(high), (n, 1, 1, 1)))


def _smooth_noise(rng, n, size=SIZE):
    """Gaussian fields of variance near 1, with power-law spectra and a main axis."""
    k = np.hypot(*np.indices((size, size))) + rng.uniform(0.5, 2, (n, 1, 1, 1))
    amplitude = k ** -rng.uniform(1.5, 3.5, (n, 1, 1, 1))
    amplitude *= size / np.sqrt(np.sum(amplitude**2, axis=(2, 3), keepdims=True))
    spectrum = amplitude * rng.standard_normal((n, 2, size, size))
    fields = idctn(spectrum, axes=(2, 3), norm="ortho")
    return np.einsum("nij,njyx->niyx", rng.normal(0, 0.7, (n, 2, 2)), fields)


def _natural(rng, n, size, fov):
    generator = NaturalFlowGenerator(
        size, fov, n_objects=rng.integers(5), random_state=rng.integers(2**31)
    )
    return generator.sample(n)[0].reshape(n, 2, size, size)


def wide_views(rng, n):
    """Whole cluttered scenes."""
    return _natural(rng, n, SIZE, rng.choice([15, 30, 45, 45]))


def patches(rng, n):
    """Narrow views with soft edges and non-rigid motion, as cut from a film."""
    fine, tiles = [(1, 1), (2, 1), (3, 1), (1, 2), (2, 2), (1, 3)][rng.integers(6)]
    fields = _natural(rng, -(-n // tiles**2), fine * tiles * SIZE, rng.uniform(2, 25))
    fields = sum(fields[..., i::fine, j::fine] for i, j in np.ndindex(fine, fine))
    fields = fields.reshape(-1, 2, tiles, SIZE, tiles, SIZE) / fine**2
    fields = fields.transpose(0, 2, 4, 1, 3, 5).reshape(-1, 2, SIZE, SIZE)[:n]
    spread = mean_speeds(fields - fields.mean(axis=(2, 3), keepdims=True))
    fields = fields + spread * _log_uniform(rng, 0.01, 2, n) * _smooth_noise(rng, n)
    fields += spread * _log_uniform(rng, 0.1, 10, n) * rng.standard_normal((n, 2, 1, 1))
    if rng.random() < 0.15:
        fields = gaussian_filter(fields, rng.uniform(0.4, 1), axes=(2, 3))
    if rng.random() < 0.15:
        holes = _smooth_noise(rng, 1)[0, 0] + rng.standard_normal((SIZE, SIZE))
        holes = holes > np.quantile(holes, rng.uniform(0.5, 0.95))
        fields = fill_unknown(fields, ~holes)
    return fields


def walls_and_discs(rng, n):
    """Every ROFL category, mostly with one object."""
    category = rng.choice(
        ["fixate", "transl", "pursuit", "obj"], p=[0.3, 0.25, 0.3, 0.15]
    )
    fewest = category in ("pursuit", "obj")
    n_objects = max(int(fewest), rng.choice(3, p=[0.08, 0.84, 0.08]))
    generator = ROFLGenerator(category, n_objects, random_state=rng.integers(2**31))
    return generator.sample(n)[0].reshape(n, 2, SIZE, SIZE)


def apertures(rng, n):
    """Uniform and affine motion in round apertures, some of which fill the view."""
    gradients = rng.normal(0, 0.1, (n, 4)) * (rng.random((n, 1)) < 0.6)
    coefficients = np.hstack([rng.standard_normal((n, 2)), gradients])
    centers = rng.normal(0, 4, (n, 2)) * (rng.random((n, 1)) < 0.6)
    stimulus = np.hstack([coefficients, centers, rng.uniform(8, 45, (n, 1))])
    fields = Hyperflow(scale=1).fit_transform(stimulus).reshape(n, 2, SIZE, SIZE)
    return fields * _log_uniform(rng, 0.005, 2, n)


SHARES = {wide_views: 0.18, patches: 0.38, walls_and_discs: 0.39, apertures: 0.05}


def add_noise(rng, fields, share=0.25):
    """Give some fields white noise, of 0.3% to 20% of their mean speed."""
    rows = np.flatnonzero(rng.random(len(fields)) < share)
    level = mean_speeds(fields[rows]) * _log_uniform(rng, 0.003, 0.2, len(rows))
    fields[rows] += level * rng.standard_normal(fields[rows].shape, dtype=np.float32)
    return fields


def draw_corpus(n, seed, shares=SHARES):
    """Return `n` rows of flow, in blocks of one kind."""
    rng = np.random.default_rng(seed)
    X = np.empty((n, 2 * SIZE**2), np.float32)
    for block in np.array_split(X, -(-n // _BLOCK)):
        kind = rng.choice(list(shares), p=list(shares.values()))
        block[:] = add_noise(rng, kind(rng, len(block))).reshape(block.shape)
    return X
