"""Optic flow: simulated scenes, laboratory stimuli and patches of real flow."""

from rofl_sk.flow._dense import DenseFlowTransformer
from rofl_sk.flow._dots import write_dot_movie
from rofl_sk.flow._generator import ROFLGenerator
from rofl_sk.flow._natural import NaturalFlowGenerator
from rofl_sk.flow._probing import MotionTuning, motion_tuning, receptive_fields
from rofl_sk.flow._stimuli import HeadingFlow, Hyperflow, UniformMotion
from rofl_sk.flow._synthesis import distinguishing_flow, preferred_flow
from rofl_sk.flow._video import VideoFlow
from rofl_sk.flow._window import DenseFlowWindow

__all__ = [
    "DenseFlowTransformer",
    "DenseFlowWindow",
    "HeadingFlow",
    "Hyperflow",
    "MotionTuning",
    "NaturalFlowGenerator",
    "ROFLGenerator",
    "UniformMotion",
    "VideoFlow",
    "distinguishing_flow",
    "motion_tuning",
    "preferred_flow",
    "receptive_fields",
    "write_dot_movie",
]
