"""Checks of the user's skorch callbacks, and a guard against their failure."""

from functools import partialmethod
from typing import Any

from skorch import callbacks as stock

from rofl_sk._reporting import warn
from rofl_sk.vae.training._plan import Plan, Settings
from rofl_sk.vae.training._tensorboard import with_writer

_BUILT_IN = "the schedule is built in. Use max_epochs, max_time, lr or verbose"
_NO_BATCHES = "the history has no rows for single batches. Use EpochScoring"
_REFUSED = {
    stock.EarlyStopping: _BUILT_IN,
    stock.LRScheduler: _BUILT_IN,
    stock.ProgressBar: _BUILT_IN,
    stock.BatchScoring: _NO_BATCHES,
    stock.PassthroughScoring: _NO_BATCHES,
    stock.LoadInitState: "it would not restore the schedule. Use checkpoint_dir",
    stock.InputShapeSetter: "the network takes its size from X. Leave it out",
}


def _objection(
    callback: stock.Callback, earlier: list[stock.Callback], validates: bool
) -> str | None:
    """Say why `callback` cannot work after the `earlier` ones, and what to do."""
    if isinstance(callback, stock.EpochScoring):
        home = getattr(callback.scoring, "__module__", None) or ""
        needs_y = not callable(callback.scoring) or home.startswith("sklearn.")
        if needs_y:
            return "training has no y. Give it a function of (net, X, y=None)"
        if not (callback.on_train or validates):
            return "nothing is held out. Set validation_fraction, or on_train=True"
    if isinstance(callback, stock.Checkpoint):
        if callback.load_best:
            return "load_best would end on a model whose β had not risen. Turn it off"
        scores = [c for c in earlier if isinstance(c, stock.EpochScoring)]
        recorded = [f"{score.initialize().name_}_best" for score in scores]
        if isinstance(callback.monitor, str) and callback.monitor not in recorded:
            return (
                f"nothing records {callback.monitor!r}. Set monitor to None, to a "
                "function of the net, or to '<name>_best' of an earlier EpochScoring"
            )
    return next((why for c, why in _REFUSED.items() if isinstance(callback, c)), None)


class Guarded(stock.Callback):
    """Run a user's callback. If it fails once training is under way, go on without."""

    def __init__(self, callback: stock.Callback) -> None:
        self.callback = callback

    def initialize(self) -> "Guarded":
        self.callback.initialize()
        self.failed_ = False
        return self

    def _call(self, event: str, *args: Any, **kwargs: Any) -> None:
        if self.failed_:
            return
        try:
            getattr(self.callback, event)(*args, **kwargs)
        except Exception as error:
            self.failed_ = True
            if event == "on_train_begin":  # there is nothing to lose yet
                raise
            warn(
                f"The callback {type(self.callback).__name__} failed in {event} with "
                f"{error!r}, and is not called again. The model is kept."
            )

    on_train_begin = partialmethod(_call, "on_train_begin")
    on_epoch_begin = partialmethod(_call, "on_epoch_begin")
    on_batch_begin = partialmethod(_call, "on_batch_begin")
    on_grad_computed = partialmethod(_call, "on_grad_computed")
    on_batch_end = partialmethod(_call, "on_batch_end")
    on_epoch_end = partialmethod(_call, "on_epoch_end")
    on_train_end = partialmethod(_call, "on_train_end")


def guard_callbacks(settings: Settings, plan: Plan) -> list[Guarded]:
    """Check callbacks in any of skorch's forms: instances, classes or named pairs."""
    items, validates = settings["callbacks"] or [], settings.get("validation_fraction")
    if not isinstance(items, list | tuple):
        raise ValueError(f"callbacks must be a list; got {items!r}.")
    accepted: list[stock.Callback] = []
    for item in items:
        callback = (
            item[1] if isinstance(item, list | tuple) and len(item) == 2 else item
        )
        if callback is None:  # skorch's way to switch one off
            continue
        if isinstance(callback, type):
            callback = callback()
        if not hasattr(callback, "initialize"):
            raise ValueError(f"callbacks must hold skorch callbacks; got {item!r}.")
        if objection := _objection(callback, accepted, bool(validates)):
            raise ValueError(
                f"callbacks cannot hold this {type(callback).__name__}: {objection}."
            )
        accepted.append(callback)
    accepted.sort(key=lambda c: isinstance(c, stock.PrintLog))  # last, as in skorch
    return [Guarded(with_writer(callback, settings, plan)) for callback in accepted]
