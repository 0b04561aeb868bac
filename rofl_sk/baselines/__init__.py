"""The classical models of motion processing that a learned model has to beat."""

from rofl_sk.baselines._energy import MotionEnergy
from rofl_sk.baselines._mt import MSTdNMF, MTPopulation
from rofl_sk.baselines._random import RandomFeatures

__all__ = ["MSTdNMF", "MTPopulation", "MotionEnergy", "RandomFeatures"]
