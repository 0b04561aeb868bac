"""The *description* of a neuron: a parametric model of an MT cell.

Motion in direction θ at log speed u excites a pixel by

    e = (exp(κ (cos(θ - θ₀) - 1)) + pedestal) · exp(-z² / 2),
    z = (d + skew · (√(1 + d²) - 1)) / σ,  d = u - u₀.

C and S are the means of e under a Gaussian field and under a wider one, and the drive
is (exp(a C) - 1) / a · exp(-w S). Arrays of parameters have those of `Parameters` along
their last axis.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import exprel, softmax
from sklearn.utils import gen_batches

from rofl_sk.benchmark._tuning import SPEED_OFFSET

_STILL = -1e3  # stands for the log speed of a still pixel, which excites nothing
_CHUNK_PIXELS = 2**15  # so that the temporaries stay in the cache
_N_STEPS = 240  # of the curves from which widths are read
_N_STARTS = 7, 8, 4  # places along each side, directions and speeds


class Parameters(NamedTuple):
    """The description's parameters, on scales where their errors are near Gaussian."""

    x: float
    y: float
    log_size: float
    log_surround_ratio: float
    direction: float  # θ₀, in radians
    log_concentration: float
    log_speed: float  # u₀
    log_speed_width: float
    skew: float
    pedestal: float
    expansion: float  # a
    suppression: float  # w

    @property
    def null_response(self) -> float:
        """The excitation by motion in the null direction, over that at θ₀."""
        floor = np.exp(-2 * np.exp(self.log_concentration))
        return (floor + self.pedestal) / (1 + self.pedestal)


class Grid:
    """Pixels whose columns lie at `x` and rows at `y`, in degrees."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.shape, self.fov = (len(y), len(x)), float(max(x[-1], y[-1]))
        self.x, self.y = (a.ravel() for a in np.meshgrid(x, y))

    def weights(self, x: float, y: float, size: float) -> np.ndarray:
        """Return a Gaussian field, and its slopes in x, y and log size: (4, pixels)."""
        dx, dy = (self.x - x) / size, (self.y - y) / size
        field = softmax(-(dx**2 + dy**2) / 2)
        slopes = np.array([dx / size, dy / size, dx**2 + dy**2])
        return np.vstack([field, field * (slopes - (slopes @ field)[:, None])])

    def measure(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        """Measure the tuning of descriptions (n_draws, n_parameters) with patches.

        The first draw sets the place of the patch. Sizes and speeds are logarithms.
        """
        p = Parameters(*draws.T[:, :, None])
        distances = np.hypot(self.x - draws[0, 0], self.y - draws[0, 1])
        radii = np.linspace(distances.min(), distances.max(), 40)
        # A disc that moves as the neuron prefers grows until it fills the field.
        center, surround = (
            softmax(-0.5 * (distances / np.exp(log_size)) ** 2, axis=1)
            @ (distances[:, None] <= radii)
            for log_size in (p.log_size, p.log_size + p.log_surround_ratio)
        )
        peak = 1 + p.pedestal
        by_size = _combine(peak * center, peak * surround, p.expansion, p.suppression)
        best = by_size.argmax(axis=1)[:, None]
        center, surround = (np.take_along_axis(v, best, 1) for v in (center, surround))

        def share_above_half(e: np.ndarray) -> np.ndarray:
            curve = _combine(e * center, e * surround, p.expansion, p.suppression)
            half = (curve.max(axis=1) + curve[:, -1]) / 2
            return np.maximum((curve > half[:, None]).sum(axis=1), 1) / _N_STEPS

        steps = (np.arange(_N_STEPS) + 0.5) / _N_STEPS
        turns = np.exp(np.exp(p.log_concentration) * (np.cos(np.pi * steps) - 1))
        half = 4 * share_above_half(peak * np.exp(-0.5 * (4 * steps) ** 2))
        x, y, log_size, _, direction, _, log_speed, log_width, skew, *_ = draws.T
        skew = skew.clip(-0.9, 0.9)
        # Solve for the d at which z is -half and +half.
        q = skew + np.outer([-1, 1], half * np.exp(log_width))
        slow, fast = (q - skew * np.sqrt(q**2 + 1 - skew**2)) / (1 - skew**2)
        return {
            "x": x,
            "y": y,
            "size": log_size,
            "direction": np.degrees(direction),
            "direction_bandwidth": np.log(360 * share_above_half(turns + p.pedestal)),
            "speed": log_speed,
            "speed_bandwidth": np.log((fast - slow) / np.log(2)),
            "surround_suppression": 1 - by_size[:, -1] / by_size.max(axis=1),
        }


class Motion:
    """Fields of flow in rad/s, as the direction and log speed of each pixel."""

    def __init__(self, fields: np.ndarray, grid: Grid) -> None:
        vx, vy = fields.reshape(len(fields), 2, -1).swapaxes(0, 1)
        speed = np.hypot(vx, vy)
        moves = speed > 0
        self.cos, self.sin = (v / np.where(moves, speed, 1) for v in (vx, vy))
        self.log_speed = np.where(
            moves, np.log(np.degrees(speed) + SPEED_OFFSET), _STILL
        )
        self.grid = grid

    @cached_property
    def quantiles(self) -> dict[float, float]:
        """Some quantiles of the log speeds of the pixels that move."""
        shares = [0.001, 0.05, 0.5, 0.95, 0.999]
        found = np.quantile(self.log_speed[self.log_speed > _STILL], shares)
        return dict(zip(shares, found.tolist(), strict=True))

    def prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and SD of a weak Gaussian prior on the parameters."""
        fov, usual = self.grid.fov, self.quantiles[0.5]
        size = np.log(fov / 4)
        mean = Parameters(0, 0, size, np.log(2.5), 0, 0.7, usual, 0, 0, 0, 0, 0.3)
        sd = Parameters(fov, fov, 1, 0.25, 10, 1, 2, 0.7, 0.25, 0.5, 1.5, 0.7)
        return np.array(mean), np.array(sd)

    def drive(self, values: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Return the drive in some frames, then its slope in each parameter."""
        p = Parameters(*values.tolist())
        size, ratio, kappa, width = np.exp(
            [p.log_size, p.log_surround_ratio, p.log_concentration, p.log_speed_width]
        ).tolist()
        cos, sin = float(np.cos(p.direction)), float(np.sin(p.direction))
        both = [self.grid.weights(p.x, p.y, s) for s in (size, size * ratio)]
        weights = np.stack(both, axis=1).astype(np.float32)  # (4, C or S, pixels)

        pooled = np.empty((10, 2, len(frames)))
        for part in gen_batches(len(frames), max(_CHUNK_PIXELS // len(self.grid.x), 1)):
            rows = frames[part]
            c, s = self.cos[rows], self.sin[rows]
            d = self.log_speed[rows] - p.log_speed
            bend = np.sqrt(1 + d * d)
            z = (d + p.skew * (bend - 1)) / width
            by_speed = np.exp(-0.5 * z * z)
            tuned = by_speed * np.exp(kappa * cos * c + kappa * sin * s - kappa)
            e = tuned + p.pedestal * by_speed
            pooled[:4, :, part] = (weights.reshape(8, -1) @ e.T).reshape(4, 2, -1)
            ez = e * z
            by_peak = ez * (1 + p.skew * d / bend)
            terms = tuned * c, tuned * s, by_peak, ez * z, ez * (1 - bend), by_speed
            for i, term in enumerate(terms):
                pooled[4 + i, :, part] = weights[0] @ term.T
        e, by_x, by_y, by_size, c, s, by_peak, by_width, by_skew, by_speed = pooled
        slopes = [
            by_x,
            by_y,
            by_size,
            by_size * [[0], [1]],
            kappa * (cos * s - sin * c),
            kappa * (cos * c + sin * s - e + p.pedestal * by_speed),
            by_peak / width,
            by_width,
            by_skew / width,
            by_speed,
        ]
        (center, surround), a, w = e, p.expansion, p.suppression
        drive = _combine(center, surround, a, w)
        chain = np.array([np.exp(a * center - w * surround), -w * drive])
        by_a = (_combine(center, surround, a + 1e-6, w) - drive) / 1e-6
        return np.vstack([drive, (chain * slopes).sum(axis=1), by_a, -surround * drive])

    def starts(self, frames: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return a coarse grid of parameters, and their drives (n_frames, n_starts)."""
        n_places, n_directions, n_speeds = _N_STARTS
        xs, ys = (
            0.85 * np.linspace(v[0], v[-1], n_places)
            for v in (self.grid.x, self.grid.y)
        )
        places, usual = [(x, y) for x in xs for y in ys], Parameters(*self.prior()[0])
        pools = [
            self.grid.weights(*place, np.exp(usual.log_size))[0] for place in places
        ]
        pool = np.transpose(pools).astype(np.float32)
        speeds = np.linspace(self.quantiles[0.05], self.quantiles[0.95], n_speeds)
        cos, sin, log_speed = self.cos[frames], self.sin[frames], self.log_speed[frames]
        by_speeds = {u: np.exp(-0.5 * (log_speed - u) ** 2) for u in speeds.tolist()}
        grid, drives = [], []
        for angle in np.linspace(0, 2 * np.pi, n_directions, endpoint=False).tolist():
            turn = float(np.cos(angle)) * cos + float(np.sin(angle)) * sin
            by_direction = np.exp(2 * (turn - 1))
            for u, by_speed in by_speeds.items():
                drives.append(by_direction * by_speed @ pool)
                grid += [
                    usual._replace(x=x, y=y, direction=angle, log_speed=u)
                    for x, y in places
                ]
        return np.array(grid), np.hstack(drives)


def _combine(center: np.ndarray, surround: np.ndarray, a: Any, w: Any) -> np.ndarray:
    return center * exprel(a * center) * np.exp(-w * surround)
