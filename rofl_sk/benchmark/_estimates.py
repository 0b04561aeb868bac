"""Tuning estimates and their intervals from a fitted MT cell, or why there are none."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from rofl_sk.benchmark._description import Motion
from rofl_sk.benchmark._description_fit import N_BLOCKS, Fit
from rofl_sk.benchmark._tuning import SPEED_OFFSET

# The allowance is an SD for model misspecification, added in quadrature to each
# standard error. An error above the limit gives NaN. For x and y, the two are in units
# of the field's size and of fov; for the latency, in lags of at least `_USUAL_LAG`.
_QUANTITIES = pd.DataFrame.from_dict(
    {
        "x": (0.04, 0.2, False),
        "y": (0.04, 0.2, False),
        "size": (0.08, 0.45, True),
        "direction": (0.5, 30, False),
        "direction_bandwidth": (0.06, 0.25, True),
        "speed": (0.08, 0.5, True),
        "speed_bandwidth": (0.1, 0.35, True),
        "surround_suppression": (0.06, 0.25, False),
        "latency": (0.2, 2, False),
    },
    orient="index",
    columns=["allowance", "limit", "is_log"],
)
_ENDS = "", "_low", "_high"
ESTIMATES = [name + end for name in _QUANTITIES.index for end in _ENDS]
_SPATIAL = ["x", "y", "size", "surround_suppression"]
_T = stats.t.ppf(0.975, N_BLOCKS - 1)
_N_DRAWS = 200
_USUAL_LAG = 0.025  # seconds
_KERNEL_BLUR = 0.6  # lags, likewise
_PLACE_MARGIN, _SPEED_MARGIN = 0.15, 0.1  # past those shown: in fov, and in log speed


@dataclass(frozen=True, eq=False)
class Summarizer:
    """Turns a neuron's fit into its row of estimates and intervals.

    `bin_width` is NaN if the rows are not bins of time.
    """

    motion: Motion
    lags: np.ndarray
    bin_width: float
    origin: tuple[float, float]

    @property
    def _lag(self) -> float:
        """The resolution in time, in bins."""
        return max(_USUAL_LAG / self.bin_width, np.diff(self.lags).max(initial=1))

    def _latencies(self, kernels: np.ndarray) -> np.ndarray:
        """Return the centre of the top quarter of each smoothed kernel, in bins."""
        if len(self.lags) == 1:
            return np.full(len(kernels), np.nan)
        blur = _KERNEL_BLUR * self._lag
        times = np.arange(self.lags[0] - blur, self.lags[-1] + blur, blur / 10)
        smooth = kernels @ np.exp(-0.5 * ((self.lags[:, None] - times) / blur) ** 2)
        peaks = smooth.max(axis=1, keepdims=True)
        top = np.maximum(smooth - peaks + abs(peaks) / 4, 1e-300)
        return top @ times / top.sum(axis=1)

    def _measure(self, fit: Fit, offsets: Any = ()) -> pd.DataFrame:
        """Measure a fit in row 0, and below it the fit plus each row of `offsets`."""
        best = np.r_[fit.parameters, fit.kernel]
        draws = np.vstack([best, best + np.reshape(offsets, (-1, len(best)))])
        parameters, kernels = np.hsplit(draws, [len(fit.parameters)])
        found = self.motion.grid.measure(parameters)
        return pd.DataFrame(found | {"latency": self._latencies(kernels)})

    def row(self, reported: Fit, fit: Fit) -> dict[str, Any]:
        """Measure the `reported` fit, with the intervals of the `fit` to responses."""
        rng, errors = np.random.default_rng(0), []
        for spread in fit.covariances():
            draws = rng.multivariate_normal(
                0 * spread[0], spread, _N_DRAWS, method="eigh"
            )
            errors.append(self._measure(fit, draws).std())
        error = pd.concat(errors, axis=1).max(axis=1)
        center, estimate = (self._measure(f).iloc[0] for f in (fit, reported))

        table = _QUANTITIES.copy()
        table.loc[["x", "y"], "allowance"] *= np.exp(center["size"])
        table.loc[["x", "y"], "limit"] *= self.motion.grid.fov
        table.loc["latency", ["allowance", "limit"]] *= self._lag
        reach = _T * np.hypot(error, table["allowance"])
        low = np.minimum(center - reach, estimate)
        high = np.maximum(center + reach, estimate)
        rows = pd.concat([estimate, low, high], axis=1, keys=_ENDS)
        rows[table["is_log"]] = np.exp(rows[table["is_log"]])
        rows.loc[["x", "y"]] += np.array(self.origin)[:, None]
        rows.loc["direction"] -= 360 * (estimate["direction"] // 360)
        rows.loc["speed"] = (rows.loc["speed"] - SPEED_OFFSET).clip(0)
        rows.loc["surround_suppression"] = rows.loc["surround_suppression"].clip(0, 1)
        rows.loc["latency"] *= self.bin_width

        both = pd.DataFrame([center, estimate])
        reasons = self._undetermined(both, error > table["limit"])
        rows.loc[[name for names in reasons.values() for name in names]] = np.nan
        values = dict(zip(ESTIMATES, rows.to_numpy().ravel().tolist(), strict=True))
        return values | {"reason": "; ".join(reasons)}

    def _undetermined(
        self, found: pd.DataFrame, is_vague: pd.Series
    ) -> dict[str, list[str]]:
        """Return the quantities that have no estimate, by the reason."""
        grid, speeds, reasons = self.motion.grid, self.motion.quantiles, {}

        def is_outside(name: str, low: float, high: float, margin: float) -> bool:
            return not found[name].between(low - margin, high + margin).all()

        if is_vague["x"] or is_vague["y"]:
            reasons["the recording does not determine its place"] = _SPATIAL
        elif any(
            is_outside(name, places[0], places[-1], _PLACE_MARGIN * grid.fov)
            for name, places in (("x", grid.x), ("y", grid.y))
        ):
            reasons["its field lies outside the stimulus's window"] = _SPATIAL
        for name in "direction", "speed":
            both = [name, f"{name}_bandwidth"]
            if is_vague[name]:
                reasons[f"the recording does not determine its {name}"] = both
            elif name == "speed" and is_outside(
                name, speeds[0.001], speeds[0.999], _SPEED_MARGIN
            ):
                reasons["its response has no peak among the speeds shown"] = both
        first, last = self.lags[0] + 1 if self.lags[0] else -np.inf, self.lags[-1] - 1
        if not np.isnan(self.bin_width) and is_outside("latency", first, last, 0):
            reasons["the read-out's lags do not enclose its latency"] = ["latency"]
        told = {name for names in reasons.values() for name in names}
        if rest := [name for name in is_vague.index[is_vague] if name not in told]:
            reasons[f"the recording does not determine its {', '.join(rest)}"] = rest
        return reasons
