"""The skorch net: the training loop, and the clock that drives its schedule."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from skorch import NeuralNet
from torch import Tensor

from rofl_sk._reporting import warn
from rofl_sk.vae.networks._family import Blueprint, Recipe, seeded
from rofl_sk.vae.training._data import Fields
from rofl_sk.vae.training._feed import Feed, step_seed
from rofl_sk.vae.training._hardware import CPU, fits_on_gpu
from rofl_sk.vae.training._objective import Objective
from rofl_sk.vae.training._plan import Plan
from rofl_sk.vae.training._runner import Runner
from rofl_sk.vae.training._soap import SOAP
from rofl_sk.vae.training._step import Step


@dataclass
class Clock:
    """The progress of training. With the seed, it fixes every later random draw."""

    seed: int
    step: int = 0
    batch: int = 0  # steps taken in an unfinished epoch
    streamed: int = 0  # steps taken by partial_fit
    seconds: float = 0.0
    setup_seconds: float = 0.0  # up to the end of the first step
    progress: float = 0.0  # of the schedule, from 0 to 1


class VAENet(NeuralNet):
    """A skorch net that slices whole batches and never waits for a step's loss.

    Between calls of `train` it holds no callbacks, and lives on the CPU.
    """

    blueprint_: Blueprint
    clock_: Clock
    running_: dict[str, Tensor]  # what the callbacks carry from step to step
    trainer_: Callable[..., "VAENet"]  # `train`, with an estimator's settings

    # skorch pickles the module separately, which fails for a class from a notebook.
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"callbacks": [], "callbacks_": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def initialize_criterion(self) -> Self:
        self.criterion_ = Objective(self.module_.group_sizes).float()
        return self

    def initialize_optimizer(self, triggered_directly: Any = None) -> Self:
        if self.optimizer is None:
            self.optimizer_ = SOAP(self.module_.parameters(), self.lr, 0.01)
        else:
            self.optimizer_ = self.optimizer(self.module_, self.lr)
        return self

    def get_default_callbacks(self) -> list[Any]:
        return []

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        super().on_epoch_begin(net, **kwargs)
        self.history.new_batch()  # skorch's Checkpoint looks for one

    def on_batch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        """Keep no record of each batch."""

    def forward_iter(
        self, X: Any, training: bool = False, device: Any = "cpu"
    ) -> Iterator[Tensor]:
        """Yield the reconstructions, for ``forward`` and ``predict``."""
        if training:
            raise ValueError("For gradients, call the network itself: net.module_.")
        network = self.module_
        if network.training:  # a callback asks, and must not disturb the run
            network = deepcopy(network).eval()
            network.use_bfloat16(False)
        runner = Runner(network, self.blueprint_, next(network.parameters()).device)
        flow = runner.reconstruct(Fields(X, self.blueprint_.size))
        yield torch.from_numpy(flow).to(device)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train from nothing, with the estimator's settings."""
        self.__dict__.update(vars(self.trainer_(X)))
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Train for one pass, as the estimator's ``partial_fit`` does."""
        self.__dict__.update(vars(self.trainer_(X, endless=True, previous=self)))
        return self

    def train(
        self,
        fields: Fields,
        plan: Plan,
        callbacks: list[Any],
        held_out: Fields | None = None,
    ) -> None:
        """Run `plan`. Unlike skorch's ``partial_fit``, let Ctrl-C through."""
        self.plan_ = plan
        self._prepare(plan.device, plan.bfloat16, callbacks)
        self.module_.train()._noiseless = plan.beta is None
        try:
            self.notify("on_train_begin", X=fields, y=None)
            self.fit_loop(fields, held_out=held_out)
        finally:
            self.notify("on_train_end", X=fields, y=None)
        self._prepare(CPU, False, [])
        self.module_.eval()._noiseless = False

    def _prepare(
        self, device: torch.device, bfloat16: bool, callbacks: list[Any]
    ) -> None:
        self.module_.to(device).use_bfloat16(bfloat16)
        self.criterion_.to(device)
        self.optimizer_.zero_grad()
        # Loading moves the optimiser's state to where the weights are.
        self.optimizer_.load_state_dict(self.optimizer_.state_dict())
        self.running_ = {name: t.to(device) for name, t in self.running_.items()}
        self.callbacks = callbacks
        self.initialize_callbacks()

    @property
    def speeds(self) -> Tensor | None:
        """The lowest and the highest typical speed among its training sets."""
        return self.running_.get("speeds", self.module_._calibrated_speeds())

    def seeded_step(self) -> AbstractContextManager[None]:
        """Make the network's own draws, such as dropout's, follow from the clock."""
        if not self.blueprint_.family.draws_noise:
            return nullcontext()
        clock, plan = self.clock_, self.plan_
        return seeded(step_seed(clock.seed, clock.step, plan.rank, 2), plan.device)

    def train_step_single(self, batch: Tensor, **fit_params: Any) -> dict[str, Any]:
        with self.seeded_step():
            loss, terms = fit_params["compute"](batch, *fit_params["inputs"])
        return {"loss": loss, "terms": terms, "y_pred": None}

    @property
    def step_size(self) -> float:
        """The fraction of the schedule that one step takes, ignoring `max_time`."""
        nominal = self.plan_.recipe.steps
        return 1 / (nominal if self.plan_.endless else self.plan_.max_steps)

    def _tick(self, seconds: float) -> None:
        clock, plan = self.clock_, self.plan_
        clock.step += 1
        clock.batch += 1
        clock.seconds = seconds
        if plan.endless:
            clock.streamed += 1
            clock.progress += self.step_size
            return
        clock.progress = clock.step / plan.max_steps
        if plan.max_time < np.inf:
            clock.progress = max(clock.progress, self._share_of_time(seconds))

    def _share_of_time(self, seconds: float) -> float:
        """Return the elapsed fraction of `max_time`, not counting the first step."""
        clock, seconds = self.clock_, self.plan_.agree(seconds)
        if clock.step == 1:
            clock.setup_seconds = seconds
        available = self.plan_.max_time - clock.setup_seconds
        if available > 0:
            return (seconds - clock.setup_seconds) / available
        warn(
            f"Setting up took {seconds:.1f} s, which is all of max_time, so the model "
            "is untrained. Raise max_time.",
            ConvergenceWarning,
        )
        return 1.0

    def _finished(self) -> bool:
        return not self.plan_.endless and self.clock_.progress >= 1

    def fit_loop(
        self, X: Fields, *args: Any, held_out: Fields | None = None, **kwargs: Any
    ) -> Self:
        plan, clock = self.plan_, self.clock_
        start = time.perf_counter() - clock.seconds
        if fits_on_gpu(4 * X.array.size, plan.device):
            X.keep_on(plan.device)
        compute = Step(self.module_, self.criterion_, plan)
        feed = Feed(X, self.module_, plan, clock.seed)
        datasets = {
            "dataset_train": X.array,
            "dataset_valid": held_out and held_out.array,
        }
        while clock.batch or not self._finished():
            if not clock.batch:
                self.notify("on_epoch_begin", **datasets)
            batches = feed.epoch(len(self.history), clock.batch, clock.step)
            with closing(batches):
                for batch, *inputs in batches:
                    if self._finished():
                        break
                    self.notify("on_batch_begin", batch=batch, training=True)
                    setting_up = compute.will_set_up
                    step = self.train_step(batch, compute=compute, inputs=inputs)
                    if setting_up:  # compiling does not count against max_time
                        start = time.perf_counter() - clock.seconds
                    self._tick(time.perf_counter() - start)
                    self.notify("on_batch_end", batch=batch, training=True, **step)
            self.history.record("steps", clock.batch)
            clock.batch = 0
            self.notify("on_epoch_end", **datasets)
            if plan.endless:
                break
        return self


def make_net(blueprint: Blueprint, seed: int, recipe: Recipe | None = None) -> VAENet:
    """Return an untrained net."""
    recipe = recipe or blueprint.family.recipe
    net = VAENet(
        partial(blueprint.build, seed),
        Objective,
        optimizer=recipe.optimizer,
        lr=recipe.lr,
        train_split=None,
        predict_nonlinearity=None,
        use_caching=False,
        verbose=0,
    ).initialize()
    net.blueprint_, net.clock_, net.running_ = blueprint, Clock(seed), {}
    return net
