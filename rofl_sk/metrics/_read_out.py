"""Where the pickles of fitted scorers may look for their read-out's class."""

from rofl_sk.readouts import LaggedReadOut

__all__ = ["LaggedReadOut"]
