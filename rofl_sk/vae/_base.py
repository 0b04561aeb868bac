"""What the five autoencoders have in common as scikit-learn estimators."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from rofl_sk._storage import PathLike, load_model, save_model
from rofl_sk._validation import check_number
from rofl_sk.vae._runner import Runner
from rofl_sk.vae.networks import Architecture, read_blueprint
from rofl_sk.vae.training._checkpoint import FORMAT_VERSION, export_net, import_net
from rofl_sk.vae.training._data import Fields, as_array, check_values
from rofl_sk.vae.training._hardware import find_device
from rofl_sk.vae.training._net import VAENet
from rofl_sk.vae.training._train import private_random_state, train

RandomState = int | np.random.RandomState | None


def _is_portable(name: str, value: Any) -> bool:
    """Whether a setting suits any machine, and so goes into a saved file."""
    if name == "architecture":
        return isinstance(value, str)
    if name in ("device", "precision", "compile"):
        return value in ("auto", "cpu", "float32", False)
    return name not in ("callbacks", "checkpoint_dir", "distributed")


class BaseAutoencoder(TransformerMixin, BaseEstimator):
    """An encoder and a decoder of flow. `CNVAETransformer` explains the settings."""

    _latents: ClassVar[str]

    net_: VAENet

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

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Train a new model on flow.

        Parameters
        ----------
        X : array-like of shape (n, 2 * size * size) or (n, 2, size, size)
            Flow fields. A memory-mapped array is read a batch at a time.
        y : ignored
            The model never sees the factors.
        """
        self._adopt(self._train(X), X)
        return self

    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Train for one pass over `X`, going on from the present model.

        The schedule has no end: β is annealed as in a default `fit`, and the
        learning rate falls as an inverse square root. After `fit` or `load` it warms
        up again, to a fifth of `lr`. `max_epochs`, `max_time` and `checkpoint_dir`
        play no part. On a new model, the first call sets the fast network's front
        end for good, so give it 2,000 fields or more.
        """
        if hasattr(self, "net_"):
            self._check_names(X)
            self._adopt(self._train(X, endless=True, previous=self.net_))
        else:
            self._adopt(self._train(X, endless=True), X)
        return self

    def _train(self, X: ArrayLike, **options: Any) -> VAENet:
        if isinstance(X, pd.DataFrame):  # refuse mixed column names before training
            validate_data(BaseEstimator(), X, skip_check_array=True)
        return train(self.get_params(deep=False), self._latents, X, **options)

    def _adopt(self, net: VAENet, X: ArrayLike | None = None) -> None:
        """Set the fitted attributes, all at once, so that a failed fit leaves none."""
        if X is not None:
            validate_data(self, X, skip_check_array=True)
        sizes = net.module_.group_sizes
        self.net_ = net
        self.n_features_in_ = 2 * net.blueprint_.size**2
        self.latent_groups_ = np.repeat(np.arange(len(sizes)), sizes)
        self.history_ = pd.DataFrame(net.history.to_list()).drop(
            columns="batches", errors="ignore"
        )

    def _check_names(self, X: ArrayLike) -> None:
        """Check the shape first, for its clearer message, then the column names."""
        shape = np.shape(X) if hasattr(X, "shape") else ()
        if shape[1:] == (self.n_features_in_,):
            validate_data(self, X, reset=False, skip_check_array=True)

    def _runner(self) -> Runner:
        check_is_fitted(self)
        device = find_device(self.device, fall_back=True)
        return Runner(self.net_.module_, self.net_.blueprint_, device)

    def _fields(self, X: ArrayLike) -> Fields:
        self._check_names(X)
        return Fields(X, self.net_.blueprint_.size)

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
        runner, latents = self._runner(), as_array(X)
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
        check_number(latent, "latent", 0, len(names) - 1, integer=True)
        steps = np.asarray(values, dtype=float)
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
            model._adopt(import_net(blueprint, state, arrays))
            if state["feature_names"] is not None:
                model.feature_names_in_ = np.array(state["feature_names"], dtype=object)
        except (KeyError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"{path} is damaged: its settings and weights do not make a "
                f"{cls._kind()}."
            ) from error
        except LookupError as error:
            raise ValueError(f"{path} {error}") from None
        return model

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
        check_number(n_samples, "n_samples", 1, integer=True)
        check_number(temperature, "temperature", 0)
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
