"""Masks of the pixels that have enough texture to show motion."""

import numpy as np

from rofl_sk._optional import import_optional

_SHADING_SIDE = 25  # pixels: detail is what a mean over this many leaves out
_DETAIL_SIDE = 37  # pixels: flow is kept within a box of this side around any detail
_CODEC_NOISE = 3  # grey levels
_GAP_SIDE = 75  # pixels: a blank is part of a stimulus unless it holds a box this wide
_SAME_ENVELOPE = 0.1  # the share of the contrast that may move
_RIM_SIDE = 11  # pixels: an aperture's still rim reaches half this far into a grating


def _box(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)


def widen(mask: np.ndarray, side: int) -> np.ndarray:
    """Return the pixels that have some of `mask` in the box of this side about them."""
    return import_optional("cv2", "video").dilate(mask.view(np.uint8), _box(side)) > 0


def near_detail(picture: np.ndarray) -> np.ndarray:
    """Return where there is texture nearby. DIS gives spurious motion elsewhere."""
    cv2, near = import_optional("cv2", "video"), _box(_SHADING_SIDE)
    detail = cv2.absdiff(picture, cv2.blur(picture, near.shape)) > _CODEC_NOISE
    # A very coarse grating is as smooth as a sky, but steeper.
    steep = cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, near) > _SHADING_SIDE
    return widen(detail | steep, _DETAIL_SIDE)


def has_slope(picture: np.ndarray) -> np.ndarray:
    """Return the pixels that differ from a neighbour by more than rounding."""
    cv2 = import_optional("cv2", "video")
    return cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, _box(3)) > 1


def outline(picture: np.ndarray) -> np.ndarray:
    """Return the pixels of any aperture or object on a plain background."""
    cv2 = import_optional("cv2", "video")
    detail = has_slope(picture).view(np.uint8)
    return cv2.morphologyEx(detail, cv2.MORPH_CLOSE, _box(_GAP_SIDE)) > 0


def keeps_its_envelope(pair: np.ndarray) -> bool:
    """Tell whether local contrast stays in place, as that of a drifting Gabor does."""
    cv2, box = import_optional("cv2", "video"), (_SHADING_SIDE, _SHADING_SIDE)
    first, second = (cv2.blur(p, box) for p in (pair - np.median(pair)) ** 2)
    return np.abs(first - second).sum() < _SAME_ENVELOPE * first.sum()


def without_rim(mask: np.ndarray) -> np.ndarray:
    """Leave out what is near the mask's edge or the picture's."""
    cv2 = import_optional("cv2", "video")
    rim = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_RIM_SIDE, _RIM_SIDE))
    return cv2.erode(mask.view(np.uint8), rim, borderValue=0) > 0
