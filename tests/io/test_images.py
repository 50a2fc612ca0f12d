import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps
from skimage import data

from learnseg._checks import check_image, missing_pixels
from learnseg.io import read_image, write_image

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (20, 30, 3), np.uint8)
DEEP = RNG.integers(0, 65536, (20, 30, 3), np.uint16)
BANDS = RNG.integers(1, 4096, (20, 30, 6), np.uint16)


def assert_reads_as(path, expected):
    np.testing.assert_array_equal(read_image(path), expected, strict=True)


@pytest.mark.parametrize("name", ["a.png", "é b.PNG", "a.bmp", "a.tif"])
@pytest.mark.parametrize("pixels", [RGB, RGB[..., 0], RGB[:1, :1], RGB[:1, :, 0]])
def test_eight_bit_files_round_trip(tmp_path, name, pixels):
    write_image(tmp_path / name, pixels)
    assert_reads_as(tmp_path / name, pixels)


@pytest.mark.parametrize(
    ("mode", "name"), [("RGBA", "a.png"), ("RGBA", "a.tif"), ("CMYK", "a.tif")]
)
def test_other_colour_modes_give_rgb(tmp_path, mode, name):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name)
    assert_reads_as(tmp_path / name, RGB)


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.tif"])
def test_palette_gives_colours(tmp_path, name):
    picture = Image.fromarray(RGB).quantize(16)
    picture.save(tmp_path / name)
    assert_reads_as(tmp_path / name, np.array(picture.convert("RGB")))


def test_transparent_pixels_are_white(tmp_path):
    write_image(tmp_path / "a.png", np.array([[[9, 9, 9, 255], [9, 9, 9, 0]]], np.uint8))
    assert read_image(tmp_path / "a.png").tolist() == [[[9] * 3, [255] * 3]]


def test_opencv_rgba_tiffs_and_deep_ppm(tmp_path):
    for colour in RGB, DEEP:
        cv2.imwrite(str(tmp_path / "a.tif"), cv2.cvtColor(colour, cv2.COLOR_RGB2BGRA))
        assert_reads_as(tmp_path / "a.tif", colour)
        cv2.imwrite(str(tmp_path / "a.ppm"), colour[..., ::-1])
        assert_reads_as(tmp_path / "a.ppm", colour)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])  # OpenCV's TIFFs use LZW.
def test_sixteen_bits_are_kept(tmp_path, name):
    cv2.imwrite(str(tmp_path / name), DEEP[..., ::-1])
    assert_reads_as(tmp_path / name, DEEP)
    cv2.imwrite(str(tmp_path / name), DEEP[..., 0])
    assert_reads_as(tmp_path / name, DEEP[..., 0])


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (DEEP, {}, DEEP),
        (DEEP[..., 0], {"byteorder": ">"}, DEEP[..., 0]),
        (DEEP / 7, {"photometric": "rgb"}, DEEP / 7),
        (BANDS, {}, BANDS),
        (BANDS[..., :4], {}, BANDS[..., :4]),
        (BANDS, {"planarconfig": "contig", "compression": "zlib"}, BANDS),
        (np.moveaxis(BANDS, 2, 0), {"planarconfig": "separate"}, BANDS),
        (np.moveaxis(BANDS, 2, 0), {"imagej": True, "metadata": {"axes": "CYX"}}, BANDS),
        (DEEP[None, ..., 0], {}, DEEP[..., 0]),
        (DEEP[..., :1], {}, DEEP[..., 0]),
    ],
)
def test_scientific_tiffs(tmp_path, stored, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert_reads_as(tmp_path / "a.tif", expected)


def test_many_channels_with_lzw(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", BANDS, planarconfig="contig", compression="lzw")
    assert_reads_as(tmp_path / "a.tif", BANDS)


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("shown", [RGB[..., 0], DEEP[..., 0]])
def test_white_is_zero_at_any_depth(tmp_path, shown, compression):
    tifffile.imwrite(tmp_path / "a.tif", ~shown, photometric="miniswhite", compression=compression)
    assert_reads_as(tmp_path / "a.tif", shown)


@pytest.mark.parametrize(("mode", "compression"), [("1", "group4"), ("1", None), ("RGB", "jpeg")])
def test_tiffs_match_pillow(tmp_path, mode, compression):
    Image.fromarray(RGB).convert(mode).save(tmp_path / "a.tif", compression=compression)
    with Image.open(tmp_path / "a.tif") as picture:
        assert_reads_as(tmp_path / "a.tif", np.array(picture.convert("L" if mode == "1" else mode)))


@pytest.mark.parametrize("name", ["a.HEIC", "renamed.jpg"])
def test_a_phone_photograph_opens_upright(tmp_path, name):
    photograph, tags = Image.fromarray(data.chelsea()[:64, :96]), Image.Exif()
    tags[274] = 6
    pillow_heif.from_pillow(photograph).save(tmp_path / name, quality=95, exif=tags.tobytes())
    assert np.abs(read_image(tmp_path / name) - np.rot90(photograph, -1).astype(int)).mean() < 3


def test_arrays_open_but_stacks_and_pickles_do_not(tmp_path):
    for array in RGB, BANDS, DEEP[..., 0] / 7:
        np.save(tmp_path / "a.npy", array)
        assert_reads_as(tmp_path / "a.npy", array)
    for array in np.zeros((5, 40, 60)), np.array([[{}]]):
        np.save(tmp_path / "b.npy", array)
        with pytest.raises(ValueError, match=r"b\.npy.*(not one image|objects)"):
            read_image(tmp_path / "b.npy")


@pytest.mark.parametrize(("name", "cause"), [("a.czi", "microscope"), ("a.xyz", r"\.xyz files")])
def test_a_format_that_is_not_read_is_not_called_damaged(tmp_path, name, cause):
    (tmp_path / name).write_bytes(b"ZISRAWFILE" * 20)
    with pytest.raises(ValueError, match=f"{cause}.*are not read"):
        read_image(tmp_path / name)


def test_a_raw_photograph_does_not_open_as_its_preview(tmp_path):
    tifffile.imwrite(tmp_path / "a.dng", RGB)
    with pytest.raises(ValueError, match="camera raw"):
        read_image(tmp_path / "a.dng")


@pytest.mark.parametrize(("dtype", "value"), [("i2", -9999), ("u2", 0), ("f4", np.nan)])
def test_pixels_without_data_are_masked(tmp_path, dtype, value):
    stored, missing = BANDS.astype(dtype), np.tri(20, 30, -9, bool)
    stored[missing], stored[0, 0, 0] = value, 0
    tags = [(42113, "s", 0, str(value))]
    tifffile.imwrite(tmp_path / "a.tif", stored, planarconfig="contig", extratags=tags)
    image = read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.data, stored)
    np.testing.assert_array_equal(missing_pixels(image), missing)
    filled = check_image(image)
    np.testing.assert_array_equal(filled[~missing], stored[~missing])
    assert np.isin(filled[missing], BANDS[~missing]).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "options"), [("a.png", {}), ("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"})]
)
def test_exif_rotation_matches_pillow(tmp_path, orientation, name, options):
    picture = Image.fromarray(RGB)
    picture.getexif()[274] = orientation
    picture.save(tmp_path / name, exif=picture.getexif(), **options)
    assert_reads_as(tmp_path / name, np.array(ImageOps.exif_transpose(picture)))


@pytest.mark.parametrize("name", ["a.tif", "a.gif"])
def test_stacks_are_refused(tmp_path, name):
    frames = [Image.fromarray(RGB[..., channel]) for channel in range(3)]
    frames[0].save(tmp_path / name, save_all=True, append_images=frames[1:])
    with pytest.raises(ValueError, match=f"{name}.*not one image"):
        read_image(tmp_path / name)


@pytest.mark.filterwarnings("ignore:.*decompression bomb")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_oversize_is_refused_from_the_header(tmp_path, side):
    write_image(tmp_path / "a.png", RGB)
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(ValueError, match=r"a\.png.*150 megapixels"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_truncated_files_are_named(tmp_path, name, kept):
    write_image(tmp_path / name, RGB)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(ValueError, match=name):
        read_image(tmp_path / name)


def test_missing_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"a\.tif"):
        read_image(tmp_path / "a.tif")


def test_maps_are_rounded_to_eight_bits(tmp_path):
    write_image(tmp_path / "a.png", np.array([[0, 0.25, 0.999]]))
    assert read_image(tmp_path / "a.png").tolist() == [[0, 64, 255]]
    with pytest.raises(ValueError, match=r"floats in \[0, 1\]"):
        write_image(tmp_path / "a.png", np.array([[200.0]]))
    with pytest.raises(ValueError, match="extension"):
        write_image(tmp_path / "a.txt", RGB)
