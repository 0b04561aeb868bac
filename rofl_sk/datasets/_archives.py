"""The named fields of NumPy's and MATLAB's files."""

import zipfile
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.io import loadmat

from rofl_sk._paths import PathLike, as_path


def read_npz(path: PathLike) -> dict[str, Any]:
    """Return every array of an ``.npz`` file."""
    with open(as_path(path), "rb") as file:
        try:
            if name := zipfile.ZipFile(file).testzip():  # before a header is believed
                raise ValueError(f"{name} does not match its checksum")
            return dict(np.lib.npyio.NpzFile(file))
        except Exception as error:  # damaged bytes can end in any of them
            raise ValueError(
                f"{path} is cut off, damaged, or is not an .npz file ({error})."
            ) from error


def read_mat(path: PathLike) -> dict[str, Any]:
    """Return every variable of a MATLAB file, with structs as dicts."""
    with open(as_path(path), "rb") as file:
        try:
            return loadmat(file, simplify_cells=True)
        except NotImplementedError as error:
            raise ValueError(
                f"{path} is in MATLAB's format 7.3. Save it again with -v7."
            ) from error
        except Exception as error:  # damaged bytes can end in any of them
            raise ValueError(
                f"{path} is cut off, damaged, or is not a MATLAB file ({error})."
            ) from error


def pick_fields(struct: Any, names: Iterable[str], path: PathLike) -> dict[str, Any]:
    """Pick the fields `names` from a struct, without regard to case."""
    fields = struct if isinstance(struct, dict) else {}
    fields = {name.lower(): value for name, value in fields.items()}
    if missing := [name for name in names if name not in fields]:
        raise ValueError(
            f"{path} has an unexpected layout: it lacks {', '.join(missing)}. "
            f"Found: {describe_fields(struct)}."
        )
    return {name: fields[name] for name in names}


def describe_fields(value: Any) -> str:
    """List a struct's fields with their shapes."""
    if not isinstance(value, dict):
        return f"{type(value).__name__} of shape {getattr(value, 'shape', ())}"
    fields = [
        f"{name} {getattr(field, 'shape', f'({type(field).__name__})')}"
        for name, field in value.items()
        if not name.startswith("__")
    ]
    return ", ".join(fields) or "nothing"
