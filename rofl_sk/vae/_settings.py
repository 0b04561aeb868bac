"""The estimators' constructors. `CNVAETransformer` explains the settings."""

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from rofl_sk._paths import PathLike
from rofl_sk._validation import PlainParamsMixin
from rofl_sk.vae.networks import Architecture
from rofl_sk.vae.training._tensorboard import without_writers

RandomState = int | np.random.RandomState | None


class AutoencoderSettings(PlainParamsMixin, BaseEstimator):
    """The settings that all five estimators have."""

    def __init__(
        self,
        *,
        architecture: Architecture = "fast",
        max_epochs: int | None = None,
        max_time: float | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        device: str = "auto",
        precision: str = "auto",
        compile: bool | str = "auto",
        distributed: bool = False,
        checkpoint_dir: PathLike | None = None,
        callbacks: list[Any] | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        architecture_params: dict[str, Any] | None = None,
        validation_fraction: float | None = None,
    ) -> None:
        self.architecture = architecture
        self.max_epochs = max_epochs
        self.max_time = max_time
        self.batch_size = batch_size
        self.lr = lr
        self.device = device
        self.precision = precision
        self.compile = compile
        self.distributed = distributed
        self.checkpoint_dir = checkpoint_dir
        self.callbacks = callbacks
        self.random_state = random_state
        self.verbose = verbose
        self.architecture_params = architecture_params
        self.validation_fraction = validation_fraction

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"callbacks": without_writers(self.callbacks)}

    def __sklearn_clone__(self) -> Self:
        bare = copy(self)
        bare.callbacks = None
        twin = BaseEstimator.__sklearn_clone__(bare)
        twin.callbacks = without_writers(self.callbacks, cloned=True)
        return twin


class VAESettings(AutoencoderSettings):
    """The settings of an autoencoder, and β, the weight of the KL."""

    def __init__(
        self,
        beta: float | None = None,
        *,
        architecture: Architecture = "fast",
        max_epochs: int | None = None,
        max_time: float | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        device: str = "auto",
        precision: str = "auto",
        compile: bool | str = "auto",
        distributed: bool = False,
        checkpoint_dir: PathLike | None = None,
        callbacks: list[Any] | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        architecture_params: dict[str, Any] | None = None,
        validation_fraction: float | None = None,
    ) -> None:
        self.beta = beta
        super().__init__(
            architecture=architecture,
            max_epochs=max_epochs,
            max_time=max_time,
            batch_size=batch_size,
            lr=lr,
            device=device,
            precision=precision,
            compile=compile,
            distributed=distributed,
            checkpoint_dir=checkpoint_dir,
            callbacks=callbacks,
            random_state=random_state,
            verbose=verbose,
            architecture_params=architecture_params,
            validation_fraction=validation_fraction,
        )
