"""Decode an image file, and turn the decoder's complaints into errors."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from rofl_sk._memory import check_memory
from rofl_sk._paths import readable_path, unreadable

_MAX_PIXELS_PER_BYTE = 10_000  # deflate packs 8,256 one-bit pixels into a byte at most
_GREY, _RGB = 1, 2  # values of TIFF's PhotometricInterpretation
# Values of its Compression. OpenImageIO's wheels lack LERC, LZMA and Zstandard.
_UNCOMPRESSED, _JPEG_2000, _RARE_CODECS = 1, 34712, (34887, 34925, 50000)
_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"II*", b"II+", b"MM\0", b"RIFF", b"BM")
_UNSUPPORTED = re.compile("(un|no |not )support|not (impl|config)|sampleformat", re.I)


def _refusal(path: Path, problem: str) -> ValueError:
    """Tell a broken picture from a file of another kind, or a kind that is not read."""
    with open(path, "rb") as file:
        start = file.read(4)
    is_picture = any(start[: len(s)] == s[: len(start)] for s in _SIGNATURES)
    damaged = is_picture and not _UNSUPPORTED.search(problem.replace(str(path), ""))
    return unreadable(path, "an image", problem, damaged)


def _most_pixels(spec: Any, n_bytes: int) -> int:
    """Return how many pixels a file of this length can hold."""
    if spec.getattribute("tiff:Compression") != _UNCOMPRESSED:
        return 2**20 + _MAX_PIXELS_PER_BYTE * n_bytes
    # libtiff would make up the rows that are missing.
    is_rgb = spec.getattribute("tiff:PhotometricInterpretation") == _RGB
    bits = spec.get_int_attribute("oiio:BitsPerSample", 1) * (3 if is_rgb else 1)
    return 8 * n_bytes // max(bits, 1)


def _is_padded_jpeg(path: Path, problem: str) -> bool:
    """Tell whether the decoder only skipped spare bytes, such as webcams leave.

    It reports just its first problem, so the file's end marker must be there too.
    """
    return "extraneous bytes" in problem and path.read_bytes().endswith(b"\xff\xd9")


def _decode_rare_tiff(path: Path, spec: Any) -> np.ndarray:
    """Return the samples as they are stored, which suits only grey and RGB."""
    import imagecodecs

    kind = spec.getattribute("tiff:PhotometricInterpretation")
    bits = spec.get_int_attribute("oiio:BitsPerSample", 8)
    if kind not in (_GREY, _RGB) or bits not in (8, 16, 32, 64):
        raise ValueError(
            f"{path} has a compression that is read only for plain grey or RGB in "
            "whole bytes. Save it with LZW or Deflate."
        )
    try:
        pixels = imagecodecs.tiff_decode(path.read_bytes())
    except (imagecodecs.TiffError, IndexError, ValueError) as error:
        raise _refusal(path, str(error)) from error
    if pixels.ndim == 3 and spec.getattribute("planarconfig") == "separate":
        pixels = np.moveaxis(pixels, 0, -1)
    return np.ascontiguousarray(np.atleast_3d(pixels))


def decode_image(path: Path) -> tuple[np.ndarray, Any]:
    """Return a file's pixels (height, width, channels), and OpenImageIO's ImageSpec."""
    import OpenImageIO as oiio  # only those who read images wait for it

    path = readable_path(path)
    wishes = oiio.ImageSpec()
    wishes["oiio:UnassociatedAlpha"] = 1
    file = oiio.ImageInput.open(str(path), wishes)
    if file is None:
        problem = (
            f"it does not open as what its name or header claims: {oiio.geterror()}"
        )
        raise _refusal(path, problem)
    try:
        spec, n_bytes = file.spec(), path.stat().st_size
        claim = f"its header claims {spec.height:,} x {spec.width:,} pixels"
        compression = spec.getattribute("tiff:Compression")
        if spec.image_pixels() > _most_pixels(spec, n_bytes):
            # Other formats can pack a blank picture so tightly.
            kind = file.format_name()
            damaged = kind in ("png", "bmp") or compression == _UNCOMPRESSED
            remedy = "" if damaged else "; if it is nearly blank, save it as PNG"
            problem = f"{claim}, too many for {n_bytes:,} bytes{remedy}"
            raise unreadable(path, "an image", problem, damaged)
        as_floats = 8 * spec.image_pixels() * (spec.nchannels + 4)
        check_memory(spec.image_bytes() + as_floats, f"{path} ({claim})", "Crop it.")
        if compression == _JPEG_2000:
            raise ValueError(f"{path} holds JPEG 2000. Save it with LZW or Deflate.")
        if compression in _RARE_CODECS:
            return _decode_rare_tiff(path, spec), spec
        pixels = file.read_image(oiio.UNKNOWN)
        problem = file.geterror()  # a JPEG that is cut off has pixels too, in grey
    finally:
        file.close()
    if pixels is None or (problem and not _is_padded_jpeg(path, problem)):
        raise _refusal(path, f"{claim}: " + problem.partition("\n")[0])
    return pixels, spec
