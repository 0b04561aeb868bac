"""Check a video file's packets for losses, and collect their timestamps.

FFmpeg stops in silence where a file is cut off. Here that is an error.
"""

import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rofl_sk._optional import import_optional
from rofl_sk._video.clock import Timing
from rofl_sk._video.file import damaged, video_stream

_SERIES_OF_PICTURES = ("_pipe", "image2", "mpjpeg")  # FFmpeg gives them 25 Hz
_GIF_DELAY = re.compile(rb"\x21\xf9\x04.(?!\0\0)...\0", re.DOTALL)
_LAST_BYTES = {"gif": b";", "apng": b"IEND\xaeB`\x82"}
_TRANSPORT_PACKETS = (188, 192, 204)  # bytes
_REACH = 2**17  # bytes read at each end: more than a packet of MPEG or a page of Ogg
_ASF_DATA = re.compile(rb"\x36\x26\xb2\x75\x8e\x66\xcf\x11.{8}(.{8})", re.DOTALL)
_MPEG_PACKET = re.compile(rb"\0\0\x01[\xbb-\xff](..)", re.DOTALL)  # and its length
_MPEG_END = {b"", b"\x01\xb9"}  # what may follow the last, less zeros and padding
_LAST_PAGE = 4  # a flag of Ogg's


class Contents(NamedTuple):
    """What a file's packets show without being decoded."""

    n_pictures: int
    n_skipped: int  # packets before the first key frame, which cannot be decoded
    timing: Timing


@contextmanager
def _logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collect FFmpeg's errors as (level, source, text), and then restore its log."""
    log = import_optional("av.logging", "video")
    level, skips = log.get_level(), log.get_skip_repeated()
    log.set_level(log.ERROR)
    log.set_skip_repeated(False)
    try:
        with log.Capture() as errors:
            yield errors
    finally:
        log.set_level(level)
        log.set_skip_repeated(skips)


def _ends_early(path: Path, kind: str, start: int, stop: int) -> bool:
    """Tell by its bytes whether a file is cut, where FFmpeg would not notice."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_REACH)
        file.seek(stop)
        rest = file.read(8)
        file.seek(max(0, size - _REACH))
        tail = file.read()
    if kind in _LAST_BYTES:
        return not tail.rstrip(b"\0\r\n").endswith(_LAST_BYTES[kind])
    if kind == "asf" and (header := _ASF_DATA.search(head)):
        return size < header.start() + int.from_bytes(header[1], "little")
    if kind == "mpeg":
        # Sound may hold a packet's first bytes by chance, so any that fits will do.
        ends = [p.end() + int.from_bytes(p[1]) for p in _MPEG_PACKET.finditer(tail)]
        rests = (tail[end:].strip(b"\0\xff") for end in ends if end <= len(tail))
        return max(ends, default=0) > len(tail) and _MPEG_END.isdisjoint(rests)
    if kind == "ogg" and (page := tail.rfind(b"OggS\0")) >= 0:
        flags, n = tail[page + 5 : page + 6], sum(tail[page + 26 : page + 27])
        length = 27 + n + sum(tail[page + 27 : page + 27 + n])
        return not sum(flags) & _LAST_PAGE or page + length > len(tail)
    if kind == "mpegts":
        return all((size - start) % n and size % n for n in _TRANSPORT_PACKETS)
    if "mp4" in kind:  # a fragment begins, and brings no packet
        return rest[4:8] == b"moof"
    return kind == "yuv4mpegpipe" and stop < size


def _invents_stamps(path: Path, form: Any) -> bool:
    """Tell whether FFmpeg makes up the timestamps of a file in this format."""
    if form.name == "gif":  # it takes a delay of 0, or none, for 0.1 s
        with path.open("rb") as file:
            return not _GIF_DELAY.search(file.read(2**20))
    bare = import_optional("av.format", "video").Flags.no_timestamps.value
    return bool(form.flags & bare) or form.name.endswith(_SERIES_OF_PICTURES)


def _timing(path: Path, stream: Any, stamps: array, n_pictures: int) -> Timing:
    def stated(*rates: Any) -> tuple[float, ...]:
        return tuple(float(rate) for rate in rates if rate)

    if (
        _invents_stamps(path, stream.container.format)
        or len(stamps) < max(n_pictures, 1)
        or min(stamps) == max(stamps)
    ):
        return Timing(rates=stated(stream.codec_context.framerate))
    rates = stream.codec_context.framerate, stream.guessed_rate, stream.average_rate
    return Timing(np.sort(stamps), float(stream.time_base), stated(*rates))


def scan_file(path: Path) -> Contents:
    """Read the packets without decoding them, and refuse a file that lost any.

    Each kind of file shows a loss in its own way: MP4 lists its pictures, AVI and MXF
    state their length, and the reader of Matroska logs what it skipped.
    """
    with _logged_errors() as errors, video_stream(path) as stream:
        kind, stamps = stream.container.format.name, array("q")
        count = n_hidden = last = longest_step = 0
        first_key, end = None, (0, 0)
        for packet in stream.container.demux():
            if packet.pos is not None:
                end = max(end, (packet.pos, packet.pos + packet.size))
            if packet.stream is not stream or not packet.size:
                continue
            if packet.is_corrupt:
                raise damaged(path, f"picture {count} is incomplete")
            if first_key is None and packet.is_keyframe:
                first_key, n_hidden, stamps = count, count, array("q")
            count += 1
            n_hidden += packet.is_discard
            stamp = packet.dts if kind == "avi" else packet.pts
            if stamp is not None and not packet.is_discard:
                stamps.append(stamp)
            if packet.dts is not None:
                last, longest_step = packet.dts, max(longest_step, packet.dts - last)
        if (
            ("mp4" in kind and count < len(stream.index_entries))
            or (kind == "mxf" and count < (stream.duration or 0))
            or (kind == "avi" and last + longest_step < stream.frames)
            or ("matroska" in kind and any(source == kind for _, source, _ in errors))
            or _ends_early(path, kind, *end)
        ):
            raise damaged(path, f"pictures are missing, and only {count} are left")
        count -= n_hidden
        return Contents(count, first_key or 0, _timing(path, stream, stamps, count))
