"""Optic flow, hierarchical VAEs and Gaussian scale mixtures for scikit-learn."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rofl_sk._dask import DaskBackend
    from rofl_sk.flow import ROFLGenerator
    from rofl_sk.gsm import CenterSurroundFilters, GSMMixture
    from rofl_sk.metrics import BrainAlignmentScorer, DCIScorer
    from rofl_sk.vae import CNVAETransformer

__version__ = "0.1.0"

__all__ = [
    "BrainAlignmentScorer",
    "CNVAETransformer",
    "CenterSurroundFilters",
    "DCIScorer",
    "DaskBackend",
    "GSMMixture",
    "ROFLGenerator",
]

# Imported on first use, so that only the VAE's users wait for torch.
_SUBPACKAGES = {
    "BrainAlignmentScorer": "metrics",
    "CNVAETransformer": "vae",
    "CenterSurroundFilters": "gsm",
    "DCIScorer": "metrics",
    "DaskBackend": "_dask",
    "GSMMixture": "gsm",
    "ROFLGenerator": "flow",
}


def __getattr__(name: str) -> Any:
    if name not in _SUBPACKAGES:
        raise AttributeError(f"module 'rofl_sk' has no attribute {name!r}")
    return getattr(import_module(f"rofl_sk.{_SUBPACKAGES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
