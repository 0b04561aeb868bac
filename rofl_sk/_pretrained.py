"""The warning that a fit is about to discard weights that came from a file."""

from typing import Self

from rofl_sk._reporting import warn


class PretrainedMixin:
    """For estimators that set `_is_pretrained` when they are loaded."""

    _is_pretrained = False

    def __sklearn_clone__(self) -> Self:
        """Let a search's copy, which has no weights, warn as the model itself would."""
        copy = super().__sklearn_clone__()  # type: ignore[misc]
        if self._is_pretrained:
            copy._is_pretrained = True
        return copy

    def _leave_pretrained(self, warn_of_loss: bool = True) -> None:
        """Note that a fit begins, and say so if it discards loaded weights."""
        if vars(self).pop("_is_pretrained", False) and warn_of_loss:
            warn(
                f"This {type(self).__name__} came from from_pretrained or a file, and "
                "fit starts again from nothing. To keep it as it is in a Pipeline or a "
                "search, wrap it in sklearn.frozen.FrozenEstimator."
            )
