"""The mixture of Gaussian scale mixtures, and the model of V1 that it gives."""

from rofl_sk.gsm._displays import annulus, bar_display, flankers, grating
from rofl_sk.gsm._experiments import (
    bar_saliency,
    size_tuning,
    surround_orientation_tuning,
    surround_position_tuning,
)
from rofl_sk.gsm._filters import CenterSurroundFilters, equalize_contrast
from rofl_sk.gsm._mixture import GSMMixture
from rofl_sk.gsm._natural_surrounds import natural_suppression
from rofl_sk.gsm._neurons import ModelNeurons
from rofl_sk.gsm._regression import V1Regressor
from rofl_sk.gsm._saliency import saliency_map
from rofl_sk.gsm._size_tuning import SizeTuningRegressor
from rofl_sk.gsm._solver import ECMResult, solve_ecm
from rofl_sk.gsm._v1 import V1Transformer

__all__ = [
    "CenterSurroundFilters",
    "ECMResult",
    "GSMMixture",
    "ModelNeurons",
    "SizeTuningRegressor",
    "V1Regressor",
    "V1Transformer",
    "annulus",
    "bar_display",
    "bar_saliency",
    "equalize_contrast",
    "flankers",
    "grating",
    "natural_suppression",
    "saliency_map",
    "size_tuning",
    "solve_ecm",
    "surround_orientation_tuning",
    "surround_position_tuning",
]
