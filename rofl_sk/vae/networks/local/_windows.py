"""The overlapping windows of a convolution, as lists of pixels.

Gathering windows and multiplying matrices is faster on a CPU than torch's convolution
of two channels.
"""

import torch
from torch import Tensor

WINDOW, STRIDE = 5, 2
CACHED_WINDOWS = 6_400  # whose hidden units stay in a CPU's cache


def count_windows(side: int) -> int:
    """The windows that cover `side` pixels. The last may reach past the edge."""
    return max(0, side - WINDOW + STRIDE - 1) // STRIDE + 1


def span(windows: slice) -> slice:
    """The pixels that a run of windows covers."""
    return slice(STRIDE * windows.start, STRIDE * (windows.stop - 1) + WINDOW)


def _along(side: int) -> Tensor:
    starts = STRIDE * torch.arange(count_windows(side))
    return (starts[:, None] + torch.arange(WINDOW)).clamp(max=side - 1)


def window_pixels(height: int, width: int) -> Tensor:
    """Index a flattened (2, height, width) frame, as (h * w, 2 * WINDOW²).

    Past the edge, a window repeats the last pixel.
    """
    pixels = _along(height)[:, None, :, None] * width + _along(width)[:, None]
    pixels = pixels.reshape(-1, WINDOW**2)
    return torch.cat([pixels, pixels + height * width], dim=1)


def cut(frames: Tensor, pixels: Tensor) -> Tensor:
    """Return the windows of frames (n, 2, height, width), with a row for each."""
    windows = frames.flatten(1).index_select(1, pixels.flatten())
    return windows.view(-1, pixels.shape[1])


def blend(windows: Tensor, pixels: Tensor, size: int) -> Tensor:
    """Undo `cut` for square fields, with the mean where windows overlap."""
    windows, pixels = windows.view(-1, pixels.numel()), pixels.view(1, -1)
    blank = windows.new_zeros(len(windows), 2 * size**2)
    total = blank.scatter_add(1, pixels.expand_as(windows), windows)
    count = blank[:1].scatter_add(1, pixels, torch.ones_like(windows[:1]))
    return (total / count).view(-1, 2, size, size)
