"""The loss of a Gaussian or Poisson GLM whose filter (its STRF) has low rank.

A fit's weights are ``W[lag, latent] = sum_r kernels[r, lag] * weights[r, latent]``, and
its loss is half of ``deviance + alpha * |W|²``. The latents are projected before they
are filtered, so the design matrix of latents × lags is never formed, and a missing bin
costs nothing.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils import gen_batches

from rofl_sk._moments import centered_blocks

_CACHED_VALUES = 2**16  # filter this many at a time, so that they stay in the cache
_MAX_DRIVE = 40.0  # keeps a wild step, or an outlier among unused bins, finite
_NO_RATE = 1e-20  # likewise, if all the rates underflow
_MAX_MAGNIFIED = 100  # collinear latents are whitened in float64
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
    """The latents' whitened principal components, and their autocorrelations.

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
        magnified = (axes**2 @ variances) @ self.projection**2  # variance of rounding
        product = dtype if magnified.max(initial=0) < _MAX_MAGNIFIED else np.float64
        projection = self.projection.astype(product)
        for index, block in centered_blocks(Z, mean):
            self.values[index] = block.astype(product, copy=False) @ projection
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
    """A batch of GLMs on the same latents. Each array has a row for each fit.

    Responses have unit variance or, for Poisson fits, unit mean. They and the masks
    `train` and `held` start at the first bin that can be predicted.
    """

    latents: WhiteLatents
    responses: np.ndarray  # these two have a row for each neuron
    log_responses: np.ndarray | None  # for Poisson fits; 0 where there is no spike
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
        masks: list[tuple[int, np.ndarray, np.ndarray]] | None = None,
    ) -> Self:
        """Make an unpenalised fit for each (column of Y, training bins, held bins).

        By default, each column trains on all its bins that are not NaN.
        """
        masks = masks or [(j, bins, bins) for j, bins in enumerate(~np.isnan(Y.T))]
        first = latents.lags[-1]
        y = np.array(Y[first:].T, latents.values.dtype, order="C")
        y[np.isnan(y)] = 0
        neuron, train, held = map(np.array, zip(*masks, strict=True))
        return cls(
            latents,
            y,
            np.log(y + (y == 0)) if poisson else None,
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
        self, drive: np.ndarray, part: slice, bins: np.ndarray, level: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return half the deviance on `bins`, and its derivative by each drive.

        With `level`, the intercepts are first refitted in closed form, and their
        changes are returned too.
        """
        y, bins = self.responses[self.neuron[part]], bins.astype(drive.dtype)
        y *= bins
        shifts = np.zeros((len(y), 1), y.dtype)
        if self.log_responses is None:
            errors = drive * bins - y
            if level:
                shifts[:, 0] = -errors.sum(axis=1) / self.n_train[part]
                errors += shifts * bins
            return np.square(errors).sum(axis=1, dtype=np.float64) / 2, errors, shifts
        np.minimum(drive, _MAX_DRIVE, out=drive)
        errors = np.exp(drive) * bins
        if level:
            shifts[:, 0] = np.log(y.sum(axis=1) / (errors.sum(axis=1) + _NO_RATE))
            drive += shifts
            errors *= np.exp(shifts)
        errors -= y
        deviances = errors + y * (self.log_responses[self.neuron[part]] - drive)
        return deviances.sum(axis=1, dtype=np.float64), errors, shifts

    def _sweep(
        self,
        x: np.ndarray,
        bins: np.ndarray,
        gradient: np.ndarray | None = None,
        errors: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return half the deviance on `bins`, and fill in `gradient` and `errors`."""
        Z, lags = self.latents.values, self.latents.lags
        kernels, weights = self.latents.split(x)
        (n_fits, rank, _), first, n_bins = kernels.shape, lags[-1], bins.shape[1]
        taps = np.zeros((n_fits, rank, first + 1), Z.dtype)
        taps[..., lags] = kernels
        signals = np.zeros((n_fits * rank, len(Z)), Z.dtype)
        if weights.any():  # a fit starts with none
            np.matmul(np.concatenate(weights, dtype=Z.dtype), Z.T, out=signals)
        by_fit = signals.reshape(n_fits, rank, -1)
        past = sliding_window_view(by_fit, n_bins, axis=2)[:, :, ::-1]
        losses, at_once = np.empty(n_fits), max(_CACHED_VALUES // len(Z), 1)
        padded = np.zeros((at_once, 1, len(Z) + first), Z.dtype)
        for part in gen_batches(n_fits, at_once):
            drive = correlate(by_fit[part], taps[part, :, ::-1]).sum(axis=1)
            drive += x[part, :1].astype(Z.dtype)
            level = gradient is not None
            losses[part], error, shifts = self._errors(drive, part, bins[part], level)
            if errors is not None:
                errors[part] = error
            if gradient is not None:
                x[part, :1] += shifts
                by_lag = np.vecdot(past[part], error[:, None, None])
                self.latents.split(gradient)[0][part] = by_lag[..., lags]
                padded[: len(error), 0, first : len(Z)] = error
                by_fit[part] = correlate(padded[: len(error)], taps[part])
        if gradient is not None:
            self.latents.split(gradient)[1][:] = (signals @ Z).reshape(weights.shape)
        return losses

    def held_loss(self, x: np.ndarray) -> np.ndarray:
        """Return half the deviance on the held bins."""
        return self._sweep(x, self.held)

    def unexplained(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the errors' variance, and their products with the lagged latents."""
        Z, lags = self.latents.values, self.latents.lags
        errors = np.empty(self.train.shape, Z.dtype)
        self._sweep(x, self.train, errors=errors)
        products = [errors @ Z[lags[-1] - lag : len(Z) - lag] for lag in lags]
        variance = np.vecdot(errors, errors) / self.n_train
        return variance, np.stack(products, axis=1, dtype=np.float64)

    def loss_and_gradient(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the penalised loss on the training bins, and its gradient.

        The best intercepts have a closed form, so they are set first, in place. That
        also takes their strong coupling with the weights out of a Poisson loss.
        """
        gradient = np.zeros_like(x)
        loss = self._sweep(x, self.train, gradient)
        kernels, weights = self.latents.split(x)
        by_kernels, by_weights = self.latents.split(gradient)
        pull = self.alpha[:, None, None] * weights / self.latents.variances
        overlaps, sizes = kernels @ kernels.mT, pull @ weights.mT
        by_kernels += sizes @ kernels
        by_weights += overlaps @ pull
        return loss + (overlaps * sizes).sum(axis=(1, 2)) / 2, gradient

    def precondition(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Apply a block-diagonal inverse Hessian, for the kernels and the weights."""
        latents, n = self.latents, self.n_train[:, None, None]
        kernels, weights = latents.split(x)
        stiffness = self.alpha[:, None, None] / latents.variances
        step = np.zeros_like(gradient)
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

    def rounding(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the least decrease that the loss, and its gradient, can resolve."""
        eps = float(np.finfo(self.responses.dtype).eps)
        return eps * np.sqrt(self.n_train), 10 * eps**2 * self.n_train
