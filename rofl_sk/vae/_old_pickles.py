"""Open pickles from the time of format 1, which name modules that are gone.

Stand-ins for their classes hold the weights until the net is rebuilt, as it would be
from a saved file.
"""

import sys
from types import ModuleType
from typing import Any, NamedTuple

from skorch import NeuralNet
from torch import nn

from rofl_sk.vae.networks import read_blueprint
from rofl_sk.vae.training._net import Clock
from rofl_sk.vae.training._state import export_net, import_net


class _Part(nn.Module):
    """Stands in for a layer, to keep its weights, or for an object that is dropped."""

    def __new__(cls, *fields: Any) -> "_Part":  # of a named tuple
        return super().__new__(cls)


class _Blueprint(NamedTuple):
    latents: str
    architecture: str
    size: int

    def describe(self) -> dict[str, Any]:
        return self._asdict()

    def build(self) -> None:
        """Do nothing. Old pickles refer to this method, so it has to exist."""


class _Net(NeuralNet):
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        saved, arrays = export_net(self)
        net = import_net(read_blueprint(saved["blueprint"], None), saved, arrays)
        net.clock_.streamed = 0  # the optimiser starts anew
        self.__dict__ = net.__dict__
        self.__class__ = type(net)


def _parts(names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), _Part)


_MODULES: dict[str, dict[str, type]] = {
    "_cells": _parts("Cell Expand Halve NormalizedConv SqueezeExcite"),
    "_fast": _parts(
        "Encoder FlatLayeredNetwork GatedBlock LayeredNetwork LayerShape NarrowGroup "
        "Products WideGroup"
    ),
    "_net": _parts("Plan") | {"Clock": Clock, "VAENet": _Net},
    "_objective": _parts("Objective"),
    "_paper": _parts("ConvNetwork Group Layout"),
    "_recipes": {"Blueprint": _Blueprint},
    "_segmentation": _parts("Segmentation"),
    "_soap": _parts("SOAP"),
}


def register_old_modules() -> None:
    """Put the stand-ins where pickle will look for them."""
    for name, classes in _MODULES.items():
        module = ModuleType(f"{__package__}.{name}")
        vars(module).update(classes)
        sys.modules[module.__name__] = module
