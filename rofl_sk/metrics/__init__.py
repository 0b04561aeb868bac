"""Scores of a latent code against known factors and against recorded neurons."""

from rofl_sk.metrics._alignment import BrainAlignmentScorer
from rofl_sk.metrics._alignment_result import BrainAlignmentResult
from rofl_sk.metrics._comparison import compare_models
from rofl_sk.metrics._dci import DCIScorer
from rofl_sk.metrics._dci_result import DCIResult
from rofl_sk.metrics._fixations import score_fixations
from rofl_sk.metrics._importance import exact_importances
from rofl_sk.metrics._information import mutual_information, mutual_information_gap
from rofl_sk.metrics._reliability import noise_ceiling
from rofl_sk.metrics._similarity import linear_cka, procrustes_distance
from rofl_sk.readouts import LaggedReadOut, lagged_ridge

__all__ = [
    "BrainAlignmentResult",
    "BrainAlignmentScorer",
    "DCIResult",
    "DCIScorer",
    "LaggedReadOut",
    "compare_models",
    "exact_importances",
    "lagged_ridge",
    "linear_cka",
    "mutual_information",
    "mutual_information_gap",
    "noise_ceiling",
    "procrustes_distance",
    "score_fixations",
]
