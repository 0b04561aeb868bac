"""Readers for files of dense optic flow."""

import os
import struct

import numpy as np

from rofl_sk._fields.dense import LARGEST_KNOWN
from rofl_sk._images.decoding import decode_image
from rofl_sk._memory import check_memory
from rofl_sk._paths import PathLike, as_path, unreadable

_FLO_HEADER = struct.Struct("<4sii")  # tag, width, height
_PNG_START, _PNG_END = b"\x89PNG", b"IEND\xaeB`\x82"
_FLAGS = (0, 1, 255, 65535)  # some writers store True as white


def read_flo(path: PathLike) -> np.ndarray:
    """Read a Middlebury ``.flo`` file, the format that MPI Sintel also uses.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    ndarray of shape (height, width, 2), float32
        Flow ``(u, v)`` in pixels per frame, as in the file: row 0 is the top and
        ``v`` points down. Both components of an unknown pixel are NaN.

    See Also
    --------
    rofl_sk.flow.DenseFlowTransformer : Turns the result into model-sized fields.

    Examples
    --------
    >>> import struct, tempfile
    >>> from pathlib import Path
    >>> from rofl_sk.datasets import read_flo
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "two_pixels.flo")
    ...     _ = path.write_bytes(struct.pack("<4s2i4f", b"PIEH", 2, 1, 3, -1, 1e10, 0))
    ...     read_flo(path)
    array([[[ 3., -1.],
            [nan, nan]]], dtype=float32)
    """
    with open(as_path(path), "rb") as file:
        header = file.read(_FLO_HEADER.size)
        if len(header) < _FLO_HEADER.size or not header.startswith(b"PIEH"):
            raise ValueError(
                f"{path} is cut off or is not a .flo file: it starts with {header!r}, "
                "not with b'PIEH', a width and a height."
            )
        _, width, height = _FLO_HEADER.unpack(header)
        if width < 1 or height < 1:
            raise ValueError(
                f"{path} is damaged: its header claims {height} x {width} pixels."
            )
        claimed = 8 * width * height
        held = os.fstat(file.fileno()).st_size - _FLO_HEADER.size
        if held != claimed:
            problem = (
                f"its header claims {height} x {width} pixels, which is {claimed:,} "
                f"bytes as pairs of float32, and it holds {held:,}"
            )
            raise unreadable(path, "a .flo file", problem, damaged=held < claimed)
        check_memory(2.5 * claimed, f"Reading {path}", "Split it into smaller files.")
        flow = np.fromfile(file, "<f4", 2 * width * height).reshape(height, width, 2)
    flow[~(np.abs(flow) <= LARGEST_KNOWN).all(axis=2)] = np.nan
    return flow


def read_kitti_flow(path: PathLike) -> np.ndarray:
    """Read optic flow from a 16-bit PNG file in KITTI's format.

    Parameters
    ----------
    path : str or path-like
        The file. Its red and green channels hold ``64 * flow + 32768``, and its
        blue channel is a flag: 0 where the flow is unknown, and 1 elsewhere.

    Returns
    -------
    ndarray of shape (height, width, 2), float32
        Flow ``(u, v)`` in pixels per frame, as in the file: row 0 is the top and
        ``v`` points down. Both components of an unknown pixel are NaN.

    See Also
    --------
    rofl_sk.flow.DenseFlowTransformer : Turns the result into model-sized fields.

    Examples
    --------
    >>> import tempfile, numpy as np, OpenImageIO as oiio
    >>> from rofl_sk.datasets import read_kitti_flow
    >>> pixels = np.array([[[32960, 32704, 1], [0, 0, 0]]], dtype=np.uint16)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = oiio.ImageBuf(pixels).write(f"{folder}/two_pixels.png")
    ...     read_kitti_flow(f"{folder}/two_pixels.png")
    array([[[ 3., -1.],
            [nan, nan]]], dtype=float32)
    """
    path = as_path(path)
    content = path.read_bytes()
    if not content.startswith(_PNG_START) or _PNG_END not in content:
        raise ValueError(
            f"{path} is cut off or is not a PNG file: it starts with {content[:8]!r} "
            f"and ends with {content[-8:]!r}."
        )
    pixels = decode_image(path)[0]
    if pixels.dtype != np.uint16 or pixels.shape[2] < 3:
        raise ValueError(
            f"KITTI flow is 16-bit RGB, but {path} has {pixels.shape[2]} channel(s) of "
            f"{pixels.dtype}. It may be a picture of the flow, a disparity map, or a "
            "copy saved by a program that keeps only 8 bits."
        )
    if not np.isin(pixels[..., 2], _FLAGS).all():
        raise ValueError(
            f"{path} is not KITTI flow: its third channel is not a flag of 0 or 1, but "
            f"reaches {pixels[..., 2].max()}. Are its channels reversed? cv2.imwrite "
            "stores them so: give it (valid, v, u)."
        )
    flow = (pixels[..., :2].astype(np.float32) - 32768) / 64
    flow[pixels[..., 2] == 0] = np.nan
    return flow
