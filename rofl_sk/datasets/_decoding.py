"""Decode an image file with OpenImageIO, and turn its complaints into errors."""

from pathlib import Path
from typing import Any

import numpy as np

from rofl_sk._paths import readable_path
from rofl_sk._validation import check_memory

_MAX_PIXELS_PER_BYTE = 10_000  # deflate packs 8,256 one-bit pixels into a byte at most
_UNCOMPRESSED, _RGB = 1, 2  # values of TIFF's Compression and PhotometricInterpretation
_MISSING_CODECS = {34712: "JPEG 2000", 34887: "LERC", 34925: "LZMA", 50000: "Zstandard"}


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


def decode_image(path: Path) -> tuple[np.ndarray, Any]:
    """Return a file's pixels (height, width, channels), and OpenImageIO's ImageSpec."""
    import OpenImageIO as oiio  # only those who read images wait for it

    path = readable_path(path)
    wishes = oiio.ImageSpec()
    wishes["oiio:UnassociatedAlpha"] = 1
    file = oiio.ImageInput.open(str(path), wishes)
    if file is None:
        raise ValueError(
            f"{path} is damaged or cut off, or is not the image that its name or its "
            f"header claims ({oiio.geterror()})."
        )
    try:
        spec, n_bytes = file.spec(), path.stat().st_size
        claim = f"its header claims {spec.height:,} x {spec.width:,} pixels"
        if spec.image_pixels() > _most_pixels(spec, n_bytes):
            raise ValueError(
                f"{path} is damaged or blank: {claim}, and it has {n_bytes:,} bytes."
            )
        as_floats = 8 * spec.image_pixels() * (spec.nchannels + 4)
        check_memory(spec.image_bytes() + as_floats, f"{path} ({claim})", "Crop it.")
        pixels = file.read_image(oiio.UNKNOWN)
        problem = file.geterror()  # a JPEG that is cut off has pixels too, in grey
    finally:
        file.close()
    if pixels is None or (problem and not _is_padded_jpeg(path, problem)):
        if codec := _MISSING_CODECS.get(spec.get_int_attribute("tiff:Compression")):
            raise ValueError(
                f"{path} is compressed with {codec}, which the decoder lacks. Save it "
                "with LZW or Deflate."
            )
        raise ValueError(
            f"{path} is damaged or cut off: {claim}, which cannot be decoded "
            f"({problem.partition(chr(10))[0]})."
        )
    return pixels, spec
