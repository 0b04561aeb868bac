"""The cNVAE, and the four models that the paper compares it with."""

from importlib import resources
from typing import Self

from rofl_sk._paths import PathLike, as_path
from rofl_sk._validation import check_option
from rofl_sk.vae._base import BaseAutoencoder, BaseVAE
from rofl_sk.vae.networks import make_blueprint
from rofl_sk.vae.networks.published._authors import read_checkpoint
from rofl_sk.vae.training._net import make_net

_SUFFIX = ".safetensors"


class CNVAETransformer(BaseVAE):
    """The compressed hierarchical VAE of Vafaii, Yates and Butts (2023).

    It learns, without labels, to turn optic flow into latents in groups. See
    :doc:`/guide/vae` for the model and its networks. Where a setting is None, the
    architecture's own default applies.

    Parameters
    ----------
    beta : float, default=None
        The weight of the KL. The default is 0.3 for the fast network and 0.15 for the
        published one, in the :ref:`units <vae-units>` of `X` per nat. It is 0.5 for the
        general network, in any units, and 0.14 for the local one, which takes rad/s.
    architecture : str, subclass of Network or Family, default="fast"
        "fast" learns 320 latents of two-layered scenes in minutes. "general" suits any
        flow. "local" has convolutional Poisson latents. "paper" is the published
        network and recipe, with 420, and needs a GPU. "separable" is that network with
        depthwise separable samplers, which grow far less with the input. See
        :doc:`/guide/own_networks` for one of your own.
    max_epochs : int, default=None
        Passes over the data; 0 leaves the model untrained. With no `max_time`
        either, the published network takes 160. The others take up to 250, for 2,300
        steps (fast), 3,000 (general) or 450 (local).
    max_time : float, default=None
        Seconds into which the whole schedule is fitted. With `max_epochs` too, the
        schedule follows whichever runs out sooner. The result then depends on the
        machine's speed, and is not repeatable.
    batch_size : int, default=None
        Fields in a step: 512 (fast), 256 (general), 128 (local) or 600 (published).
    lr : float, default=None
        The peak learning rate: 0.01 (fast), 0.005 (general), 0.007 (local) or 0.002
        (published).
    device : str, default="auto"
        "cpu", "cuda" or such as "cuda:1". "auto" takes a CUDA GPU if one works. A
        fitted model runs on the CPU wherever its GPU is missing.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        The precision of training. "auto" takes bfloat16 only on hardware that has
        it. Every other method works in float32.
    compile : bool, "auto" or "graph", default="auto"
        Whether to train through ``torch.compile`` and, on a GPU, to replay the step as
        a CUDA graph. "graph" only replays. "auto" does both on a GPU, for 20,000
        steps or more and no `max_time` under 20 minutes, and replays any `fit` of the
        published network. Neither counts against `max_time`. If one fails, training
        goes on without it, with a warning. See :ref:`GPUs <gpus>`.
    distributed : bool, default=False
        Share each batch among the processes of torch's default process group. Each
        process calls `fit` with the same `X`, and ends with the same model.
    checkpoint_dir : path, default=None
        A folder for a checkpoint, written after each epoch and each minute. A later
        `fit` with the same settings and data resumes from it, to the same result.
    callbacks : list of skorch callbacks, default=None
        Called after the built-in ones. Those that cannot work here are refused before
        training, and one that fails later is dropped with a warning. See
        :ref:`callbacks <vae-callbacks>`.
    random_state : int, RandomState instance or None, default=None
        Fixes the initial weights, the order of the batches and the noise.
    verbose : int, default=0
        1 shows a progress bar with the time remaining.
    architecture_params : dict, default=None
        Keywords for the network's constructor, as numbers, strings and lists. The
        published network's widths, groups and latents are in :doc:`/guide/published`.
    validation_fraction : float, default=None
        The share of `X` that `fit` and `fine_tune` hold out, and measure after each
        epoch. These are the last rows, since a video's neighbouring frames are alike:
        shuffle `X` if it is sorted by kind. They play no part in training.

    Attributes
    ----------
    net_ : skorch.NeuralNet
        The fitted net. The torch module is ``net_.module_``, and ``net_.predict``
        returns reconstructions.
    latent_groups_ : ndarray of shape (n_latents,)
        Each latent's group, with 0 for the top one.
    latent_kl_ : ndarray of shape (n_latents,)
        Each latent's mean KL in the last epoch, in nats. It is active above 0.1.
    history_ : DataFrame
        One row an epoch: `epoch`, `steps`, `seconds`, the last step's `beta` and
        `lr`, the mean `loss`, `endpoint_error` (per pixel), `kl` and `kl_group_0`
        onwards, and `active_latents`. `validation_fraction` adds `validation_loss`,
        which always has the full β, `validation_endpoint_error` and `validation_kl`.
    n_features_in_ : int
        ``2 * size * size``.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only when `X` had column names.

    Examples
    --------
    >>> from rofl_sk import CNVAETransformer, ROFLGenerator
    >>> X, _ = ROFLGenerator(random_state=0).sample(200)
    >>> vae = CNVAETransformer(max_epochs=2, random_state=0).fit(X)
    >>> Z = vae.transform(X)
    >>> Z.shape, vae.inverse_transform(Z).shape, vae.sample(16).shape
    ((200, 320), (200, 578), (16, 578))
    """

    _latents = "hierarchical"

    @classmethod
    def from_pretrained(cls, name: str = "fixate-1") -> Self:
        """Return a model that ships with the package; see :doc:`/model_card`.

        Parameters
        ----------
        name : {"fixate-1", "natural", "local"}, default="fixate-1"
            "local" gives the firing rates of MT-like units, for predicting neurons.
            "natural" is a global code of any flow, for reconstruction and self-motion.
            "fixate-1" suits only those simulated scenes.

        Notes
        -----
        In a ``Pipeline`` that will be fitted, wrap it in ``FrozenEstimator``.

        Examples
        --------
        >>> from rofl_sk import CNVAETransformer
        >>> CNVAETransformer.from_pretrained("fixate-1").sample(3).shape
        (3, 578)
        """
        shipped = {
            file.name.removesuffix(_SUFFIX): file
            for file in resources.files("rofl_sk.vae").iterdir()
            if file.name.endswith(_SUFFIX)
        }
        check_option(name, "name", sorted(shipped))
        with resources.as_file(shipped[name]) as path:
            return cls.load(path)

    @classmethod
    def import_checkpoint(
        cls, checkpoint: PathLike, config: PathLike, *, ema: bool = False
    ) -> Self:
        """Open a cNVAE that the authors' scripts trained; see :doc:`/guide/published`.

        No code in the files is run. The model is fitted, and can be saved. It has no
        history, and its `latent_kl_` is NaN. The files do not say how fast its
        training flow was, so it cannot warn of other units.

        Parameters
        ----------
        checkpoint : path
            A ``.pt`` file of the run.
        config : path
            The run's ``ConfigVAE.json``.
        ema : bool, default=False
            Whether to take the moving average of the weights, and not the last ones.
        """
        check_option(ema, "ema", (False, True))
        size, params, weights = read_checkpoint(
            as_path(checkpoint), as_path(config), ema
        )
        net = make_net(make_blueprint(cls._latents, "paper", size, params), seed=0)
        net.module_.load_state_dict(weights)
        net.clock_.progress = 1.0  # so that partial_fit does not anneal β again
        model = cls(architecture="paper", architecture_params=params)
        model._adopt(net)
        model._is_pretrained = True
        return model


class VAETransformer(BaseVAE):
    """The flat VAE: one group of latents, with a standard normal prior.

    The settings, attributes and methods are those of :class:`CNVAETransformer`.

    Examples
    --------
    >>> from rofl_sk import ROFLGenerator
    >>> from rofl_sk.vae import VAETransformer
    >>> X, _ = ROFLGenerator(random_state=0).sample(100)
    >>> vae = VAETransformer(max_epochs=1, random_state=0).fit(X)
    >>> vae.get_feature_names_out()[-1]
    'group0_z319'
    """

    _latents = "flat"


class NVAETransformer(BaseVAE):
    """The uncompressed NVAE, whose latents are maps: 440 of them at size 17.

    The settings, attributes and methods are those of :class:`CNVAETransformer`. Maps
    need convolutions, so here ``architecture="fast"`` is the published network with
    an eighth of its channels and half of its cells. There is no "separable".

    Examples
    --------
    >>> from rofl_sk import ROFLGenerator
    >>> from rofl_sk.vae import NVAETransformer
    >>> X, _ = ROFLGenerator(random_state=0).sample(20)
    >>> NVAETransformer(max_epochs=1, random_state=0).fit_transform(X).shape
    (20, 440)
    """

    _latents = "spatial"


class CNAETransformer(BaseAutoencoder):
    """The cNVAE's network as a plain autoencoder, with no noise and no KL.

    It is used as :class:`CNVAETransformer` is, but has no `beta`, `sample`, `nelbo`
    or `latent_kl_`, and no KL in its history. The local network's upper group learns
    only through the KL, so here it stays random: use :class:`AETransformer` instead.

    Examples
    --------
    >>> from rofl_sk import ROFLGenerator
    >>> from rofl_sk.vae import CNAETransformer
    >>> X, _ = ROFLGenerator(random_state=0).sample(100)
    >>> CNAETransformer(max_epochs=1, random_state=0).fit_transform(X).shape
    (100, 320)
    """

    _latents = "hierarchical"


class AETransformer(BaseAutoencoder):
    """The flat VAE's network as a plain autoencoder, with no noise and no KL.

    The settings, attributes and methods are those of :class:`CNAETransformer`.

    Examples
    --------
    >>> from rofl_sk import ROFLGenerator
    >>> from rofl_sk.vae import AETransformer
    >>> X, _ = ROFLGenerator(random_state=0).sample(100)
    >>> AETransformer(max_epochs=1, random_state=0).fit_transform(X).shape
    (100, 320)
    """

    _latents = "flat"
