"""Saving an estimator to a file, and checking the file when it is loaded."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from rofl_sk._paths import PathLike
from rofl_sk._reporting import warn
from rofl_sk._storage import as_json, labels_from_json, load_model, save_model
from rofl_sk.vae._fitting import TrainableAutoencoder
from rofl_sk.vae.networks import Architecture, UnknownNetworkError, read_blueprint
from rofl_sk.vae.networks._family import Blueprint
from rofl_sk.vae.training._hardware import CPU, own_modes
from rofl_sk.vae.training._net import VAENet
from rofl_sk.vae.training._state import FORMAT_VERSION, Arrays, export_net, import_net

_ZERO_RUN = 16  # weights in a row; training leaves none at exactly zero


def _check_format_1(path: PathLike, blueprint: Blueprint, arrays: Arrays) -> None:
    """Look for signs of damage in the weights, since format 1 has no checksum."""
    if blueprint.size**2 > 4 * sum(array.size for array in arrays.values()):
        raise ValueError(f"there are too few weights for size {blueprint.size}")
    weights = {n: a for n, a in arrays.items() if n.startswith("weights/")}
    for name, array in weights.items():
        if array.dtype != np.float32 or not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite float32")
    for name, array in weights.items():
        learned = np.flatnonzero(np.r_[True, array.ravel() != 0, True])
        if name.endswith(".weight") and np.diff(learned).max() > _ZERO_RUN:
            warn(
                f"{path} seems damaged: {name} holds a block of zeros. Files of format "
                "1 have no checksum, so compare it with a copy."
            )
            return


def _restore_net(
    path: PathLike, blueprint: Blueprint, state: dict[str, Any], arrays: Arrays
) -> VAENet:
    """Return the net in a saved model, ready to train on with a new optimiser."""
    if state["format_version"] == 1:
        _check_format_1(path, blueprint, arrays)
    with own_modes(CPU, training=False):
        net = import_net(blueprint, state, arrays)
    net.clock_.streamed = 0
    kl = net.running_.get("latent_kl")
    if kl is not None and kl.shape != torch.Size([sum(net.module_.group_sizes)]):
        raise ValueError("the KL does not have one value for each latent")
    return net


def _is_portable(name: str, value: Any) -> bool:
    """Whether a setting suits any machine, and so goes into a saved file."""
    if name == "architecture":
        return isinstance(value, str)
    if name in ("device", "precision", "compile"):
        return value in ("auto", "cpu", "float32", False)
    return name not in ("callbacks", "checkpoint_dir", "distributed")


class SavableAutoencoder(TrainableAutoencoder):
    """An estimator that is written to one file, and read from it."""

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
            model._adopt(_restore_net(path, blueprint, state, arrays))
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
        """Restore the columns seen in `fit`: string `names`, or other `labels`."""
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        self._column_labels = labels_from_json(names or labels)
