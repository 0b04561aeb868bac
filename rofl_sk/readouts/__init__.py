"""Encoding models from features: lagged ridge, low-rank STRFs and the Poisson GLM."""

from rofl_sk.readouts._lagged_ridge import lagged_ridge
from rofl_sk.readouts._read_out import LaggedReadOut

__all__ = ["LaggedReadOut", "lagged_ridge"]
