"""The experiment of Coen-Cagli, Kohn and Schwartz (2015) on the vertical neuron."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rofl_sk._images.color import to_luminance
from rofl_sk._reporting import warn
from rofl_sk._validation import check_number
from rofl_sk.gsm._experiments import Neurons
from rofl_sk.gsm._kernels import (
    FILTER_DIAMETER,
    PATCH_SIZE,
    filter_patches,
    middle_of,
    turned_grid,
)
from rofl_sk.gsm._neurons import as_neuron_model
from rofl_sk.gsm._patches import read_patches

_MOST_BINS, _PATCHES_PER_CELL = 10, 25
_FLAT = 1e-9  # a smaller drive is round-off


def _match(is_chosen: pd.Series, levels: pd.DataFrame) -> pd.Series:
    """Mask equally many chosen and other rows in each cell of quantiles of `levels`."""
    n_bins = np.clip(int(np.sqrt(len(levels) / _PATCHES_PER_CELL)), 1, _MOST_BINS)
    cells = [np.ceil(n_bins * levels[name].rank(pct=True)) for name in levels]
    n_chosen = is_chosen.groupby(cells).transform("sum")
    n_pairs = np.minimum(n_chosen, (~is_chosen).groupby(cells).transform("sum"))
    return is_chosen.groupby([*cells, is_chosen]).cumcount() < n_pairs


def natural_suppression(
    neurons: Neurons,
    patches: ArrayLike,
    *,
    keep: float = 0.25,
    judge: Neurons | None = None,
) -> pd.DataFrame:
    """Show natural patches to the vertical neuron, small and large.

    Coen-Cagli, Kohn and Schwartz (2015) found that the surround suppresses V1 neurons
    more where a mixture finds it homogeneous with the centre. The small stimulus is a
    patch's middle 9 pixels, on their own mean grey. The large one is the whole patch.

    Parameters
    ----------
    neurons : V1Transformer or ModelNeurons
        The model.
    patches : array-like
        From photographs, as for `V1Transformer.respond`. Matching needs thousands.
    keep : float, default=0.25
        The fraction of patches to show: those whose centres drive the filters most.
    judge : V1Transformer or ModelNeurons, default=None
        The model that decides what is homogeneous. None means `neurons`. Give a binary
        one to test neurons whose surround is always or never shared.

    Returns
    -------
    DataFrame
        A row for each ``patch`` that is kept, by its position, with these columns.

        ``drive``, ``surround_contrast``
            The centre filters' amplitude, and the RMS contrast outside the centre.
        ``small``, ``large``, ``suppression``
            The two responses, and the fraction of the first that is lost.
        ``foreign_suppression``
            A control: the same with another patch's surround, at this one's contrast.
        ``coassignment``, ``homogeneous``
            The probability of a shared mixer, and whether it is above one half.
        ``matched``
            Marks equally many homogeneous and heterogeneous patches, alike in drive
            and surround contrast. Compare only those.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from rofl_sk.datasets import sample_patches
    >>> from rofl_sk.gsm import V1Transformer, natural_suppression
    >>> patches = sample_patches(load_sample_images().images, 10_000, random_state=0)
    >>> table = natural_suppression(V1Transformer.from_pretrained(), patches)
    >>> means = table.query("matched").groupby("homogeneous")["suppression"].mean()
    >>> bool(means[True] > means[False])
    True
    """
    model = as_neuron_model(neurons, "neurons")
    judging = model if judge is None else as_neuron_model(judge, "judge")
    keep, pixels = check_number(keep, "keep", 0, 1), read_patches(patches)
    large = to_luminance(middle_of(pixels))
    disc = np.hypot(*turned_grid(PATCH_SIZE, 0)) <= FILTER_DIAMETER / 2
    large -= large[:, disc].mean(axis=1)[:, None, None]
    vertical = model.filters.kernels_[: model.filters.n_phases]
    drive = np.linalg.norm(filter_patches(large[..., None], vertical), axis=1)
    contrast = np.sqrt(np.mean(large[:, ~disc] ** 2, axis=1))
    kept = np.sort(np.argsort(-drive, kind="stable")[: round(keep * len(drive))])
    kept = kept[(drive[kept] > _FLAT) & (contrast[kept] > _FLAT)]
    if len(kept) < 2:
        raise ValueError(
            f"keep={keep} leaves {len(kept)} of {len(drive)} patches with contrast in "
            "the centre and the surround. Pass more patches of photographs."
        )
    large, drive, contrast = large[kept, ..., None], drive[kept], contrast[kept]
    small, scale = large * disc[..., None], contrast[:, None, None, None]
    foreign = small + np.roll((large - small) / scale, 1, axis=0) * scale
    alone, whole, mixed = (
        model.view(x).responses[:, 0] for x in (small, large, foreign)
    )
    table = pd.DataFrame(
        {
            "drive": drive,
            "surround_contrast": contrast,
            "small": alone,
            "large": whole,
            "suppression": 1 - whole / alone,
            "foreign_suppression": 1 - mixed / alone,
            "coassignment": judging.view(large).coassignment[:, 0],
        },
        pd.Index(kept, name="patch"),
    )
    table["homogeneous"] = table["coassignment"] > 0.5
    table["matched"] = _match(table["homogeneous"], table.iloc[:, :2])
    if not table["matched"].any():
        warn(
            "No homogeneous patch could be matched with a heterogeneous one. Pass more "
            "patches or, if the surround is not gated, a binary V1Transformer as judge."
        )
    return table
