"""The file that holds a model: safetensors, with the settings as JSON metadata."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy

from rofl_sk._paths import PathLike, readable_path, unreadable, write_atomically

_KEY = "rofl_sk"
_FORMAT_1_KEYS = {"kind", "format_version", "settings"}  # the one without a checksum


def _refuse(value: Any) -> Any:
    raise TypeError(f"Cannot save the setting {value!r}: it is not plain data.")


def as_json(value: Any, other: Callable[[Any], Any] = _refuse, **options: Any) -> Any:
    """Return `value` as it will be read from a file.

    Arrays become lists, and `other` converts whatever else JSON lacks. `options` are
    those of `json.dumps`.
    """

    def convert(item: Any) -> Any:
        return item.tolist() if hasattr(item, "tolist") else other(item)

    return json.loads(json.dumps(value, default=convert, **options))


def labels_from_json(labels: list[Any] | None) -> pd.Index | None:
    """Return saved labels of columns, with the tuples that JSON has made lists."""
    if not labels:
        return None
    return pd.Index([tuple(x) if isinstance(x, list) else x for x in labels])


def _setting(value: Any) -> Any:
    if isinstance(value, np.random.RandomState):
        return None  # its state has moved on since the fit, so it is no seed
    return os.fspath(value) if isinstance(value, os.PathLike) else _refuse(value)


def _checksum(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    """Return the SHA-256 of the header and each array's name, type, shape and bytes."""
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def save_model(
    path: PathLike,
    kind: str,
    version: int,
    settings: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
) -> None:
    """Write JSON-like `settings` and named `arrays` as format `version` of `kind`."""
    header = {"kind": kind, "format_version": version, "settings": settings}
    header = as_json(header, _setting)
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header["checksum"] = _checksum(header, arrays)
    content = safetensors.numpy.save(arrays, metadata={_KEY: json.dumps(header)})
    write_atomically(path, content)


def load_model(
    path: PathLike, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read what `save_model` wrote, in format `version` or an earlier one.

    The settings gain the key "format_version", which is the file's own.
    """
    path = readable_path(path)
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            found, written = header["kind"], header["format_version"]
            newer = written > version
            settings = header["settings"] | {"format_version": written}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        with open(path, "rb") as raw:  # its header is JSON, after 8 bytes of length
            if raw.read(9)[8:] in (b"", b"{"):
                raise unreadable(path, "a model", error, damaged=True) from error
        raise ValueError(f"{path} was not saved by rofl_sk ({error}).") from error
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} was not saved by rofl_sk, or its header has changed ({error!r})."
        ) from error
    if found != kind:
        raise ValueError(f"{path} holds a {found}, not a {kind}.")
    if newer:
        raise ValueError(
            f"{path} has format version {written}, and this release reads up to "
            f"{version}. Upgrade rofl-sk."
        )
    unguarded = written == 1 and header.keys() == _FORMAT_1_KEYS
    if not unguarded and header.pop("checksum", None) != _checksum(header, arrays):
        raise ValueError(
            f"{path} is damaged: its contents do not match its checksum. Restore it "
            "from a copy."
        )
    return settings, arrays
