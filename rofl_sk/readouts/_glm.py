"""The loss of a Gaussian or Poisson read-out whose temporal filter has low rank.

A fit's weights are ``W[lag, latent] = sum_r kernels[r, lag] * weights[r, latent]``,
and its loss is half of ``deviance + alpha * |W|²``. The latents are projected before
they are filtered, so the matrix of latents × lags is never formed, and a missing bin
costs nothing.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import xlogy
from sklearn.utils import gen_batches

from rofl_sk._moments import centered_blocks

_CACHED_VALUES = 2**16  # filter this many at a time, so that they stay in the cache
_MAX_DRIVE = 40.0  # keeps a wild step, or an outlier among unused bins, finite
_DAMPING = 1e-6  # for the kernel of a component that has no weights yet


def correlate(signals: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Do ``np.correlate(signal, taps, "valid")`` along the last axes, which broadcast.

    As products of blocks with a banded matrix, this is ten times faster than a sum
    over sliding windows.
    """
    n_in, n_taps = signals.shape[-1], taps.shape[-1]
    if n_taps == 1:
        return signals * taps
    width = max(n_taps - 1, 16)
    blocks = np.zeros((*signals.shape[:-1], n_in // width + 2, width), signals.dtype)
    blocks.reshape(*signals.shape[:-1], -1)[..., :n_in] = signals
    offsets = np.arange(2 * width)[:, None] - np.arange(width)
    band = taps.take(offsets, axis=-1, mode="clip") * (
        (offsets >= 0) & (offsets < n_taps)
    )
    result = blocks[..., :-1, :] @ band[..., :width, :]
    result += blocks[..., 1:, :] @ band[..., width:, :]
    return result.reshape(*result.shape[:-2], -1)[..., : n_in - n_taps + 1]


class WhiteLatents:
    """Principal components at unit variance, and how each follows itself in time.

    Parameters
    ----------
    Z : ndarray of shape (n_bins, n_latents)
        The latents.
    mean, variances, axes : ndarray
        Their mean, and the eigenvalues and eigenvectors of their covariance.
    lags : ndarray of shape (n_lags,)
        Rising from 0. The first ``lags[-1]`` bins cannot be predicted.
    dtype : type
        The precision of all passes over the bins.
    """

    def __init__(
        self,
        Z: np.ndarray,
        mean: np.ndarray,
        variances: np.ndarray,
        axes: np.ndarray,
        lags: np.ndarray,
        dtype: type,
    ) -> None:
        self.variances, self.lags = variances, lags
        self.projection = axes / np.sqrt(variances)
        self.values: np.ndarray = np.empty((len(Z), len(variances)), dtype)
        for index, block in centered_blocks(Z, mean):
            self.values[index] = block @ self.projection
        gaps, where = np.unique(abs(lags - lags[:, None]), return_inverse=True)
        sums = [
            np.einsum("ti,ti->i", self.values[gap:], self.values[: len(Z) - gap])
            for gap in gaps
        ]
        self.autocorrelations = np.array(sums, np.float64)[where] / len(Z)

    def split(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the kernels and weights, which follow the intercept in x."""
        factors = x[:, 1:].reshape(len(x), -1, len(self.lags) + len(self.variances))
        return factors[..., : len(self.lags)], factors[..., len(self.lags) :]

    def rank(self, x: np.ndarray) -> int:
        """Count the components of one fit."""
        return (len(x) - 1) // (len(self.lags) + len(self.variances))

    def filtered_variances(self, kernels: np.ndarray) -> np.ndarray:
        """Return the variance of each component after each kernel has filtered it."""
        pairs = kernels[..., None] * kernels[..., None, :]
        return np.maximum(np.tensordot(pairs, self.autocorrelations, 2), 0)


@dataclass(frozen=True)
class Fits:
    """Fits that share their latents. Each array has a row for each fit.

    Responses have unit variance or, for Poisson fits, unit mean. They and the masks
    `train` and `held` start at the first bin that can be predicted.
    """

    latents: WhiteLatents
    responses: np.ndarray  # these two have a row for each neuron
    saturated: np.ndarray | None  # y log y - y, for Poisson fits
    tolerance: float
    neuron: np.ndarray
    train: np.ndarray
    held: np.ndarray
    n_train: np.ndarray
    alpha: np.ndarray

    @classmethod
    def of(
        cls,
        latents: WhiteLatents,
        Y: np.ndarray,
        poisson: bool,
        tolerance: float,
        masks: list[tuple[int, np.ndarray, np.ndarray]] | None = None,
    ) -> Self:
        """Make an unpenalised fit for each (column of Y, training bins, held bins).

        By default, each column trains on all its bins that are not NaN.
        """
        masks = masks or [(j, bins, bins) for j, bins in enumerate(~np.isnan(Y.T))]
        first = latents.lags[-1]
        y = np.nan_to_num(np.array(Y[first:].T, latents.values.dtype, order="C"), False)
        neuron, train, held = map(np.array, zip(*masks, strict=True))
        return cls(
            latents,
            y,
            xlogy(y, y) - y if poisson else None,
            tolerance,
            neuron,
            train[:, first:],
            held[:, first:],
            np.count_nonzero(train, axis=1),
            np.zeros(len(neuron)),
        )

    def take(self, which: np.ndarray) -> Self:
        """Return some of the fits."""
        names = "neuron", "train", "held", "n_train", "alpha"
        return replace(self, **{name: getattr(self, name)[which] for name in names})

    def _errors(
        self, drive: np.ndarray, part: slice, bins: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return half the deviance on `bins`, and its derivative by each drive."""
        y = self.responses[self.neuron[part]]
        if self.saturated is None:
            errors = (drive - y) * bins
            return np.square(errors).sum(axis=1, dtype=np.float64) / 2, errors
        np.minimum(drive, _MAX_DRIVE, out=drive)
        rate = np.exp(drive)
        deviances = (rate - y * drive + self.saturated[self.neuron[part]]) * bins
        return deviances.sum(axis=1, dtype=np.float64), (rate - y) * bins

    def _sweep(
        self, x: np.ndarray, bins: np.ndarray, gradient: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return half the deviance on `bins`, and fill in `gradient` if it is given.

        The errors come too: at [fit, lag, t], the one that latents t cause at that lag.
        """
        Z, lags = self.latents.values, self.latents.lags
        kernels, weights = self.latents.split(x)
        (n_fits, rank, _), first, n_bins = kernels.shape, lags[-1], bins.shape[1]
        taps = np.zeros((n_fits, rank, first + 1), Z.dtype)
        taps[..., lags] = kernels
        signals = np.concatenate(weights, dtype=Z.dtype) @ Z.T
        by_fit = signals.reshape(n_fits, rank, -1)
        past = sliding_window_view(by_fit, n_bins, axis=2)[:, :, ::-1]
        errors = np.zeros((n_fits, len(Z) + first), Z.dtype)
        losses = np.empty(n_fits)
        for part in gen_batches(n_fits, max(_CACHED_VALUES // len(Z), 1)):
            drive = correlate(by_fit[part], taps[part, :, ::-1]).sum(axis=1)
            drive += x[part, :1].astype(Z.dtype)
            losses[part], error = self._errors(drive, part, bins[part])
            errors[part, first : len(Z)] = error
            if gradient is not None:
                gradient[part, 0] = error.sum(axis=1)
                by_lag = np.vecdot(past[part], error[:, None, None])
                self.latents.split(gradient)[0][part] = by_lag[..., lags]
                by_fit[part] = correlate(errors[part, None], taps[part])
        if gradient is not None:
            self.latents.split(gradient)[1][:] = (signals @ Z).reshape(weights.shape)
        return losses, sliding_window_view(errors, len(Z), axis=1)

    def held_loss(self, x: np.ndarray) -> np.ndarray:
        """Return half the deviance on the held bins."""
        return self._sweep(x, self.held)[0]

    def unexplained(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the errors' variance, and their products with the lagged latents."""
        errors = self._sweep(x, self.train)[1]
        products = [errors[:, lag] @ self.latents.values for lag in self.latents.lags]
        variance = np.vecdot(errors[:, 0], errors[:, 0]) / self.n_train
        return variance, np.stack(products, axis=1, dtype=np.float64)

    def loss_and_gradient(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the penalised loss on the training bins, and its gradient."""
        gradient = np.empty_like(x)
        loss = self._sweep(x, self.train, gradient)[0]
        kernels, weights = self.latents.split(x)
        by_kernels, by_weights = self.latents.split(gradient)
        pull = self.alpha[:, None, None] * weights / self.latents.variances
        overlaps, sizes = kernels @ kernels.mT, pull @ weights.mT
        by_kernels += sizes @ kernels
        by_weights += overlaps @ pull
        return loss + (overlaps * sizes).sum(axis=(1, 2)) / 2, gradient

    def precondition(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Take the Newton step that steady rates and independent components give."""
        latents, n = self.latents, self.n_train[:, None, None]
        kernels, weights = latents.split(x)
        stiffness = self.alpha[:, None, None] / latents.variances
        step = gradient / n[:, 0]
        by_kernels, by_weights = latents.split(gradient)
        of_kernels, of_weights = latents.split(step)
        norms = np.vecdot(kernels, kernels)[..., None]
        curvatures = n * latents.filtered_variances(kernels) + stiffness * norms
        of_weights[:] = by_weights / (curvatures + _DAMPING)

        squares = weights**2
        hessian = n[..., None] * np.tensordot(squares, latents.autocorrelations, (2, 2))
        ridge = np.vecdot(squares, stiffness) + _DAMPING * (1 + hessian[..., 0, 0])
        hessian += ridge[..., None, None] * np.eye(len(latents.lags))
        # Rescaling a kernel would repeat the step that its weights take.
        size = np.einsum("mrk,mrkl,mrl->mr", kernels, hessian, kernels)
        rescaling = kernels * (np.vecdot(kernels, by_kernels) / size)[..., None]
        of_kernels[:] = np.linalg.solve(hessian, by_kernels[..., None])[..., 0]
        of_kernels -= rescaling
        return step

    def negligible(self, loss: np.ndarray, first_fall: np.ndarray) -> np.ndarray:
        """Return `tolerance` times the loss, or what rounding hides.

        A heavy penalty leaves little to gain, and most of that is still taken.
        """
        rounding = np.finfo(self.responses.dtype).eps * np.sqrt(self.n_train)
        enough = np.minimum(self.tolerance * loss, first_fall / 100)
        return np.maximum(enough, rounding)
