import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from skimage.color import rgb2gray

from rofl_sk.datasets import read_image, sample_patches
from rofl_sk.gsm import CenterSurroundFilters, saliency_map

GREY = np.random.default_rng(0).integers(256, size=(30, 40), dtype=np.uint8)
OPAQUE = np.full_like(GREY, 255)
FORMS = {
    "grey": GREY,
    "rgb": np.dstack([GREY] * 3),
    "rgba": np.dstack([GREY] * 3 + [OPAQUE]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("suffix", "convert"),
    [
        ("png", lambda pixels: pixels),
        ("png", lambda pixels: pixels.astype(np.uint16) * 257),
        ("tif", lambda pixels: pixels.astype(np.uint16) * 257),
        ("tif", lambda pixels: (pixels / 255).astype(np.float32)),
    ],
)
def test_every_form_of_a_picture_reads_the_same(tmp_path, form, suffix, convert):
    path = tmp_path / f"picture.{suffix}"
    tags = {"photometric": "rgb"} if suffix == "tif" and form != "grey" else {}
    write = tifffile.imwrite if path.suffix.startswith(".tif") else imagecodecs.imwrite
    write(path, convert(FORMS[form]), **tags)
    assert_allclose(read_image(path), GREY / 255, atol=1e-7)


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        ("jpg", "L"),
        ("jpg", "RGB"),
        ("webp", "RGB"),
        ("png", "P"),
        ("png", "LA"),
        ("tif", "RGB"),
        ("tif", "P"),
        ("tif", "1"),
        ("bmp", "RGB"),
        ("bmp", "P"),
    ],
)
def test_files_from_another_library(tmp_path, suffix, mode):
    path = tmp_path / f"picture.{suffix}"
    colour = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
    Image.fromarray(colour).convert(mode).save(path)
    with Image.open(path) as image:
        expected = rgb2gray(np.asarray(image.convert("RGB")))
    assert_allclose(read_image(path), expected, atol=0.005)


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_black_ink_darkens_and_is_not_transparency(tmp_path, suffix):
    inks = np.dstack([GREY, GREY[::-1], GREY[:, ::-1], GREY[::-1, ::-1]])
    path = tmp_path / f"print.{suffix}"
    Image.frombytes("CMYK", (40, 30), inks.tobytes()).save(path, quality=100)
    light = 1 - inks / 255
    expected = rgb2gray(light[..., :3] * light[..., 3:])
    assert_allclose(read_image(path), expected, atol=0.01)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "i2", "i4", "f2", "f4", "f8"])
def test_tiffs_of_every_number_type_and_layout(tmp_path, dtype):
    colour = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]]) / 255
    stored = (colour * (1 if dtype[0] == "f" else np.iinfo(dtype).max)).astype(dtype)
    for pixels, layout in (stored, "contig"), (np.moveaxis(stored, 2, 0), "separate"):
        path = tmp_path / "a.tif"
        tifffile.imwrite(path, pixels, photometric="rgb", planarconfig=layout)
        assert_allclose(read_image(path), rgb2gray(colour), atol=1e-3)


@pytest.mark.parametrize(
    ("pixels", "tags", "message"),
    [
        (GREY.astype("i4"), {}, "int32 values from 0 to 255"),
        ((GREY.astype("i2") - 128) * 256, {}, "int16 values from -32768"),
        (GREY.astype("u2") * 257, {"photometric": "miniswhite"}, "white as zero"),
        (FORMS["rgb"], {"photometric": "cielab"}, "Lab"),
        (
            np.dstack([GREY] * 5),
            {"photometric": "separated", "extrasamples": ["unassalpha"]},
            "transparency",
        ),
        (GREY, {"compression": "lzma", "photometric": "miniswhite"}, "with LZW"),
        (GREY, {"compression": "jpeg2000"}, "JPEG 2000"),
    ],
)
def test_a_tiff_that_would_be_misread_is_refused(tmp_path, pixels, tags, message):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **tags)
    with pytest.raises(ValueError, match=message):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("compression", ["zstd", "lzma", "lerc"])
@pytest.mark.parametrize("layout", ["grey", "rgb", "planar", "stack"])
def test_a_tiffs_compression_changes_nothing(tmp_path, compression, layout):
    planes = np.array([GREY, GREY[::-1], 255 - GREY], np.uint16) * 257
    pixels, tags = {
        "grey": (planes[0], {}),
        "rgb": (np.dstack(planes), {"photometric": "rgb"}),
        "planar": (planes, {"photometric": "rgb", "planarconfig": "separate"}),
        "stack": (planes, {"photometric": "minisblack"}),
    }[layout]
    tifffile.imwrite(tmp_path / "plain.tif", pixels, **tags)
    tifffile.imwrite(tmp_path / "a.tif", pixels, compression=compression, **tags)
    assert_array_equal(*(read_image(tmp_path / n) for n in ("a.tif", "plain.tif")))
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:600])
    with pytest.raises(ValueError, match="damaged"):
        read_image(tmp_path / "a.tif")


def test_a_palette_with_transparency_is_refused(tmp_path):
    Image.fromarray(GREY).convert("PA").save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match="palette with transparency"):
        read_image(tmp_path / "a.tif")


@pytest.mark.filterwarnings("error")
def test_twelve_bits_in_sixteen_warn_unless_the_file_says_so(tmp_path):
    path, pixels = tmp_path / "a.tif", GREY.astype("u2") * 16
    bits = (pixels[..., None] >> np.arange(12)[::-1]) & 1
    tifffile.imwrite(path, np.packbits(bits.reshape(30, -1), axis=1), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite(40)
        file.pages[0].tags["BitsPerSample"].overwrite(12)
    assert_allclose(read_image(path), pixels / 4095, atol=1e-3)
    tifffile.imwrite(path, pixels)
    with pytest.warns(UserWarning, match="12-bit"):
        read_image(path)


def test_an_extra_channel_is_what_the_file_says(tmp_path):
    alpha, grey = GREY[::-1], GREY / 255
    shown = grey + (1 - alpha / 255) * (0.5 - grey)
    for kind, stored, expected in [
        ("unassalpha", GREY, shown),
        ("assocalpha", (grey * alpha).round().astype("u1"), shown),
        ("unspecified", GREY, grey),
    ]:
        for photometric, n_colours in ("rgb", 3), ("minisblack", 1):
            pixels, path = np.dstack([stored] * n_colours + [alpha]), tmp_path / "a.tif"
            tifffile.imwrite(path, pixels, photometric=photometric, extrasamples=[kind])
            assert_allclose(read_image(path), expected, atol=0.005)
    Image.fromarray(np.dstack([GREY] * 3 + [0 * GREY])).save(tmp_path / "screen.bmp")
    assert_allclose(read_image(tmp_path / "screen.bmp"), grey)


@pytest.mark.parametrize("orientation", range(9))
def test_a_photograph_is_turned_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(GREY).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as image:
        expected = np.asarray(ImageOps.exif_transpose(image)) / 255
    assert_allclose(read_image(tmp_path / "a.jpg"), expected, atol=0.005)


def test_spare_bytes_in_a_jpeg_are_harmless_and_hide_no_cut(tmp_path):
    path = tmp_path / "from_a_webcam.jpg"
    Image.fromarray(GREY).save(path)
    expected = read_image(path)
    padded = path.read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    path.write_bytes(padded)
    assert_array_equal(read_image(path), expected)
    path.write_bytes(padded[:-200])
    with pytest.raises(ValueError, match="cut off"):
        read_image(path)


def test_sixteen_bits_are_kept_and_transparency_is_grey(tmp_path):
    pixels = np.array([[[1, 1, 1, 65535], [9, 500, 65535, 0]]], dtype=np.uint16)
    imagecodecs.imwrite(tmp_path / "a.png", pixels)
    assert_allclose(read_image(tmp_path / "a.png"), [[1 / 65535, 0.5]])


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "bmp"])
def test_unreadable_files_are_named(tmp_path, suffix):
    path = tmp_path / f"bad.{suffix}"
    with pytest.raises(FileNotFoundError):
        read_image(path)
    Image.fromarray(GREY).save(path)
    for content in (b"", b"not a picture", path.read_bytes()[:100]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"bad.{suffix}"):
            read_image(path)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "bmp"])
def test_a_file_cut_off_anywhere_is_refused(tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(FORMS["rgb"]).save(path)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 16, 23):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=f"cut.{suffix} is damaged"):
            read_image(path)


def test_a_thumbnail_does_not_hide_that_a_jpeg_is_cut_off(tmp_path):
    path = tmp_path / "from_a_camera.jpg"
    thumbnail = imagecodecs.jpeg8_encode(GREY[:8, :8].copy())
    Image.fromarray(GREY).save(path, comment=bytes(thumbnail))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match="cut off"):
        read_image(path)


def test_data_after_the_end_of_a_jpeg_are_ignored(tmp_path):
    path = tmp_path / "from_a_phone.jpg"
    Image.fromarray(GREY).save(path)
    expected = read_image(path)
    path.write_bytes(path.read_bytes() + GREY.tobytes())
    assert_array_equal(read_image(path), expected)


@pytest.mark.parametrize("name", ["photo.heic", "photo"])
def test_an_unknown_suffix_lists_the_known(name):
    with pytest.raises(ValueError, match=r"\.png"):
        read_image(name)


def test_patches_are_windows_from_anywhere_in_the_image():
    image = np.arange(20.0).reshape(4, 5)
    patches = 32 * sample_patches([image / 32], 200, size=3, random_state=0)
    assert set(patches[:, 0, 0]) == {0, 1, 2, 5, 6, 7}
    assert (patches - patches[:, :1, :1] == image[:3, :3]).all()


def test_a_folder_of_mixed_pictures_is_sampled_evenly(tmp_path):
    imagecodecs.imwrite(tmp_path / "a.png", np.zeros((21, 50, 3), np.uint8))
    tifffile.imwrite(tmp_path / "b.TIF", np.full((99, 30), 65535, np.uint16))
    for name in ("notes.txt", "._a.png"):
        (tmp_path / name).write_text("not a picture")
    patches = sample_patches(tmp_path, 100, random_state=0)
    assert np.bincount(patches[:, 0, 0].astype(int)).tolist() == [50, 50]
    assert 0 < patches[:50].mean() < 1
    files = [tmp_path / "a.png", str(tmp_path / "b.TIF")]
    assert_array_equal(sample_patches(files, 100, random_state=0), patches)
    assert_array_equal(sample_patches(files[1], 3), np.ones((3, 21, 21)))


def test_bad_requests_are_refused(tmp_path):
    with pytest.raises(ValueError, match="no images"):
        sample_patches(tmp_path)
    imagecodecs.imwrite(tmp_path / "icon.png", GREY[:16, :16].copy())
    with pytest.raises(ValueError, match=r"icon\.png is too small: 16 x 16"):
        sample_patches(tmp_path)
    with pytest.raises(ValueError, match="in a list"):
        sample_patches(FORMS["rgb"])
    with pytest.raises(ValueError, match="GiB"):
        sample_patches([GREY], 10**9)


def test_a_path_that_does_not_exist_is_named(tmp_path):
    for images in tmp_path / "fotos", tmp_path / "*.png", [GREY, tmp_path / "fotos"]:
        with pytest.raises(FileNotFoundError, match="does not exist"):
            sample_patches(images)
    with pytest.raises(IsADirectoryError, match="is a folder"):
        sample_patches([tmp_path])


@pytest.mark.parametrize("mode", ["P", "PA", "CMYK", "YCbCr", "HSV", "RGBX", "RGBa"])
def test_a_pillow_image_in_any_mode_gives_its_luminance(mode):
    colors = np.uint8([[200, 90, 40], [10, 10, 10], [60, 120, 180], [250, 250, 250]])
    indices = GREY[:21, :21] % 4
    image = Image.frombytes("P", (21, 21), indices.tobytes())
    image.putpalette(colors.tobytes())
    if mode != "P":
        image = (
            image.convert(mode) if mode == "PA" else image.convert("RGB").convert(mode)
        )
    luminance = colors[indices] @ [0.2126, 0.7152, 0.0722] / 255
    assert_allclose(sample_patches(image, 1)[0], luminance, atol=0.01)
    filters = CenterSurroundFilters().fit([luminance])
    assert_allclose(
        filters.transform([image]), filters.transform([luminance]), atol=0.02
    )
    assert_allclose(saliency_map(image), saliency_map(colors[indices]), atol=0.05)


def test_a_palettes_transparent_colour_is_grey():
    image = Image.new("P", (21, 21))
    image.info["transparency"] = 0
    assert_array_equal(sample_patches([image], 1), 0.5)


def test_colour_is_kept_on_request(tmp_path):
    rgb = np.random.default_rng(0).integers(256, size=(5, 6, 3), dtype=np.uint8)
    Image.fromarray(rgb).save(tmp_path / "rgb.png")
    Image.fromarray(rgb[..., 0]).save(tmp_path / "grey.png")
    assert_allclose(read_image(tmp_path / "rgb.png", color=True), rgb / 255)
    grey = read_image(tmp_path / "grey.png", color=True)
    assert_allclose(grey, rgb[..., [0, 0, 0]] / 255)
