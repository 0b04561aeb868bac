"""What the five autoencoders have in common as scikit-learn estimators."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rofl_sk._arrays import (
    as_array,
    check_columns,
    column_labels,
    in_pixel_order,
    match_columns,
    pixel_names,
)
from rofl_sk._fitting import atomic_fit
from rofl_sk._paths import PathLike
from rofl_sk._pretrained import PretrainedMixin
from rofl_sk._storage import as_json, labels_from_json, load_model, save_model
from rofl_sk._validation import PlainParamsMixin, check_number
from rofl_sk.vae._saving import restore_net
from rofl_sk.vae.networks import Architecture, UnknownNetworkError, read_blueprint
from rofl_sk.vae.training._checkpoint import FORMAT_VERSION, export_net
from rofl_sk.vae.training._data import Fields, as_rows, check_values
from rofl_sk.vae.training._hardware import find_device
from rofl_sk.vae.training._net import VAENet
from rofl_sk.vae.training._runner import Runner
from rofl_sk.vae.training._speeds import check_speed
from rofl_sk.vae.training._train import private_random_state, train

RandomState = int | np.random.RandomState | None


def _same_labels(a: Any, b: Any) -> bool:
    """Compare two lists of column labels, either of which may be None."""
    return np.array_equal(a, b)


def _is_portable(name: str, value: Any) -> bool:
    """Whether a setting suits any machine, and so goes into a saved file."""
    if name == "architecture":
        return isinstance(value, str)
    if name in ("device", "precision", "compile"):
        return value in ("auto", "cpu", "float32", False)
    return name not in ("callbacks", "checkpoint_dir", "distributed")


class BaseAutoencoder(
    PretrainedMixin, PlainParamsMixin, TransformerMixin, BaseEstimator
):
    """An encoder and a decoder of flow. `CNVAETransformer` explains the settings."""

    _latents: ClassVar[str]

    net_: VAENet
    _column_labels: pd.Index | None = None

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"architecture_params": None} | state)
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
            Flow fields. A memory-mapped array is read a batch at a time.
        y : ignored
            The model never sees the factors.
        """
        return self._fit_anew(X)

    @atomic_fit
    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Train for one pass over `X`, going on from the present model.

        The schedule has no end: β is annealed as in a default `fit`, and the
        learning rate falls as an inverse square root. After `fit` or `load` it warms
        up again, to a fifth of `lr`. `max_epochs`, `max_time` and `checkpoint_dir`
        play no part. On a new model, the first call sets the fast network's front
        end for good, so give it 2,000 fields or more.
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
        X = in_pixel_order(X)
        if column_labels(X) is not None:  # refuse mixed column names before training
            check_columns(BaseEstimator(), X, reset=True)
        self._adopt(self._train(X, **options), X)
        return self

    def _train(
        self, X: ArrayLike, changes: dict[str, Any] | None = None, **options: Any
    ) -> VAENet:
        if options.get("previous"):
            X = self._in_fitted_order(X)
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
        self.n_features_in_ = 2 * net.blueprint_.size**2
        self.latent_groups_ = np.repeat(np.arange(len(sizes)), sizes)
        self.history_ = pd.DataFrame(net.history.to_list()).drop(
            columns="batches", errors="ignore"
        )

    def _in_fitted_order(self, X: Any) -> Any:
        """Check the columns of `X` against those of `fit`, and put them in order."""
        labels, names = column_labels(X), getattr(self, "feature_names_in_", None)
        if getattr(X, "shape", ())[1:] != (self.n_features_in_,):
            return X  # `Fields` has the clearer message for a wrong shape
        if not _same_labels(labels, names):  # format 1 may hold another order
            X = in_pixel_order(X)
        ours = _same_labels(column_labels(X), pixel_names(self.net_.blueprint_.size))
        if names is not None or not ours:
            X = check_columns(self, X, reset=False)
        return as_rows(X)

    def _runner(self) -> Runner:
        check_is_fitted(self)
        device = find_device(self.device, fall_back=True)
        return Runner(self.net_.module_, self.net_.blueprint_, device)

    def _fields(self, X: ArrayLike) -> Fields:
        blueprint = self.net_.blueprint_
        fields = Fields(self._in_fitted_order(X), blueprint.size)
        check_speed(fields, self.net_.speeds, blueprint.family.speed_range)
        return fields

    def transform(self, X: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        """Return the latents: the posterior's means, passed down every level.

        Parameters
        ----------
        X : array-like of shape (n, 2 * size * size) or (n, 2, size, size)
            Flow fields.
        out : float32 ndarray of shape (n, n_latents), default=None
            An array to fill, such as a memory-mapped one.

        Returns
        -------
        Z : float32 ndarray of shape (n, n_latents)
            The top group comes first.
        """
        return self._runner().encode(self._fields(X), out)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Decode latents (n, n_latents) into flow (n, 2 * size * size)."""
        runner, names = self._runner(), self.get_feature_names_out()
        labels = column_labels(X)
        if labels is not None and labels.isin(names).any():
            X = match_columns(X, names, "X")
        latents = as_rows(X)
        if latents.shape[1:] != self.latent_groups_.shape:
            raise ValueError(
                f"Latents must have shape (n, {len(self.latent_groups_)}); "
                f"got {latents.shape}."
            )
        check_values(latents)
        return runner.decode(latents)

    def traverse(
        self, X: ArrayLike, latent: int | str, values: ArrayLike
    ) -> np.ndarray:
        """Set one latent to each of `values`, and decode.

        The groups below follow it, by keeping their deviations from their priors.

        Parameters
        ----------
        X : array-like of shape (n, 2 * size * size) or (n, 2, size, size)
            The fields to start from.
        latent : int or str
            The latent's column, or its name.
        values : array-like of shape (n_values,)
            The values that it takes.

        Returns
        -------
        flow : float32 ndarray of shape (n, n_values, 2 * size * size)
        """
        runner, names = self._runner(), list(self.get_feature_names_out())
        if isinstance(latent, str):
            if latent not in names:
                raise ValueError(
                    f"No latent is named {latent!r}: the names run from "
                    f"{names[0]!r} to {names[-1]!r}."
                )
            latent = names.index(latent)
        latent = check_number(latent, "latent", 0, len(names) - 1, integer=True)
        steps = as_array(values, "values", float)
        if steps.ndim != 1 or not steps.size:
            raise ValueError(f"values must have shape (n_values,); got {steps.shape}.")
        check_values(steps[:, None], "values")
        return runner.traverse(self._fields(X), latent, steps)

    def endpoint_error(self, X: ArrayLike) -> float:
        """Return the endpoint error per dimension of the reconstructions of `X`.

        This is the mean length of the error vector over fields and pixels, in the
        units of `X`.
        """
        return self._runner().endpoint_error(self._fields(X))

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return minus the endpoint error of a field, summed over its pixels."""
        return -self.endpoint_error(X) * self.n_features_in_ / 2

    def get_feature_names_out(
        self, input_features: ArrayLike | None = None
    ) -> np.ndarray:
        """Name each latent by its group and its place there, as ``group0_z3``."""
        check_is_fitted(self)
        names_in = getattr(self, "feature_names_in_", None)
        if input_features is not None and not _same_labels(input_features, names_in):
            input_features = in_pixel_order(
                pd.DataFrame(columns=input_features)
            ).columns
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks them
        sizes = np.bincount(self.latent_groups_)
        names = [f"group{g}_z{i}" for g, n in enumerate(sizes) for i in range(n)]
        return np.asarray(names, dtype=object)

    def save(self, path: PathLike) -> None:
        """Write the settings, the weights and the history to one safetensors file.

        The file is replaced whole or not at all. Settings tied to one machine are left
        out: `callbacks`, `checkpoint_dir`, `distributed`, and a forced GPU, bfloat16
        or compilation. Of a network of your own, it holds the name and no code.
        """
        check_is_fitted(self)
        state, arrays = export_net(self.net_)
        params = self.get_params(deep=False)
        state["params"] = {k: v for k, v in params.items() if _is_portable(k, v)}
        state["feature_names"] = getattr(self, "feature_names_in_", None)
        if self._column_labels is not None and state["feature_names"] is None:
            state["columns"] = as_json(self._column_labels.tolist(), str)
        save_model(path, self._kind(), FORMAT_VERSION, state, arrays)

    @classmethod
    def _kind(cls) -> str:
        """The name of the library's own class, also for a user's subclass of it."""
        return next(c.__name__ for c in cls.__mro__ if "_latents" in vars(c))

    @classmethod
    def load(cls, path: PathLike, architecture: Architecture | None = None) -> Self:
        """Open a file that `save` wrote. No code in the file is run.

        Parameters
        ----------
        path : path
            The file.
        architecture : subclass of Network or Family, default=None
            Your own network, if the model was trained with one.
        """
        state, arrays = load_model(path, cls._kind(), FORMAT_VERSION)
        try:
            blueprint = read_blueprint(state["blueprint"], architecture)
            chosen = {"architecture": architecture or blueprint.family.name}
            model = cls(**chosen | state["params"])
            model._adopt(restore_net(path, blueprint, state, arrays))
            model._name_columns(state["feature_names"], state.get("columns"))
        except UnknownNetworkError as error:
            raise ValueError(f"{path} {error}") from None
        except (
            LookupError,
            TypeError,
            AttributeError,
            ValueError,
            RuntimeError,
        ) as error:
            raise ValueError(
                f"{path} is damaged: its settings and weights do not make a "
                f"{cls._kind()} ({str(error)[:200]})."
            ) from error
        model._is_pretrained = True
        return model

    def _name_columns(self, names: list[str] | None, labels: list[Any] | None) -> None:
        """Restore the columns of `fit`: `names` are strings, and `labels` are not."""
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        self._column_labels = labels_from_json(names or labels)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class BaseVAE(BaseAutoencoder):
    """An autoencoder with a prior, which makes it a generative model."""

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
        )

    def _adopt(self, net: VAENet, X: ArrayLike | None = None) -> None:
        super()._adopt(net, X)
        untrained = torch.full(self.latent_groups_.shape, torch.nan)
        self.latent_kl_ = net.running_.get("latent_kl", untrained).numpy().copy()

    def sample(
        self,
        n_samples: int = 1,
        temperature: float = 1.0,
        random_state: RandomState = None,
    ) -> np.ndarray:
        """Draw flow from the prior.

        Parameters
        ----------
        n_samples : int, default=1
            Number of fields.
        temperature : float, default=1.0
            The factor on every prior's σ.
        random_state : int, RandomState instance or None, default=None
            None uses the estimator's own `random_state`.

        Returns
        -------
        X : float32 ndarray of shape (n_samples, 2 * size * size)
        """
        runner = self._runner()
        n_samples = check_number(n_samples, "n_samples", 1, integer=True)
        temperature = check_number(temperature, "temperature", 0)
        seed = self.random_state if random_state is None else random_state
        return runner.sample(n_samples, temperature, private_random_state(seed))

    def nelbo(self, X: ArrayLike) -> float:
        """Return the mean negative evidence lower bound of a field (Eq. 4).

        This is the endpoint error summed over pixels, plus the KL in nats, with no
        β. It takes one draw of the posterior for each field, from a fixed seed.
        """
        return self._runner().nelbo(self._fields(X))

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return minus the `nelbo`, whose formula is the same for every β."""
        return -self.nelbo(X)
