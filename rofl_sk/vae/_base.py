"""What a fitted autoencoder or VAE computes."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rofl_sk._arrays import as_array
from rofl_sk._validation import check_number
from rofl_sk.vae._columns import (
    check_input_features,
    check_latents,
    find_latent,
    in_fitted_order,
    latent_names,
)
from rofl_sk.vae._saving import SavableAutoencoder
from rofl_sk.vae._settings import RandomState, VAESettings
from rofl_sk.vae.networks._distributions import Poisson
from rofl_sk.vae.training._data import Fields, check_values
from rofl_sk.vae.training._hardware import find_device
from rofl_sk.vae.training._net import VAENet
from rofl_sk.vae.training._runner import Runner
from rofl_sk.vae.training._speeds import check_speed
from rofl_sk.vae.training._train import private_random_state


class BaseAutoencoder(TransformerMixin, SavableAutoencoder):
    """An encoder and a decoder of flow. `CNVAETransformer` explains the settings."""

    def _runner(self) -> Runner:
        check_is_fitted(self)
        device = find_device(self.device, fall_back=True)
        return Runner(self.net_.module_, self.net_.blueprint_, device)

    def _fields(self, X: ArrayLike) -> Fields:
        blueprint = self.net_.blueprint_
        fields = Fields(in_fitted_order(self, X), blueprint.size)
        check_speed(fields, self.net_.speeds, blueprint.family.speed_range)
        return fields

    def transform(self, X: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        """Return the posterior mean of each group, given the means of those above it.

        For Poisson latents these are firing rates.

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

    def transform_frames(self, X: ArrayLike) -> np.ndarray:
        """Return the maps of the local network's lower group, for frames of any size.

        The unit at row i and column j sees 5 × 5 pixels, centred on the frame's row
        2i + 2 and column 2j + 2. Windows that reach past the edge repeat the last
        pixel. For fields of the fitted size, the flattened maps are the last columns
        of `transform`.

        Parameters
        ----------
        X : array-like of shape (n, 2, height, width)
            Flow in rad/s, laid out as a field is: (vx, vy), with y up and row 0 at the
            bottom. Reshape the rows of ``VideoFlow`` or ``DenseFlowWindow``, or pass
            the table that they give after ``set_output(transform="pandas")``.

        Returns
        -------
        maps : float32 ndarray of shape (n, channels, h, w)
            Firing rates. h is ``height // 2 - 1`` and at least 1, and w likewise.

        Examples
        --------
        >>> import numpy as np
        >>> from rofl_sk import CNVAETransformer
        >>> model = CNVAETransformer.from_pretrained("local")
        >>> model.transform_frames(np.full((3, 2, 48, 64), 0.1)).shape
        (3, 40, 23, 31)
        """
        runner, frames, net = self._runner(), Fields.of_frames(X), self.net_
        check_speed(frames, net.speeds, net.blueprint_.family.speed_range)
        return runner.encode_frames(frames)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Decode latents (n, n_latents) into flow (n, 2 * size * size).

        Here and in the other methods, samples that are not flow keep their shape.
        """
        latents = check_latents(X, self.get_feature_names_out())
        self._check_support(latents, "X")
        return self._runner().decode(latents)

    def _check_support(self, latents: np.ndarray, name: str) -> None:
        if self.net_.module_.distribution is Poisson and latents.min() < 0:
            raise ValueError(
                "Poisson latents are rates or counts, and cannot be negative; "
                f"{name} holds {latents.min():g}. Undo any centring or scaling first."
            )

    def traverse(
        self, X: ArrayLike, latent: int | str, values: ArrayLike
    ) -> np.ndarray:
        """Set one latent to each of `values`, and decode.

        The groups below respond to the change: their priors move, and their posteriors
        keep their offsets from those priors.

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
        runner = self._runner()
        column = find_latent(latent, self.get_feature_names_out())
        steps = as_array(values, "values", float)
        if steps.ndim != 1 or not steps.size:
            raise ValueError(f"values must have shape (n_values,); got {steps.shape}.")
        check_values(steps[:, None], "values")
        self._check_support(steps, "values")
        return runner.traverse(self._fields(X), column, steps)

    def endpoint_error(self, X: ArrayLike) -> float:
        """Return the endpoint error per dimension of the reconstructions of `X`.

        This is the mean length of the error vector over fields and pixels, in the
        units of `X`.
        """
        runner = self._runner()
        if not self.net_.blueprint_.takes_flow:
            raise ValueError("Only flow has an endpoint error. Use score instead.")
        return runner.endpoint_error(self._fields(X))

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return the mean log-likelihood of a sample, given its encoding.

        The network sets the :ref:`likelihood <vae-scores>`. For the built-in ones it is
        minus the endpoint error, summed over pixels; the local network measures that
        after compressing speeds logarithmically.
        """
        return float(self._runner().scores(self._fields(X), 0, by_row=False).mean())

    def get_feature_names_out(
        self, input_features: ArrayLike | None = None
    ) -> np.ndarray:
        """Name each latent by its group and its place there, as ``group0_z3``."""
        check_is_fitted(self)
        check_input_features(self, input_features)
        return latent_names(self.latent_groups_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class BaseVAE(BaseAutoencoder, VAESettings):
    """An autoencoder with a prior, which makes it a generative model."""

    def _adopt(self, net: VAENet, X: ArrayLike | None = None) -> None:
        super()._adopt(net, X)
        untrained = torch.full(self.latent_groups_.shape, torch.nan)
        self.latent_kl_ = net.running_.get("latent_kl", untrained).numpy().copy()

    def _generator(self, seed: RandomState) -> np.random.RandomState:
        return private_random_state(self.random_state if seed is None else seed)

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
            The factor on the noise behind each draw, and so on a Gaussian prior's σ.
            Poisson latents stay whole counts, and 0 gives each prior's median.
        random_state : int, RandomState instance or None, default=None
            None uses the estimator's own `random_state`.

        Returns
        -------
        X : float32 ndarray of shape (n_samples, 2 * size * size)
        """
        runner = self._runner()
        n_samples = check_number(n_samples, "n_samples", 1, integer=True)
        temperature = check_number(temperature, "temperature", 0)
        return runner.sample(n_samples, temperature, self._generator(random_state))

    def sample_latents(
        self, X: ArrayLike, n_samples: int = 1, random_state: RandomState = None
    ) -> np.ndarray:
        """Draw latents from the posterior, each group given the draws above it.

        Parameters
        ----------
        X : array-like of shape (n, 2 * size * size) or (n, 2, size, size)
            Flow fields.
        n_samples : int, default=1
            Draws for each field, like trials of one stimulus.
        random_state : int, RandomState instance or None, default=None
            None uses the estimator's own `random_state`.

        Returns
        -------
        Z : float32 ndarray of shape (n_samples, n, n_latents)
            Poisson latents are spike counts. Below the top group, the mean of many
            draws need not be `transform`, which passes means down and not draws.
        """
        runner = self._runner()
        n_samples = check_number(n_samples, "n_samples", 1, integer=True)
        rng = self._generator(random_state)
        return runner.sample_latents(self._fields(X), n_samples, rng)

    def score_samples(self, X: ArrayLike, n_importance: int = 1) -> np.ndarray:
        """Estimate a lower bound on the log-likelihood of each field, in nats.

        The likelihood is the network's own, and those of the library's networks lack
        their normalising constant; see :ref:`scores <vae-scores>`. The draws come from
        a fixed seed, so a field's noise depends on its row.

        Parameters
        ----------
        X : array-like of shape (n, 2 * size * size) or (n, 2, size, size)
            Flow fields.
        n_importance : int, default=1
            Draws from the posterior for each field. One gives the evidence lower
            bound, whose mean is `score`. More give the importance-weighted bound,
            which rises towards the log-likelihood.

        Returns
        -------
        bounds : ndarray of shape (n,)
        """
        runner = self._runner()
        n_importance = check_number(n_importance, "n_importance", 1, integer=True)
        return runner.scores(self._fields(X), n_importance, by_row=True)

    def nelbo(self, X: ArrayLike) -> float:
        """Return the mean negative evidence lower bound of a field (Eq. 4).

        This is minus the network's own :ref:`log-likelihood <vae-scores>`, plus the KL
        in nats, with no β. It takes one draw of the posterior for each field, from a
        fixed seed.
        """
        return -float(self._runner().scores(self._fields(X), 1, by_row=False).mean())

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return minus the `nelbo`, whose formula is the same for every β."""
        return -self.nelbo(X)
