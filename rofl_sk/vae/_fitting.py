"""`fit`, `partial_fit` and `fine_tune`, and the fitted attributes that they set."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from rofl_sk._fields.names import in_pixel_order
from rofl_sk._fitting import atomic_fit
from rofl_sk._pretrained import PretrainedMixin
from rofl_sk._storage import labels_from_json
from rofl_sk._tables import check_columns, column_labels
from rofl_sk.vae._columns import in_fitted_order
from rofl_sk.vae._settings import AutoencoderSettings
from rofl_sk.vae.networks import find_family
from rofl_sk.vae.training._net import VAENet
from rofl_sk.vae.training._train import train


class TrainableAutoencoder(PretrainedMixin, AutoencoderSettings):
    """An estimator that turns its settings and data into a fitted `net_`."""

    _latents: ClassVar[str]

    net_: VAENet
    _column_labels: pd.Index | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        added = {"architecture_params": None, "validation_fraction": None}
        super().__setstate__(added | state)
        if "architecture_params" not in state and "net_" in state:  # of format 1's time
            self._adopt(self.net_)
            self._column_labels = labels_from_json(
                [*state.get("feature_names_in_", [])]
            )

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Train a new model on flow.

        Parameters
        ----------
        X : array-like of shape (n, 2 * size * size) or (n, 2, size, size)
            Flow fields, or samples of any shape for a network of your own that takes
            them. A memory-mapped array is read a batch at a time.
        y : ignored
            The model never sees the factors.
        """
        return self._fit_anew(X)

    @atomic_fit
    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Train for one pass over `X`, going on from the present model.

        The schedule is open-ended: β is annealed as in a default `fit`, and the
        learning rate falls as an inverse square root. After `fit` or `load` it warms
        up again, to a fifth of `lr`. `max_epochs`, `max_time`, `checkpoint_dir` and
        `validation_fraction` play no part. On a new model, the first call sets the
        fast network's front end for good, so give it 2,000 fields or more.
        """
        if not hasattr(self, "net_"):
            return self._fit_anew(X, endless=True)
        self._adopt(self._train(X, endless=True, previous=self.net_))
        return self

    @atomic_fit
    def fine_tune(
        self,
        X: ArrayLike,
        *,
        max_time: float | None = 60.0,
        max_epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
    ) -> Self:
        """Adapt a fitted or shipped model to your own flow, in about a minute.

        It runs a whole, short schedule from the present weights, by the `tuning`
        recipe of the network's :class:`Family`. The four keywords stand in for the
        settings of the same names, which are those of `fit`. If it fails or is
        interrupted, the model stays as it was. `history_` describes this run alone.

        The fast network's front end stays as it is, so that network does not adapt
        to another kind of flow. Start from the "natural" model for that.

        Parameters
        ----------
        X : array-like of shape (n, 2 * size * size) or (n, 2, size, size)
            Flow fields of the model's size.
        max_time : float or None, default=60.0
            Seconds into which the schedule is fitted. None gives a repeatable result,
            from `max_epochs` or else the recipe's number of steps.
        max_epochs : int, default=None
            Passes over `X`. The schedule follows whichever limit comes sooner.
        batch_size : int, default=None
            Fields in a step. None takes the recipe's.
        lr : float, default=None
            The peak learning rate. None takes the recipe's.

        Examples
        --------
        >>> from rofl_sk import CNVAETransformer, ROFLGenerator
        >>> X, _ = ROFLGenerator(random_state=0).sample(200)
        >>> model = CNVAETransformer.from_pretrained("fixate-1")
        >>> model.fine_tune(X, max_epochs=2).history_["epoch"].tolist()
        [1, 2]
        """
        check_is_fitted(self)
        schedule = {
            "max_time": max_time,
            "max_epochs": max_epochs,
            "batch_size": batch_size,
            "lr": lr,
        }
        self._adopt(self._train(X, schedule, previous=self.net_))
        return self

    def _fit_anew(self, X: ArrayLike, **options: Any) -> Self:
        self._leave_pretrained()
        if find_family(self.architecture, self._latents)._takes_flow(self._latents):
            X = in_pixel_order(X)
        if column_labels(X) is not None:  # refuse mixed column names before training
            check_columns(BaseEstimator(), X, reset=True)
        self._adopt(self._train(X, **options), X)
        return self

    def _train(
        self, X: ArrayLike, changes: dict[str, Any] | None = None, **options: Any
    ) -> VAENet:
        if options.get("previous"):
            X = in_fitted_order(self, X)
        settings = self.get_params(deep=False) | (changes or {})
        return train(settings, self._latents, X, **options)

    def _adopt(self, net: VAENet, X: ArrayLike | None = None) -> None:
        """Set the fitted attributes, with the columns of `X` if it is given."""
        if X is not None:
            check_columns(self, X, reset=True)
        quiet = {"callbacks": None, "checkpoint_dir": None}
        net.trainer_ = partial(
            train, self.get_params(deep=False) | quiet, self._latents
        )
        sizes = net.module_.group_sizes
        self.net_ = net
        self.n_features_in_ = net.blueprint_.n_features
        self.latent_groups_ = np.repeat(np.arange(len(sizes)), sizes)
        self.history_ = pd.DataFrame(net.history.to_list()).drop(
            columns="batches", errors="ignore"
        )
