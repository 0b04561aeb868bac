"""Read the checkpoints that the authors' training scripts write."""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rofl_sk._arrays import list_names
from rofl_sk._paths import unreadable
from rofl_sk._validation import check_number
from rofl_sk.vae.networks.published._cells import Cell, NormalizedConv
from rofl_sk.vae.networks.published._ladder import ConvNetwork
from rofl_sk.vae.networks.published._layout import Layout

_SETTINGS = {
    "n_ch": "channels",
    "ker_sz": "kernel",
    "n_latent_per_group": "latents",
    "n_pre_cells": "pre_cells",
    "n_post_cells": "post_cells",
    "n_enc_cells": "encoder_cells",
    "n_dec_cells": "decoder_cells",
    "n_enc_nodes": "encoder_convs",
    "n_dec_nodes": "decoder_convs",
}
_SHAPE = ("input_sz", "n_latent_scales", "n_groups_per_scale", "ada_groups")
_BUILT = {
    "activation_fn": "swish",
    "compress": True,
    "n_post_blocks": 1,
    "n_pre_blocks": 1,
    "res_eps": 0.1,
    "residual_kl": True,
    "scale_init": False,
    "separable": False,
    "spectral_norm": 0,
    "use_bn": False,
    "use_se": True,
    "weight_norm": False,
}
_TOWERS = ("pre_process", "enc_tower", "dec_tower", "post_process")
_CELL_PARTS = (
    (r"^skip\.convs\.", "skip.ops."),
    (r"^skip\.(?!ops)", "skip.1."),
    (r"^branch\.\d+\.gate\.", "se.fc."),
    (r"^branch\.(\d+)\.", lambda found: f"ops.{int(found[1]) // 2}.conv."),
)


def read_config(path: Path) -> tuple[int, dict[str, Any]]:
    """Return the side of a field and the network's settings, from a ConfigVAE.json."""
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not a JSON file ({error}).") from error
    config = config if isinstance(config, dict) else {}
    if missing := [name for name in (*_SETTINGS, *_SHAPE) if name not in config]:
        raise ValueError(f"{path} is no ConfigVAE.json: it lacks {missing}.")
    if other := [name for name, v in _BUILT.items() if config.get(name, v) != v]:
        found = (f"{n}={config[n]!r} (only {_BUILT[n]!r} is)" for n in other)
        raise ValueError(f"{path} asks for what is not built: {', '.join(found)}.")
    size, n_scales, finest = (
        check_number(config[name], f"{name} in {path}", 1, 4096, integer=True)
        for name in _SHAPE[:3]
    )
    groups = [finest]
    for _ in range(n_scales - 1):
        groups.insert(0, max(2, groups[0] // 2) if config["ada_groups"] else finest)
    settings = {ours: config[theirs] for theirs, ours in _SETTINGS.items()}
    return size, settings | {"groups": groups}


class _Ignored:
    """Takes the place of a NumPy value in the metadata, so that none is built."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _plain_dict(*args: Any) -> dict[Any, Any]:
    """Takes the place of a defaultdict, which torch's safe loader will not fill."""
    return {}


_STAND_INS: list[Any] = [
    (_plain_dict, "collections.defaultdict"),
    *((_Ignored, f"builtins.{name}") for name in ("dict", "float", "int", "list")),
    *((_Ignored, f"numpy.{name}") for name in ("dtype", "ndarray")),
    *(
        (_Ignored, f"numpy.{core}.multiarray.{name}")
        for core in ("core", "_core")  # NumPy 1 and 2
        for name in ("scalar", "_reconstruct")
    ),
]


def read_state(path: Path, entry: str) -> dict[str, Tensor]:
    """Return one state dict of a checkpoint, without running code from the file."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        try:
            if name := zipfile.ZipFile(file).testzip():  # torch checks no checksum
                raise zipfile.BadZipFile(f"{name} does not match its checksum")
        except Exception as error:  # damaged bytes can end in any of them
            raise unreadable(path, "a file from torch.save", error, is_zip) from error
        try:
            file.seek(0)
            with torch.serialization.safe_globals(_STAND_INS):
                content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a pickle can raise anything
            raise ValueError(
                f"{path} is not from torch.save, or holds objects other than tensors, "
                "NumPy values and plain data, which are not safe to open."
            ) from error
    state = content.get(entry) if isinstance(content, dict) else None
    if not isinstance(state, dict):
        hint = " Pass ema=False." if entry == "model_ema" else ""
        raise ValueError(f"{path} holds no weights under {entry!r}.{hint}")
    return state


def _cells(*stages: nn.Module) -> list[nn.Module]:
    return [m for stage in stages for m in stage.modules() if isinstance(m, Cell)]


def _parts(network: ConvNetwork) -> Iterator[tuple[str, nn.Module]]:
    """Yield the authors' name for each cell and lone convolution."""
    groups = [dict(group.named_children()) for group in network.groups]
    encoder: list[nn.Module] = []
    decoder: list[nn.Module] = []
    for i, group in enumerate(groups):
        combiner = [group["encoder_combiner"]] if i else []
        encoder[:0] = [*_cells(network.encoder[i]), *combiner]
        decoder += [*_cells(network.decoder[i]), group["decoder_combiner"]]
        yield f"enc_sampler.{i}.conv", group["posterior"]
        yield f"expand.{i}", group["expand"]
        if i:
            yield f"dec_sampler.{i - 1}.conv", group["prior"]
    first, *others = _cells(network.head)
    before = [*_cells(network.stem), encoder.pop(0)]
    after = [first, nn.Identity(), *others]  # the enlargement has a number too
    for name, tower in zip(_TOWERS, (before, encoder, decoder, after), strict=True):
        for i, part in enumerate(tower):
            yield f"{name}.{i}" + ".conv" * isinstance(part, nn.Conv2d), part
    yield "stem", network.stem[0]
    top = network.encoder[0].children()
    yield "enc0.1", next(part for part in top if isinstance(part, NormalizedConv))
    yield "out", network.head[-1]


def authors_names(network: ConvNetwork) -> dict[str, str]:
    """Map the name of each of the network's weights to the authors' name for it."""
    ours = {module: name for name, module in network.named_modules()}
    names = {"start": "prior_ftr0"}
    for theirs, part in _parts(network):
        for name, _ in part.named_parameters():
            inner = name
            for pattern, replacement in _CELL_PARTS:
                inner = re.sub(pattern, replacement, inner)
            names[f"{ours[part]}.{name}"] = f"{theirs}.{inner}"
    return names


def convert_state(state: dict[str, Tensor], layout: Layout) -> dict[str, Tensor]:
    """Return the authors' weights as the state dict of this library's network."""
    with torch.device("meta"):
        network = ConvNetwork(layout)
    names, problem = authors_names(network), "The weights do not fit the configuration"
    missing = [name for name in names.values() if name not in state]
    extra = sorted(map(str, state.keys() - names.values()))
    if missing or extra:
        raise ValueError(
            f"{problem}. Missing: {list_names(missing, 3) or 'none'}; unexpected: "
            f"{list_names(extra, 3) or 'none'}. Are both files from one run?"
        )
    converted = {}
    for name, wanted in network.named_parameters():
        given, shape = state[names[name]], wanted.shape[name == "start" :]
        if not isinstance(given, Tensor) or given.shape != shape:
            raise ValueError(
                f"{problem}: {names[name]} should have the shape {tuple(shape)}, and "
                f"has {tuple(getattr(given, 'shape', ()))}."
            )
        if not given.isfinite().all():
            raise ValueError(f"{names[name]} holds NaN or inf: that run had diverged.")
        if name.endswith(".expand.weight"):  # theirs has the inputs first
            given = given.transpose(0, 1)
        converted[name] = given.reshape(wanted.shape)
    return converted


def read_checkpoint(
    checkpoint: Path, config: Path, ema: bool
) -> tuple[int, dict[str, Any], dict[str, Tensor]]:
    """Return the side of a field, the network's settings and its state dict."""
    size, settings = read_config(config)
    try:
        layout = Layout(size, **settings)
    except ValueError as error:
        raise ValueError(f"{config} has a shape that is not built: {error}") from None
    state = read_state(checkpoint, "model_ema" if ema else "model")
    return size, settings, convert_state(state, layout)
