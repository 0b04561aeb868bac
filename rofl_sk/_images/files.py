"""The pixels of an image file, as a viewer would show them."""

from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from rofl_sk._images.checks import check_pixels
from rofl_sk._images.decoding import decode_image
from rofl_sk._paths import PathLike, as_path
from rofl_sk._reporting import warn
from rofl_sk._validation import check_option

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
# Values of TIFF's PhotometricInterpretation. Others below 7 are grey, RGB and YCbCr.
_WHITE_IS_ZERO, _PALETTE, _CMYK, _FIRST_RARE = 0, 3, 5, 7

_discolored: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()


def _misread_layout(path: Path, spec: Any) -> str | None:
    """Name a TIFF's layout, if it is one that the decoder silently misreads."""
    import OpenImageIO as oiio

    kind = spec.get_int_attribute("tiff:PhotometricInterpretation", -1)
    if kind == _WHITE_IS_ZERO and spec.format != oiio.UINT8:
        return "white as zero in more than 8 bits"
    if kind == _PALETTE and spec.alpha_channel >= 0:
        return "a palette with transparency"
    if kind == _CMYK:
        unconverted = oiio.ImageSpec()
        unconverted["oiio:RawColor"] = 1
        file: Any = oiio.ImageInput.open(str(path), unconverted)
        if file.spec().nchannels != 4:
            return "other inks than CMYK, or transparency"
    return "Lab or raw colours" if kind >= _FIRST_RARE else None


def _as_shown(pixels: np.ndarray, spec: Any) -> np.ndarray:
    """Apply a picture's orientation tag, and undo premultiplied alpha."""
    import OpenImageIO as oiio

    image = oiio.ImageBuf(pixels)
    image.specmod().alpha_channel = spec.alpha_channel
    is_tiff_with_alpha = "tiff:Compression" in spec and spec.alpha_channel >= 0
    if is_tiff_with_alpha and "tiff:UnassociatedAlpha" not in spec:
        image = oiio.ImageBufAlgo.unpremult(image, nthreads=1)
    if spec.getattribute("Orientation") in range(2, 9):  # 1 is upright
        image.orientation = spec["Orientation"]
        image = oiio.ImageBufAlgo.reorient(image, nthreads=1)
    return np.asarray(image.get_pixels(image.spec().format))


def _scale_to_white(pixels: np.ndarray, path: Path) -> np.ndarray:
    """Divide signed and 32-bit integers by their largest value, if that is white."""
    if pixels.dtype == np.uint16 and 2**8 <= pixels.max() < 2**12:
        warn(
            f"{path} reaches only {pixels.max()} of 65535, as a 12-bit camera would, "
            "and responses depend on contrast. If its white is 4095, multiply by 16."
        )
    if pixels.dtype.kind == "f" or pixels.dtype in (np.uint8, np.uint16):
        return pixels
    low, high, white = pixels.min(), pixels.max(), np.iinfo(pixels.dtype).max
    if low < 0 or 1 < high < white / 8:
        raise ValueError(
            f"{path} holds {pixels.dtype} values from {low} to {high}, so it is not "
            "clear which are black and white. Save it with 8 or 16 unsigned bits, or "
            "scale it from 0 to 1 and pass the array."
        )
    return pixels / (white if high > 1 else 1)


def read_pixels(path: PathLike) -> np.ndarray:
    """Return a file's picture upright, as (height, width, 1 to 4 channels)."""
    path = as_path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name one picture in it.")
    check_option(path.suffix.lower(), f"The suffix of {path}", SUFFIXES)
    pixels, spec = decode_image(path)
    if layout := _misread_layout(path, spec):
        raise ValueError(f"{path} stores {layout}. Save it as plain grey or RGB.")
    pixels = _as_shown(pixels, spec)
    if spec.alpha_channel < 0 or spec.getattribute("bmp:version") == 3:
        pixels = pixels[..., : 3 if spec.nchannels >= 3 else 1]  # the rest is filler
    return check_pixels(_scale_to_white(pixels, path), name=str(path))


def note_lost_color(grey: np.ndarray) -> None:
    """Mark an array as the luminance of a colour file, for as long as it exists."""
    _discolored[id(grey)] = grey


def has_lost_color(image: Any) -> bool:
    """Tell whether `image`, or what it is a view of, went to `note_lost_color`."""
    return id(image) in _discolored or id(getattr(image, "base", None)) in _discolored
