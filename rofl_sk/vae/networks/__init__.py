"""What a network is: the shared hierarchy, and a folder or module for each family."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from rofl_sk._storage import as_json
from rofl_sk._validation import check_number
from rofl_sk.vae.networks._family import Blueprint, Family
from rofl_sk.vae.networks._hierarchy import Network
from rofl_sk.vae.networks.fast import FAST
from rofl_sk.vae.networks.general import GENERAL
from rofl_sk.vae.networks.local import LOCAL
from rofl_sk.vae.networks.published import PAPER, SEPARABLE

FAMILIES = {family.name: family for family in (FAST, GENERAL, LOCAL, PAPER, SEPARABLE)}

Architecture = str | type[Network] | Family


class UnknownNetworkError(Exception):
    """A file holds another network than those at hand."""


def find_family(architecture: Architecture, latents: str) -> Family:
    """Return the record for an estimator's `architecture`."""
    if isinstance(architecture, type) and issubclass(architecture, Network):
        architecture = Family(architecture.__name__, {latents: architecture}, threads=1)
    if isinstance(architecture, Family):
        if architecture.name in FAMILIES:
            raise ValueError(
                f"The library has its own architecture {architecture.name!r}. Give "
                "yours another name."
            )
        if latents not in architecture.networks:
            raise ValueError(f"{architecture} has no network with {latents} latents.")
        return architecture
    names = [name for name, family in FAMILIES.items() if latents in family.networks]
    if not (isinstance(architecture, str) and architecture in names):
        raise ValueError(
            f"architecture must be one of {names}, a subclass of Network (not an "
            f"instance) or a Family; got {architecture!r}."
        )
    return FAMILIES[architecture]


def _complete(network: Callable[..., Network], params: Any) -> dict[str, Any]:
    """Check the keywords of a network, and add its defaults."""
    try:
        params = as_json({**params})
    except TypeError as error:
        raise ValueError(
            "architecture_params must be a dict of plain data (numbers, strings and "
            f"lists), so that the model can be saved; got {params!r}."
        ) from error
    signature = inspect.signature(network)
    keywords = list(signature.parameters.values())[1:]
    try:
        signature.bind(1, **params)
    except TypeError as error:
        raise ValueError(
            f"architecture_params does not suit this network ({error}). After the "
            f"size of a field, it takes {[keyword.name for keyword in keywords]}."
        ) from error
    for keyword in keywords:
        with suppress(TypeError):  # no default, or not plain data
            params.setdefault(keyword.name, as_json(keyword.default))
    return dict(sorted(params.items()))


def make_blueprint(
    latents: str,
    architecture: Architecture,
    size: int | Sequence[int],
    params: Mapping[str, Any] | None = None,
) -> Blueprint:
    """Check an estimator's choice of network."""
    family = find_family(architecture, latents)
    params = _complete(family.networks[latents], {} if params is None else params)
    check_side = partial(check_number, name="size", low=1, integer=True)
    if isinstance(size, Sequence) and not family._takes_flow(latents):
        return Blueprint(latents, family, tuple(map(check_side, size)), params)
    return Blueprint(latents, family, check_side(size), params)


def format_1_params(name: str, latents: str) -> dict[str, Any]:
    """The keywords that give a network the arithmetic of a file of format 1."""
    published = name in ("paper", "separable") or (name, latents) == ("fast", "spatial")
    return {"legacy": True} if published else {}


def read_blueprint(saved: dict[str, Any], own: Architecture | None) -> Blueprint:
    """Undo `Blueprint.describe`. A user's `own` network is never found by its name."""
    name, latents = saved["architecture"], saved["latents"]
    if own is None and name not in FAMILIES:
        raise UnknownNetworkError(
            f"holds a network named {name!r}, which is not one of this release's. No "
            "code is run from a file, so give its class or Family to load() as "
            "`architecture`."
        )
    architecture = name if own is None else own
    family = find_family(architecture, latents)
    if family.name != name:
        raise UnknownNetworkError(
            f"holds a network named {name!r}, not {family.name!r}."
        )
    params = saved.get("params", format_1_params(name, latents))
    return make_blueprint(latents, architecture, saved["size"], params)
