"""TensorBoard in a search, which copies an estimator and may send it to a process.

A ``SummaryWriter`` holds a thread and an open file, so it can do neither. A copy holds
the writer's folder instead, and each of its fits is a run in a new subfolder.
"""

import os
import sys
import tempfile
from copy import copy
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone
from skorch.callbacks import Callback, TensorBoard

from rofl_sk.vae.training._plan import Plan, Settings


@dataclass(frozen=True)
class LogFolder:
    """Stands for a writer until a fit begins."""

    path: str


def without_writers(callbacks: Any, *, cloned: bool = False) -> Any:
    """Return `callbacks` with a folder for each of torch's writers, and others shared.

    The other callbacks are `cloned`, or left as they are.
    """
    if type(callbacks) in (list, tuple):
        return type(callbacks)(without_writers(c, cloned=cloned) for c in callbacks)
    if not isinstance(callbacks, TensorBoard):
        return clone(callbacks, safe=False) if cloned else callbacks
    callback, module = copy(callbacks), sys.modules.get("torch.utils.tensorboard")
    if module and isinstance(callback.writer, module.SummaryWriter):
        callback.writer = LogFolder(os.path.abspath(callback.writer.get_logdir()))
    return callback


def with_writer(callback: Callback, settings: Settings, plan: Plan) -> Callback:
    """Return `callback`, or a copy that logs a new run if it holds a folder."""
    folder = getattr(callback, "writer", None)
    if not isinstance(folder, LogFolder):
        return callback
    from torch.utils.tensorboard import SummaryWriter

    os.makedirs(folder.path, exist_ok=True)
    name = ("" if plan.beta is None else f"beta={plan.beta:g},") + f"lr={plan.lr:g},"
    callback = copy(callback)
    callback.writer = SummaryWriter(tempfile.mkdtemp(prefix=name, dir=folder.path))
    callback.writer.add_text("settings", repr(settings | {"callbacks": ...}))
    callback.close_after_train = True
    return callback
