"""The scores of a fitted read-out on other bins."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils import gen_batches

from rofl_sk._arrays import list_names
from rofl_sk._lag_filters import apply_link, as_filters, filter_latents
from rofl_sk._moments import (
    center_observed,
    column_batches,
    column_correlations,
    divide,
    latent_covariances,
    observed_mean,
    observed_variance,
)
from rofl_sk._responses import check_counts, mean_response
from rofl_sk._trials import pair_with_latents
from rofl_sk.metrics._alignment_result import BrainAlignmentResult
from rofl_sk.metrics._importance import concentration, shuffle_importances
from rofl_sk.metrics._reliability import ceiling_and_reasons
from rofl_sk.readouts import LaggedReadOut

MIN_TEST_BINS = 3  # any two points give r = ±1
_CACHED_VALUES = 2**15


def bits_per_spike(log_rates: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the gain in Poisson log-likelihood over the mean rate, for each spike."""
    mean = observed_mean(counts, axis=0)
    log_ratios = log_rates - np.log(np.where(mean > 0, mean, np.nan))
    gains = counts * log_ratios - (apply_link(log_rates, "poisson") - mean)
    return divide(observed_mean(gains, axis=0), mean) / np.log(2)


def filter_importances(
    Z: np.ndarray,
    mean: np.ndarray,
    filters: np.ndarray,
    lags: np.ndarray,
    Y: np.ndarray,
    predictions: np.ndarray,
    poisson: bool,
) -> np.ndarray:
    """Return the fall in the share of deviance explained, averaged over all shuffles.

    A shuffle moves one latent's whole past from one scored bin to another. With c its
    term of the drive, the squared error grows by ``2 * (var(c) + cov(c, e))``, and the
    Poisson deviance of rates m by ``2 * (mean(m / exp(c)) * mean(exp(c)) - mean(m) +
    cov(c, y))``. The shape is (n_latents, n_neurons).
    """
    Y, predictions = Y[lags[-1] :], predictions[lags[-1] :]
    observed = ~np.isnan(Y)
    n_bins = observed.sum(axis=0)
    weights = np.ascontiguousarray(observed.T, dtype=np.float64)
    centered = center_observed(Y if poisson else Y - predictions)[0].T.copy()
    rates = np.where(observed, predictions, 0).T.copy()
    by_latent = np.ascontiguousarray(filters.transpose(2, 0, 1))
    sums = np.zeros((3, Z.shape[1], len(filters)))
    for part in gen_batches(len(Y), max(_CACHED_VALUES // len(filters), 64)):
        block = (Z[part.start : part.stop + lags[-1]] - mean).T.copy()
        past = sliding_window_view(block, part.stop - part.start, axis=1)[:, ::-1]
        w, e, mu = (values[:, part].copy() for values in (weights, centered, rates))
        for i, latent_filters in enumerate(by_latent):
            terms = np.dot(latent_filters, past[i, lags])
            terms *= w
            sums[0, i] += np.vecdot(terms, e)
            if poisson:
                sums[1, i] += np.vecdot(np.exp(terms, out=terms), w)
                sums[2, i] += np.vecdot(np.reciprocal(terms, out=terms), mu)
            else:
                sums[1, i] += np.vecdot(terms, w)
                sums[2, i] += np.vecdot(terms, terms)
    covariance, first, second = divide(sums, n_bins)
    if poisson:
        growth = covariance + first * second - divide(rates.sum(axis=1), n_bins)
        ratios = divide(Y, observed_mean(Y, axis=0))
        null = 2 * observed_mean(Y * np.log(np.where(Y > 0, ratios, 1)), axis=0)
    else:
        growth, null = covariance + second - first**2, observed_variance(Y)
    return np.maximum(divide(2 * growth, null), 0.0)


def _scores(
    fitted: LaggedReadOut,
    Z: np.ndarray,
    Y: np.ndarray,
    trials: np.ndarray | None,
    with_importances: bool,
) -> tuple[np.ndarray, ...]:
    """Return n_bins, silence, r, bits per spike and importances, for each neuron."""
    poisson = fitted.likelihood == "poisson"
    Y = _paired_responses(fitted, Y, trials)
    n_bins = np.count_nonzero(~np.isnan(Y), axis=0)
    Y[:, (n_bins < MIN_TEST_BINS) | np.isnan(fitted.alpha)] = np.nan
    variances = observed_variance(Y)
    silent = ~(variances > 0)

    filters, lags, _ = as_filters(fitted)
    predictions = filter_latents(Z, fitted.mean, filters, lags, None)
    bits = np.full(len(filters), np.nan)
    if poisson:
        predictions += fitted.offset
        bits[~silent] = bits_per_spike(predictions, Y)[~silent]
        predictions = apply_link(predictions, "poisson")
    r = column_correlations(predictions, Y)
    if not with_importances or np.isnan(r).all():
        importances = np.zeros((Z.shape[1], len(r)))
    elif poisson or len(lags) > 1:
        importances = filter_importances(
            Z, fitted.mean, filters, lags, Y, predictions, poisson
        )
    else:
        Y -= predictions
        moments = latent_covariances(Z, Y)
        importances = shuffle_importances(filters[:, 0], *moments, variances)
    importances[:, np.isnan(r)] = np.nan
    return n_bins, silent, r, bits, importances


def evaluate_read_out(
    fitted: LaggedReadOut,
    Z: np.ndarray,
    responses: np.ndarray,
    trials: np.ndarray | None,
    neurons: pd.Index,
    *,
    with_importances: bool = True,
) -> tuple[BrainAlignmentResult, dict[str, list[str]]]:
    """Return the result, and for each score the reasons why any value is NaN."""
    poisson = fitted.likelihood == "poisson"
    if poisson:
        check_counts(responses)
    Y = mean_response(responses)
    parts = [
        _scores(_of_neurons(fitted, batch), Z, Y[:, batch], trials, with_importances)
        for batch in column_batches(Y)
    ]
    n_bins, silent, r, bits, importances = map(np.hstack, zip(*parts, strict=True))
    alignment = concentration(importances, axis=0)
    reasons = _explain_undefined(neurons, silent, r, alignment, Z.shape[1])
    ceiling = None
    if responses.ndim == 3:
        paired = np.array([_paired_responses(fitted, y, trials) for y in responses])
        ceiling, reasons["noise_ceiling"] = ceiling_and_reasons(
            paired, neurons.to_numpy()
        )
    result = BrainAlignmentResult(
        r=r,
        alignment=alignment,
        lag=fitted.lag.copy(),
        alpha=fitted.alpha.copy(),
        n_bins=n_bins,
        noise_ceiling=ceiling,
        importances=importances,
        neurons=neurons,
        bits_per_spike=bits if poisson else None,
    )
    return result, reasons


def _explain_undefined(
    neurons: pd.Index,
    silent: np.ndarray,
    r: np.ndarray,
    alignment: np.ndarray,
    n_latents: int,
) -> dict[str, list[str]]:
    def explain(cause: str, which: np.ndarray) -> list[str]:
        return [f"{cause}: {list_names(neurons[which])}."] if which.any() else []

    of_all = explain(
        "Neurons that are silent or constant, or have too few bins, in the fitted or "
        "the evaluated data score NaN",
        silent,
    )
    of_r = of_all + explain(
        "Neurons with a constant prediction score NaN", np.isnan(r) & ~silent
    )
    cause = (
        "with a single latent, for neurons"
        if n_latents == 1
        else "for neurons to which no latent is important"
    )
    unaligned = np.isnan(alignment) & ~np.isnan(r)
    of_alignment = of_r + explain(f"Alignment is undefined {cause}", unaligned)
    return {"r": of_r, "alignment": of_alignment, "bits_per_spike": of_all}


def _of_neurons(fitted: LaggedReadOut, neurons: slice) -> LaggedReadOut:
    """Return the read-out of some of the neurons."""
    names = "coef", "lag", "alpha", "rank", "offset"
    return replace(fitted, **{name: getattr(fitted, name)[neurons] for name in names})


def _paired_responses(
    fitted: LaggedReadOut, Y: np.ndarray, trials: np.ndarray | None
) -> np.ndarray:
    """Put each response on the last row of the latents that predict it."""
    _, lags, delays = as_filters(fitted)
    return pair_with_latents(Y, delays, lags[-1], trials)
