"""What a network is: the shared hierarchy, and a folder or module for each family."""

from rofl_sk._validation import check_option
from rofl_sk.vae.networks._family import Blueprint
from rofl_sk.vae.networks.fast import FAST
from rofl_sk.vae.networks.published import PAPER, SEPARABLE

FAMILIES = {family.name: family for family in (FAST, PAPER, SEPARABLE)}


def make_blueprint(latents: str, architecture: str, size: int) -> Blueprint:
    """Check an estimator's choice of network."""
    names = [name for name, family in FAMILIES.items() if latents in family.networks]
    check_option(architecture, "architecture", names)
    return Blueprint(latents, FAMILIES[architecture], size)
