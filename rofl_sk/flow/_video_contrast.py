"""Rescale frames of any bit depth to the uint8 that flow estimators take."""

import numpy as np

from rofl_sk._optional import import_optional

_FEW = 0.02  # the share of the pixels, at each end, that may be outliers
_FAR = 6  # outliers count if they stretch the range of the rest this many times
_GAP = 3  # a ratio between neighbouring contrasts that only an outlier has
_HEADROOM = 0.25  # of that range, kept on each side
_ROUNDING = 2e-6  # of the brightness: what shrinking leaves on a blank screen
_FAINTEST = 1e-4  # of the brightness: a narrower range would magnify that rounding
_CHANGE = 0.02  # of a pixel's contrast: one that changes less is still
_LIVE = 0.2  # if this share of the pixels changes, those alone may set the range
_LOST = 20  # they do if the whole range is this many times theirs
_SAMPLES, _ENOUGH = 2**14, 50  # pixels to look at; moving ones to judge by


def _before_gap(deviations: np.ndarray) -> np.ndarray:
    """Drop the largest deviations, if a wide gap separates them from the others."""
    upper = np.sort(np.abs(deviations))[len(deviations) * 3 // 4 :]
    limits = upper[:-1][upper[1:] > _GAP * upper[:-1]]
    return deviations[np.abs(deviations) <= limits[0]] if len(limits) else deviations


def _is_faint_picture(values: np.ndarray, whole_range: float) -> bool:
    """Tell whether pixels have low contrast, yet correlate between two frames."""
    low, high = np.quantile(values, [_FEW, 1 - _FEW])
    first, second = values.clip(low, high)
    is_alike = np.var(first + second) > 1.5 * np.var(first - second)
    return bool(is_alike and _LOST * (high - low) < whole_range)


def _usual_range(pair: np.ndarray) -> tuple[float, float]:
    """Return a range that holds all but a few pixels, and most of those that move.

    Sparse dots are few too, but they change, unlike a stuck pixel. And they are in both
    frames, unlike a flash.
    """
    values, ends = pair.reshape(2, -1), [_FEW, 1 - _FEW]
    sample = values[:, :: pair.size // _SAMPLES | 1]
    is_live = sample[0] != sample[1]  # not saturated, nor a black border
    if _LIVE < is_live.mean() < 1 - _FEW:
        live = sample[:, is_live]
        sample = live if _is_faint_picture(live, np.ptp(pair)) else sample
    low, middle, high = np.quantile(sample, [_FEW, 0.5, 1 - _FEW])
    if _FAR * (high - low) > np.ptp(pair):
        return float(low), float(high)
    contrast = np.abs(values - middle)
    changes = np.abs(values[1] - values[0]) > _CHANGE * contrast
    moving = changes & (contrast > _ROUNDING * abs(middle))
    if moving.sum(axis=1).min() < _ENOUGH:
        return 0, 0
    bulks = (_before_gap(v[m] - middle) for v, m in zip(values, moving, strict=True))
    lows, highs = middle + np.transpose([np.quantile(bulk, ends) for bulk in bulks])
    return float(min(low, lows.max())), float(max(high, highs.min()))


def _stretch(pair: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.rint((pair.clip(low, high) - low) / (high - low) * 255).astype(np.uint8)


def to_bytes(previous: np.ndarray, current: np.ndarray) -> list[np.ndarray]:
    """Rescale two frames alike to the range of uint8, and return a list of such pairs.

    If a few pixels lie far from the rest, there are two pairs. The first clips those
    outliers and median-filters stuck pixels. The second keeps the whole range, in case
    the outliers are the stimulus, as sparse dots are.
    """
    pair = np.stack([previous, current]).astype(np.float32, copy=False)
    least, most = pair.min(), pair.max()
    if most - least <= _ROUNDING * max(most, -least):
        return [np.zeros(pair.shape, np.uint8)]
    whole, (low, high) = _stretch(pair, least, most), _usual_range(pair)
    is_flat = high - low <= _FAINTEST * abs(high)
    if is_flat or _FAR * (high - low) > most - least:
        return [whole]
    room = _HEADROOM * (high - low)
    low, high = max(least, low - room), min(most, high + room)
    clipped = _stretch(pair, low, high)
    stuck = ((pair < low) | (pair > high)).all(axis=0)
    for picture in clipped:
        picture[stuck] = import_optional("cv2", "video").medianBlur(picture, 5)[stuck]
    return [clipped, whole]
