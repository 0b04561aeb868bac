"""The named fields of NumPy's, MATLAB's and R's files."""

import gzip
import lzma
import warnings
import zipfile
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.io import loadmat

from rofl_sk._optional import import_optional
from rofl_sk._paths import PathLike, as_path, unreadable

_MAT_HEADER = 128  # bytes
_BROKEN_STREAM = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError)


def read_npz(path: PathLike) -> dict[str, Any]:
    """Return every array of an ``.npz`` file."""
    with open(as_path(path), "rb") as file:
        is_zip = b"PK".startswith(file.read(2))
        try:
            if name := zipfile.ZipFile(file).testzip():  # before a header is believed
                raise zipfile.BadZipFile(f"{name} does not match its checksum")
            return dict(np.lib.npyio.NpzFile(file))
        except Exception as error:  # bad bytes can end in any of them
            damaged = is_zip and isinstance(
                error, (zipfile.BadZipFile, *_BROKEN_STREAM)
            )
            raise unreadable(path, "an .npz file", error, damaged) from error


def read_mat(path: PathLike) -> dict[str, Any]:
    """Return every variable of a MATLAB file, with structs as dicts."""
    with open(as_path(path), "rb") as file:
        header = file.read(_MAT_HEADER)
        try:
            return loadmat(file, simplify_cells=True)
        except NotImplementedError as error:
            raise ValueError(
                f"{path} is in MATLAB's format 7.3. Save it again with -v7."
            ) from error
        except Exception as error:  # bad bytes can end in any of them
            damaged = b"MATLAB".startswith(header[:6]) and (
                len(header) < _MAT_HEADER
                or isinstance(error, zlib.error)
                or any(sign in str(error) for sign in ("read bytes", "corrupted"))
            )
            raise unreadable(path, "a MATLAB file", error, damaged) from error


def read_rdata(path: PathLike) -> dict[str, Any]:
    """Return every variable of a file from R's ``save``."""
    rdata = import_optional("rdata", "datasets")
    with open(as_path(path), "rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # its guesses at the format
                return rdata.read_rda(file)
        except Exception as error:  # bad bytes can end in any of them
            damaged = isinstance(error, _BROKEN_STREAM)
            raise unreadable(path, "an R data file", repr(error), damaged) from error


def pick_fields(struct: Any, names: Iterable[str], path: PathLike) -> dict[str, Any]:
    """Pick the fields `names` from a struct, without regard to case."""
    fields = struct if isinstance(struct, dict) else {}
    fields = {name.lower(): value for name, value in fields.items()}
    if missing := [name for name in names if name.lower() not in fields]:
        raise ValueError(
            f"{path} has an unexpected layout: it lacks {', '.join(missing)}. "
            f"Found: {describe_fields(struct)}."
        )
    return {name: fields[name.lower()] for name in names}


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
