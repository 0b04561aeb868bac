import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rofl_sk.datasets import read_flo, read_kitti_flow


def flo_bytes(flow):
    height, width, _ = flow.shape
    values = np.nan_to_num(flow, nan=1e10).astype("<f4")
    return struct.pack("<fii", 202021.25, width, height) + values.tobytes()


def kitti_bytes(flow, claimed=None):
    """Write the PNG by hand, in many data chunks, to share nothing with the decoder."""
    known = ~np.isnan(flow[..., :1])
    pixels = np.dstack([np.nan_to_num(flow) * 64 + 32768, known]).astype(">u2")
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    height, width = claimed or flow.shape[:2]
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)]
    chunks += [b"IDAT" + data[i : i + 1500] for i in range(0, len(data), 1500)]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in [*chunks, b"IEND"]
    )


def random_flow(seed, largest=40):
    rng = np.random.default_rng(seed)
    flow = rng.integers(-32768, 32768, (*rng.integers(1, largest, 2), 2)) / 64
    flow[rng.random(flow.shape[:2]) < rng.random()] = np.nan
    return flow


formats = pytest.mark.parametrize(
    ("read", "encode"), [(read_flo, flo_bytes), (read_kitti_flow, kitti_bytes)]
)


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "flöw 1"
        path.write_bytes(content)
        return path

    return write


@pytest.mark.parametrize(
    ("name", "shape", "n_valid", "mean"),
    [
        ("Dimetrodon.flo", (388, 584), 215_820, (-1.8791, -0.3137)),
        ("sintel_frame_0001.flo", (436, 1024), 436 * 1024, (-2.7430, 0.1965)),
        ("00001_flow.flo", (50, 50), 2500, (0.2457, -1.5159)),
        ("kitti_noc_000010_10.png", (375, 1242), 109_063, (1.3839, 1.5162)),
    ],
)
def test_real_files(data_dir, name, shape, n_valid, mean):
    read = read_flo if name.endswith(".flo") else read_kitti_flow
    flow = read(str(data_dir / "flow_files" / name))
    assert flow.shape == (*shape, 2)
    assert_array_equal(np.isfinite(flow).sum(axis=(0, 1)), n_valid)
    assert_allclose(np.nanmean(flow, axis=(0, 1), dtype=float), mean, atol=1e-4)


@formats
def test_any_flow_survives_a_round_trip(read, encode, write):
    for seed in range(40):
        flow = random_flow(seed)
        result = read(write(encode(flow)))
        assert_array_equal(result, flow.astype(np.float32), strict=True)
        assert result.flags.writeable


@formats
def test_a_file_cut_at_any_byte_is_refused(read, encode, write):
    content = encode(random_flow(0, largest=6))
    for length in range(len(content)):
        with pytest.raises(ValueError, match="cut off"):
            read(write(content[:length]))


@pytest.mark.parametrize(
    ("read", "encode", "n_guarded"),
    [(read_flo, flo_bytes, 12), (read_kitti_flow, kitti_bytes, None)],
)
def test_a_damaged_byte_is_refused_or_harmless(read, encode, n_guarded, write):
    """A .flo file has no checksum, so only damage to its header can be seen."""
    rng = np.random.default_rng(0)
    flow = random_flow(1, largest=8)
    content, n_refused = encode(flow), 0
    for _ in range(100):
        damaged = bytearray(content)
        damaged[rng.integers(n_guarded or len(content))] ^= rng.integers(1, 256)
        try:
            result = read(write(damaged))
        except ValueError:
            n_refused += 1
        else:
            assert_array_equal(result, flow)
    assert n_refused > 80


@pytest.mark.parametrize("claimed", [(2**31 - 1, 2**31 - 1), (50_000, 40)])
@pytest.mark.parametrize("read", [read_flo, read_kitti_flow])
def test_a_boastful_header_is_refused_before_allocation(read, claimed, write):
    flow = np.random.default_rng(0).integers(-500, 500, (100, 40, 2)) / 64
    if read is read_flo:
        path = write(b"PIEH" + struct.pack("<ii", *claimed) + flo_bytes(flow)[12:])
    else:
        path = write(kitti_bytes(flow, claimed))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="header claims"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "content",
    [
        b"PIEH" + struct.pack("<ii", -1, -1) + bytes(8),
        b"PIEH" + struct.pack("<ii", 0, 5),
        b"PIEH" + struct.pack("<ii", 1, 1) + bytes(16),
    ],
)
def test_flo_sizes_that_make_no_sense(content, write):
    with pytest.raises(ValueError, match="header claims"):
        read_flo(write(content))


@pytest.mark.parametrize("marker", [1e10, -1e10, np.inf, np.nan])
def test_one_unknown_component_spoils_the_pixel(marker, write):
    path = write(b"PIEH" + struct.pack("<2i4f", 2, 1, 1, marker, 2, 3))
    assert_array_equal(read_flo(path), [[[np.nan, np.nan], [2, 3]]])


@pytest.mark.parametrize(
    "pixels", [np.ones((4, 4, 3), np.uint8), np.ones((4, 4), np.uint16)]
)
def test_other_kinds_of_png_are_refused(pixels, write):
    with pytest.raises(ValueError, match="16-bit RGB"):
        read_kitti_flow(write(imagecodecs.png_encode(pixels)))


@pytest.mark.parametrize("true", [1, 255, 65535])
def test_reversed_channels_are_told_from_any_flag(true, write):
    pixels = np.full((4, 4, 3), [32768 + 3 * 64, 32768 - 64, true], np.uint16)
    flow = read_kitti_flow(write(imagecodecs.png_encode(pixels)))
    assert (flow == [3, -1]).all()
    with pytest.raises(ValueError, match=r"not a flag.*reversed"):
        read_kitti_flow(write(imagecodecs.png_encode(pixels[..., ::-1].copy())))


def test_the_wrong_reader_says_so(write):
    with pytest.raises(ValueError, match=r"not a \.flo file"):
        read_flo(write(kitti_bytes(random_flow(0))))
    with pytest.raises(ValueError, match="not a PNG file"):
        read_kitti_flow(write(flo_bytes(random_flow(0))))
