"""The hierarchical VAE of optic flow, and the models that it is compared with."""

from rofl_sk.vae._estimators import (
    AETransformer,
    CNAETransformer,
    CNVAETransformer,
    NVAETransformer,
    VAETransformer,
)
from rofl_sk.vae._old_pickles import register_old_modules
from rofl_sk.vae.networks._distributions import Distribution, Gaussian, Poisson
from rofl_sk.vae.networks._family import Family, Recipe
from rofl_sk.vae.networks._hierarchy import Network, Trace

register_old_modules()
del register_old_modules

__all__ = [
    "AETransformer",
    "CNAETransformer",
    "CNVAETransformer",
    "Distribution",
    "Family",
    "Gaussian",
    "NVAETransformer",
    "Network",
    "Poisson",
    "Recipe",
    "Trace",
    "VAETransformer",
]
