"""The module path of `LaggedReadOut` in older pickles. The class is in `readouts`."""

from rofl_sk.readouts import LaggedReadOut

__all__ = ["LaggedReadOut"]
