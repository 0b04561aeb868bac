"""The centre-surround filter bank: orientations, positions and kinds of surround."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

ORIENTATIONS = (0, 45, 90, 135)
"""Of the filters, in degrees anticlockwise from vertical."""

N_POSITIONS = 8
POSITIONS = tuple(range(0, 360, 360 // N_POSITIONS))
"""Of the surround filters, in degrees anticlockwise from straight above."""

SURROUND_RADIUS = 6  # pixels
SURROUNDS = ("binary", "flexible", "shared", "none")


def count_phases(mixture: Any) -> int:
    """Return the `n_phases` of the filters that a fitted `GSMMixture` takes."""
    check_is_fitted(mixture)
    sizes = mixture.n_features_in_, len(mixture.center_covariance_)
    if sizes not in ((36, 4), (72, 8)):
        raise ValueError(
            "The filters give 72 columns with 8 in the centre, or 36 with 4, but the "
            f"mixture was fitted on {sizes[0]} with {sizes[1]}."
        )
    return sizes[0] // 36
