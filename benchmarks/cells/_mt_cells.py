"""Two stimuli and two kinds of simulated MT cell, with the truth about each cell.

Flow is in deg/s here, on 17 × 17 pixels that span ±15°.
"""

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

from rofl_sk.datasets import make_hyperflow, simulate_mt_neurons
from rofl_sk.flow import Hyperflow

FOV, BIN_WIDTH = 15.0, 0.025
X, Y = (a.ravel() for a in np.meshgrid(*2 * [np.linspace(-FOV, FOV, 17)]))


def hyperflow(n_bins, seed):
    return Hyperflow(scale=1).fit_transform(make_hyperflow(n_bins, random_state=seed))


def smooth_flow(n_bins, seed):
    """Gaussian noise, smoothed over 4.7° and 1.5 bins, with an SD of 10 deg/s."""
    noise = np.random.default_rng(seed).standard_normal((n_bins, 2, 17, 17), np.float32)
    flow = gaussian_filter(noise, (1.5, 0, 2.5, 2.5)).reshape(n_bins, -1)
    return 10 * flow / flow.std(axis=0)


class LibraryCells:
    """The cells of `simulate_mt_neurons`."""

    def __init__(self, n_cells, seed):
        self.options = {"n_neurons": n_cells, "random_state": seed}
        cells = simulate_mt_neurons(np.full((1, 578), 10.0), **self.options).neurons
        self.cells = cells.reset_index(drop=True)
        self.cells = self.cells.assign(
            size=self.cells["radius"], latency=self.cells["lag"] * BIN_WIDTH
        )

    def counts(self, flow):
        return simulate_mt_neurons(flow, **self.options).responses

    def steady(self, flow, i):
        """Return one cell's rate above rest, by the equations of the manual."""
        cell, (vx, vy) = self.cells.iloc[i], np.hsplit(flow, 2)
        speed, turn = np.hypot(vx, vy), np.arctan2(vy, vx) - np.radians(cell.direction)
        ratio = np.log((speed + 0.3) / (cell.speed + 0.3)) / cell.speed_width
        e = (speed > 0) * np.exp(cell.concentration * (np.cos(turn) - 1) - ratio**2 / 2)
        field = np.exp(-((X - cell.x) ** 2 + (Y - cell.y) ** 2) / (2 * cell.radius**2))
        center, surround = (e @ w / w.sum() for w in (field, field ** (1 / 9)))
        return cell.gain * center / (1 + cell.suppression * surround / (0.25 + center))


class OtherCells:
    """Cells that share no formula with the library's or with the description.

    They lie anywhere within ±9°, and have elliptical fields, Gaussian direction tuning
    over a pedestal, skewed speed tuning, a subtractive surround, a power law and a
    skewed temporal kernel that peaks between bins.
    """

    def __init__(self, n_cells, seed):
        self.rng = np.random.default_rng(seed)
        ranges = {
            "x": (-9, 9),
            "y": (-9, 9),
            "size": (2, 4),
            "aspect": (0.8, 1.25),
            "direction": (0, 360),
            "direction_sd": (30, 55),
            "pedestal": (0, 0.2),
            "speed": (2, 4.5),
            "skew": (0.6, 1.4),
            "surround": (0, 0.6),
            "power": (1, 1.6),
            "gain": (60, 140),
            "latency": (0.04, 0.11),
        }
        cells = pd.DataFrame(
            {k: self.rng.uniform(*v, n_cells) for k, v in ranges.items()}
        )
        self.cells = cells.assign(speed=2 ** cells["speed"])

    def counts(self, flow):
        rates = []
        for i, latency in enumerate(self.cells["latency"]):
            t = np.maximum(1 + (BIN_WIDTH * np.arange(12) - latency) / 0.04, 0)
            kernel = (t * np.exp(-t)) ** 4
            rates.append(5 + lfilter(kernel, kernel.sum(), self.steady(flow, i)))
        return self.rng.poisson(BIN_WIDTH * np.transpose(rates))

    def steady(self, flow, i):
        cell, (vx, vy) = self.cells.iloc[i], np.hsplit(flow, 2)
        turn = (np.degrees(np.arctan2(vy, vx)) - cell.direction + 180) % 360 - 180
        ratio = np.hypot(vx, vy) / cell.speed
        e = np.exp(-0.5 * (turn / cell.direction_sd) ** 2) + cell.pedestal
        e *= (ratio * np.exp(1 - ratio)) ** cell["skew"]
        dx, dy = (X - cell.x) / cell.aspect, (Y - cell.y) * cell.aspect
        field = np.exp(-(dx**2 + dy**2) / (2 * cell["size"] ** 2))
        center, surround = (e @ w / w.sum() for w in (field, field ** (1 / 5)))
        return (
            cell.gain * np.maximum(center - cell.surround * surround, 0) ** cell.power
        )


def patches(cell, radii, directions, speeds):
    """Return discs of uniform motion on a cell's field."""
    radii, angles, speeds = np.broadcast_arrays(radii, np.radians(directions), speeds)
    inside = np.hypot(X - cell.x, Y - cell.y) <= radii[:, None]
    return np.hstack([inside * (speeds * f(angles))[:, None] for f in (np.cos, np.sin)])


def truth(population):
    """Return the cells' parameters, with their widths and surrounds by experiment."""
    rows = []
    radii, turns = np.arange(1, 40, 0.5), np.arange(0.5, 180)
    speeds = 0.33 * 2 ** np.arange(0.01, 11, 0.02) - 0.33
    for i, cell in population.cells.iterrows():

        def show(*conditions, i=i, cell=cell):
            return population.steady(patches(cell, *conditions), i)

        by_size = show(radii, cell.direction, cell.speed)
        best = radii[by_size.argmax()]
        by_turn = show(best, cell.direction + turns, cell.speed)
        by_speed = show(best, cell.direction, speeds)
        rows.append(
            {
                "direction_bandwidth": 2 * np.sum(by_turn > by_turn[[0, -1]].mean()),
                "speed_bandwidth": 0.02 * np.sum(by_speed > by_speed.max() / 2),
                "surround_suppression": 1 - by_size[-1] / by_size.max(),
            }
        )
    return population.cells.join(pd.DataFrame(rows))
