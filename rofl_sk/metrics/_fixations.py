"""Scores of saliency maps against people's fixations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from rofl_sk._arrays import check_numeric, list_names
from rofl_sk._reporting import warn, warn_undefined
from rofl_sk._tables import column_labels
from rofl_sk._validation import check_number, check_option, plain

_SCORES = ["auc", "shuffled_auc", "nss", "cc"]
_BLUR = 0.035  # of a map's size: 24 pixels of 800 × 600, which is 1° in OSIE


def _auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """Return the chance that a positive exceeds a negative, with ties counted half."""
    if not negatives.size:
        return np.nan
    ranked = np.sort(negatives, axis=None)
    ranks = ranked.searchsorted(positives) + ranked.searchsorted(positives, "right")
    return ranks.mean() / (2 * len(ranked))


def _score_map(
    saliency: np.ndarray, own: np.ndarray, others: np.ndarray, blur: float
) -> list[float]:
    """Score a map on pixels, which are rows and columns of shape (n, 2)."""
    fixated = saliency[tuple(own.T)]
    areas = [_auc(fixated, saliency), _auc(fixated, saliency[tuple(others.T)])]
    if not np.ptp(saliency):
        return [*areas, 0.0, 0.0]
    density = np.zeros(saliency.shape)
    np.add.at(density, tuple(own.T), 1)
    density = gaussian_filter(density, blur)
    nss = (fixated.mean() - saliency.mean()) / saliency.std()
    return [*areas, nss, np.corrcoef(saliency.ravel(), density.ravel())[0, 1]]


def _check_maps(maps: Any) -> dict[Any, np.ndarray]:
    if isinstance(maps, pd.Series):
        maps = maps.to_dict()
    elif not isinstance(maps, Mapping):
        is_one = column_labels(maps) is not None or (len(maps) and np.ndim(maps[0]) < 2)
        maps = {0: maps} if is_one else dict(enumerate(maps))
    if not maps:
        raise ValueError("maps must hold at least one map.")
    return {
        name: check_numeric(values, f"the map of image {name!r}", dtype=np.float64)
        for name, values in maps.items()
    }


def _check_fixations(fixations: Any, names: list[Any]) -> tuple[pd.Index, np.ndarray]:
    """Return each fixation's image, and its y and x."""
    labels = column_labels(fixations)
    if labels is None:
        places = check_numeric(fixations, "fixations")
        fixations = dict(zip("xy", places.T, strict=False))
        labels = pd.Index(["x", "y"] if places.shape[1] == 2 else [])
    needed = ["image", "x", "y"] if len(names) > 1 else ["x", "y"]
    if not set(needed) <= set(labels):
        raise ValueError(
            f"fixations must be a table with the columns {list_names(needed)}. For a "
            "single map, an array of shape (n, 2) with x and y will do."
        )
    y, x = (
        check_numeric(fixations[axis], axis, ensure_2d=False, dtype=np.float64)
        for axis in "yx"
    )
    images = pd.Index(fixations["image"] if "image" in labels else names * len(x))
    if not images.isin(names).any():
        raise ValueError(
            f"The maps are of the images {list_names(map(repr, names))}, and the "
            f"fixations of {list_names(map(repr, images.unique().tolist()))}. Pass "
            "maps as a dict, with the table's labels as its keys."
        )
    return images, np.c_[y, x]


def _image_shapes(maps: dict[Any, np.ndarray], images: pd.Index) -> np.ndarray:
    """Return the height and width of each fixation's image."""
    shapes = np.array([saliency.shape for saliency in maps.values()])
    index = pd.Index(list(maps)).get_indexer(images)
    if (index < 0).any() and np.ptp(shapes, axis=0).any():
        raise ValueError(
            "The maps differ in size, so it is not known for the images without one: "
            f"{list_names(images[index < 0].unique())}. Drop their fixations."
        )
    return shapes[index]


def score_fixations(
    maps: Any, fixations: Any, *, blur: float | None = None, first_pixel: int = 0
) -> pd.DataFrame:
    """Score saliency maps against people's fixations, as pysaliency does.

    Parameters
    ----------
    maps : mapping, Series, sequence or array-like of shape (height, width)
        From each image's label to its map, which has the image's size. A sequence has
        the labels 0, 1, 2 and so on, and a single map has 0.
    fixations : DataFrame, or array-like of shape (n_fixations, 2)
        With the columns ``image``, and ``x`` and ``y`` in pixels from the top left. A
        single map needs only x and y. Drop each viewing's starting point first.
        Fixations on images without a map serve only the shuffled AUC.
    blur : float, default=None
        For ``cc``, the standard deviation in pixels of the Gaussian around a fixation.
        One degree is usual. None means 3.5% of the square root of the map's area.
    first_pixel : {0, 1}, default=0
        The coordinate of the first row and column. It is 1 in MATLAB's files and OSIE.

    Returns
    -------
    DataFrame
        A row for each map, indexed by ``image``. ``auc`` is the area under the ROC
        curve for its fixations against all pixels. ``shuffled_auc`` sets them against
        the fixations on the other images, which removes the bias towards the middle,
        and is NaN without any. Chance is 0.5 for both. ``nss``, the normalised scanpath
        saliency, is the mean z-score at the fixations, and ``cc`` the correlation with
        their density. Chance is 0 for both.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from rofl_sk.metrics import score_fixations
    >>> maps = {"a": np.eye(4), "b": np.eye(4)[::-1]}
    >>> fixations = pd.DataFrame({"image": ["a", "b"], "x": [0, 3], "y": [0, 0]})
    >>> score_fixations(maps, fixations).mean().round(2).to_dict()
    {'auc': 0.88, 'shuffled_auc': 1.0, 'nss': 1.73, 'cc': 0.45}
    """
    check_option(first_pixel, "first_pixel", [0, 1])
    if blur is not None:
        blur = check_number(blur, "blur (pixels)", 0, 1e4)
    maps = _check_maps(maps)
    images, places = _check_fixations(fixations, list(maps))
    places, shapes = places - plain(first_pixel), _image_shapes(maps, images)
    inside = ((places >= 0) & (places < shapes)).all(axis=1)
    if not inside.all():
        warn(
            f"{np.sum(~inside)} of {len(inside)} fixations lie outside their maps, and "
            "are left out. Check first_pixel, and that a map has its image's size."
        )
    images, places, shapes = images[inside], places[inside], shapes[inside]
    table = np.full((len(maps), len(_SCORES)), np.nan)
    for row, (name, saliency) in zip(table, maps.items(), strict=True):
        pixels = (places * (saliency.shape / shapes)).astype(np.intp)
        pixels = np.minimum(pixels, np.subtract(saliency.shape, 1))
        if (own := images.isin([name])).any():
            width = _BLUR * np.sqrt(saliency.size) if blur is None else blur
            row[:] = _score_map(saliency, pixels[own], pixels[~own], width)
    scores = pd.DataFrame(table, pd.Index(list(maps), name="image"), _SCORES)
    if len(unseen := scores.index[scores["auc"].isna()]):
        warn_undefined([f"Images without fixations score NaN: {list_names(unseen)}."])
    return scores
