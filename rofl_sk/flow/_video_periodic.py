"""The slowest flow that explains a grating or a plaid.

A shift by whole cycles fits such a picture as well as the true one, and a search from
coarse to fine picks one at random. The method of Lucas and Kanade (1981), started from
rest, finds the smallest shift. For a grating that is the normal flow, with no motion
along the stripes (the aperture problem).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from rofl_sk._optional import import_optional

_FEW_WAVES = 40  # a plaid counts as about 10, and a photograph as hundreds or more
_BAND, _IN_BAND = 1.25, 0.75  # rings have this share of their slopes near one frequency
_PARALLEL = 0.96  # the coherence of the slopes of straight edges, however few
_PATCH = 33  # pixels: contrast is pooled over this, to find the area that it covers
_ALIASED = 0.42  # cycles for each pixel of the shrunken picture
_PEAK, _IN_PEAK = 1.1, 0.35  # a grating has this share of its change near one frequency
_SMOOTHING = 1.3  # pixels: the slopes of sharper edges are misjudged
_FINE, _ZOOM = 12, 3  # a wavelength under this many pixels is interpolated this finely
_SMALLEST_WINDOW = 11  # pixels
_WINDOWS = ((1, 1.0), (3, 0.03))  # side in wavelengths, and weight
_FAINT = 0.015  # of the slopes across stripes: fainter ones along them show no motion
_MOST_NOISE = 0.15  # of those slopes: a plaid of 60° has 0.33
_WHOLE = 1e-4  # the weight of the whole picture, which fills any gap
_DERIVATIVE = np.array([[-1, 9, -45, 0, 45, -9, 1]], np.float32) / 60  # sixth order
_MAX_STEPS, _SETTLED = 6, 0.02  # a step that changes the flow by this share is the last
_COARSE = 8  # pixels: the slopes of a finer grating outweigh those of its envelope
_STRIDE = 3  # pixels between the samples of the Wronskian
_UNIFORM = 0.95  # the square of a mean, over the mean square
_ONE_WAY, _ONE_WAVE = 0.97, 0.97  # a Gabor's Wronskian: its coherence, and R²
_TINY = np.float32(1e-20)


class Fit(NamedTuple):
    """The flow of a periodic picture."""

    flow: np.ndarray  # (height, width, 2), in pixels
    misfit: float  # the share of the picture's variance that it leaves unexplained
    stripes: np.ndarray | None  # the unit vector along them, for a single grating
    noise: float = 0.0  # the flow's standard error in pixels, were the misfit all noise


@lru_cache(4)
def _frequencies(height: int, width: int) -> np.ndarray:
    return np.hypot(fft.fftfreq(height)[:, None], fft.fftfreq(width), dtype=np.float32)


def _count(values: np.ndarray) -> float:
    """Return over how many entries the values are spread: their participation ratio."""
    return float(values.sum() ** 2 / np.vdot(values, values))


def find_wavelength(picture: np.ndarray, inside: np.ndarray) -> float | None:
    """Return the wavelength in pixels if the picture is periodic where `inside`."""
    cv2 = import_optional("cv2", "video")
    if not inside.any():
        return None
    slopes = cv2.merge(cv2.spatialGradient(picture)).astype(np.float32) / 1024
    field = slopes.view(np.complex64)[..., 0] * inside  # as x + iy
    power = np.abs(fft.fft2(field)) ** 2
    if not power.any():
        return None
    frequency = _frequencies(*power.shape).clip(1 / math.sqrt(inside.sum()))
    peak = float(frequency.flat[(power / frequency).argmax()])
    # An aperture spreads each wave over as many bins as it is smaller than the picture.
    contrast = cv2.blur(np.abs(field) ** 2, (_PATCH, _PATCH))
    area = min(inside.sum(), _count(contrast))
    n_waves = _count(power) * area / inside.size
    in_band = power[(frequency > peak / _BAND) & (frequency < peak * _BAND)].sum()
    is_parallel = abs((field**2).sum()) > _PARALLEL * np.vdot(field, field).real
    is_narrow = n_waves < _FEW_WAVES or in_band > _IN_BAND * power.sum()
    return 1 / peak if is_parallel or is_narrow else None


def is_too_fine(before: np.ndarray, after: np.ndarray, zoom: float) -> bool:
    """Tell from lines of two frames whether downsampling aliases a moving grating."""
    first, second = fft.rfft(before), fft.rfft(after)
    power = (np.abs(second - first) * np.abs(second)).mean(axis=0)
    frequency = fft.rfftfreq(after.shape[1]) / zoom
    power = (power - np.median(power)).clip(0) * (frequency > _ALIASED / 8)
    peak = frequency[(power * (frequency > _ALIASED)).argmax()]
    near = power[(frequency > peak / _PEAK) & (frequency < peak * _PEAK)]
    return zoom < 1 and near.sum() > _IN_PEAK * power.sum()


def _solve(sums: np.ndarray) -> np.ndarray:
    """Solve the Lucas-Kanade equations J v = b at each pixel, with a ridge.

    `sums` holds maps of the structure tensor J's xx, xy and yy, and of b's x and y. The
    result is J b / (J² + _FAINT²), which is the normal flow where J has rank one.
    """
    xx, xy, yy, x, y = sums / (sums[0] + sums[2] + _TINY)
    x, y = xx * x + xy * y, xy * x + yy * y
    xx, yy = (xy**2 + d**2 + _FAINT**2 for d in (xx, yy))  # J has a trace of 1
    return np.stack([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy**2)


def _with_slopes(picture: np.ndarray, blur: float, zoom: int) -> np.ndarray:
    """Return the smoothed picture and its slopes in x and y, `zoom` times as fine."""
    cv2 = import_optional("cv2", "video")
    picture = cv2.GaussianBlur(picture.astype(np.float32), (0, 0), blur)
    if zoom > 1:
        shape = [zoom * side for side in picture.shape]
        cosines = fft.dctn(picture, norm="ortho")
        picture = zoom * fft.idctn(cosines, s=shape, norm="ortho")
    slopes = (cv2.filter2D(picture, -1, zoom * k) for k in (_DERIVATIVE, _DERIVATIVE.T))
    return cv2.merge([picture, *slopes])


def _side(wavelength: float) -> int:
    return max(_SMALLEST_WINDOW, round(wavelength)) | 1


def _pool(values: np.ndarray, wavelength: float) -> np.ndarray:
    """Average over windows of one and three wavelengths, and the whole picture."""
    cv2, side = import_optional("cv2", "video"), _side(wavelength)
    means = (w * cv2.blur(values, (n * side, n * side)) for n, w in _WINDOWS)
    return sum(means) + _WHOLE * values.mean()


def _descend(
    pair: np.ndarray,
    inside: np.ndarray,
    flow: np.ndarray,
    blur: float,
    wavelength: float,
) -> Fit:
    """Refine the flow iteratively, warping each picture half-way along it."""
    cv2 = import_optional("cv2", "video")
    zoom = _ZOOM if wavelength <= _FINE else 1
    pictures = [_with_slopes(picture, blur, zoom) for picture in pair]
    grid, mask = np.indices(inside.shape, np.float32)[::-1], inside.astype(np.float32)

    def sample(values: np.ndarray, at: np.ndarray) -> np.ndarray:
        return cv2.remap(values, *at, cv2.INTER_LINEAR)

    flow = np.moveaxis(flow, 2, 0)
    for _ in range(_MAX_STEPS):
        half = np.rint(flow * 16 * zoom) / (32 * zoom)  # OpenCV 4 rounds to 1/32 pixel
        places = grid - half, grid + half
        valid = sample(mask, places[0]) * sample(mask, places[1]) > 0.99
        if not valid.any():
            return Fit(np.dstack(list(flow)), math.inf, None)
        first, second = (
            np.array(cv2.split(sample(picture, zoom * at + (zoom - 1) / 2))) * valid
            for picture, at in zip(pictures, places, strict=True)
        )
        (mean, right, down), change = (first + second) / 2, second[0] - first[0]
        target = 2 * (right * half[0] + down * half[1]) - change
        # A few steep edges, as of a fixation point, must not outvote the pattern.
        steepness = right**2 + down**2
        x, y = np.array([right, down]) / (
            steepness
            + 2 * steepness[steepness >= steepness[valid].mean()].mean()
            + _TINY
        )
        terms = x * right, x * down, y * down, x * target, y * target
        step = _solve(np.array([_pool(term, wavelength) for term in terms])) - 2 * half
        # For a sinusoid, the slopes give the tangent of half of the step in phase.
        tangent = np.hypot(*step) * np.float32(np.pi / wavelength) + _TINY
        last, flow = flow, 2 * half + step * (np.arctan(tangent) / tangent)
        if np.abs((flow - last) * valid).sum() <= _SETTLED * np.abs(flow * valid).sum():
            break
    residual = (change[valid] ** 2).mean()
    misfit = float(residual / (mean[valid].var() + _TINY))
    scatter = residual / (steepness[valid].mean() + _TINY)
    noise = blur * math.sqrt(4 * np.pi * scatter) / _side(wavelength)
    xx, xy, yy = (term.sum(dtype=float) for term in terms[:3])
    (along, across), axes = np.linalg.eigh([[xx, xy], [xy, yy]])
    flow = np.dstack(list(flow))
    # Noise has slopes along the stripes too.
    if along >= (_FAINT + min(scatter / (4 * blur**2), _MOST_NOISE)) * across:
        return Fit(flow, misfit, None, noise)
    normal = axes[:, 1].astype(np.float32)
    return Fit((flow @ normal)[..., None] * normal, misfit, axes[:, 0], noise)


def under_envelopes(
    pair: np.ndarray, inside: np.ndarray, flow: np.ndarray, wavelength: float
) -> np.ndarray:
    """Correct the flow where a grating drifts under a static envelope, as in a Gabor.

    The envelope's gradients would be taken for a second grating. But for an envelope A
    and a phase θ, the frames' mean is A sin θ and their difference is -t A cos θ, where
    t is twice the tangent of half the step in phase. Their Wronskian, first ∇second -
    second ∇first, is then (t mean² + difference² / t) ∇θ, whatever A is. So it gives
    the grating's normal, also for other waveforms, and a regression on those two
    squares gives t and the speed.
    """
    if wavelength < _COARSE:
        return flow
    some = np.s_[::_STRIDE, ::_STRIDE]
    centred = (pair - np.float32(np.median(pair[0][some]))) / 128
    blur = min(wavelength, math.sqrt(_count(centred**2 + 1e-4))) / 14
    first, second = (
        np.moveaxis(_with_slopes(picture, blur, 1)[some], 2, 0) * inside[some]
        for picture in centred
    )
    x, y = first[0] * second[1:] - second[0] * first[1:]
    mean, change = ((first[0] + second[0]) / 2) ** 2, (second[0] - first[0]) ** 2

    def pool(a: np.ndarray, *others: np.ndarray) -> np.ndarray:
        return np.array([_pool(a * b, wavelength / _STRIDE) for b in others], float)

    (mm, mc, *m), (cc, *c) = pool(mean, mean, change, x, y), pool(change, change, x, y)
    (xx, xy), (yy,) = pool(x, x, y), pool(y, y)
    total, angle = xx + yy, np.arctan2(2 * xy, xx - yy) / 2
    normal = np.array([np.cos(angle), np.sin(angle)])
    given = np.moveaxis(flow[some], 2, 0)
    by_mean, by_change, speed = ((normal * v).sum(axis=0) for v in (m, c, given))
    with np.errstate(divide="ignore", invalid="ignore"):
        a = (cc * by_mean - mc * by_change) / (mm * cc - mc**2)
        b = (by_change - mc * a) / cc
        tangent = np.sqrt(a / b) / 2
        exact = np.arctan(tangent) / (tangent * b)
        is_sine = a * by_mean + b * by_change > _ONE_WAVE * total
        is_sine &= abs(np.log(exact / speed)) < 1
    is_grating = np.hypot(xx - yy, 2 * xy) > _ONE_WAY * total
    # An envelope's false motion along the stripes varies, and a plaid's does not.
    weight, along = total * (is_grating & inside[some]), given - speed * normal
    shared = np.sum((weight * along).sum(axis=(1, 2)) ** 2)
    if shared > _UNIFORM * weight.sum() * (weight * along**2).sum():
        return flow
    cure = is_grating * (np.where(is_sine, exact, speed) * normal - given)
    cv2 = import_optional("cv2", "video")
    return flow + cv2.resize(
        cv2.merge(list(cure.astype(np.float32))), inside.shape[::-1]
    )


def slowest_flow(pair: np.ndarray, inside: np.ndarray, wavelength: float) -> Fit:
    """Fit the flow between two pictures, from the pixels that are `inside`."""
    flow = np.zeros((*inside.shape, 2), np.float32)
    if wavelength > _FINE:  # sharp edges may have moved too far to overlap
        flow = _descend(pair, inside, flow, wavelength / 8, wavelength).flow
    return _descend(pair, inside, flow, min(_SMOOTHING, wavelength / 6), wavelength)
