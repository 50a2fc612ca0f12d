import struct
import zlib
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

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


@pytest.mark.skipif(find_spec("imagecodecs") is not None, reason="imagecodecs reads these")
@pytest.mark.parametrize(("photometric", "channels"), [("minisblack", 6), ("rgb", 5)])
def test_a_missing_codec_is_named(tmp_path, photometric, channels):
    options = {"photometric": photometric, "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "a.tif", BANDS[..., :channels], **options)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages[0].tags["Compression"].overwrite(tifffile.COMPRESSION.LZW)
    with pytest.raises(ValueError, match=r"a\.tif.*LZW.*pip install imagecodecs"):
        read_image(tmp_path / "a.tif")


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
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(ValueError, match=r"a\.png.*150 megapixels"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_truncated_files_are_named(tmp_path, name, kept):
    write_image(tmp_path / name, RGB)
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(kept * len(data))])
    with pytest.raises(ValueError, match=name):
        read_image(tmp_path / name)


def test_nan_and_missing_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"a\.tif"):
        read_image(tmp_path / "a.tif")
    tifffile.imwrite(tmp_path / "a.tif", np.full((5, 5), np.nan))
    with pytest.raises(ValueError, match=r"a\.tif.*NaN"):
        read_image(tmp_path / "a.tif")


def test_maps_are_rounded_to_eight_bits(tmp_path):
    write_image(tmp_path / "a.png", np.array([[0, 0.25, 0.999]]))
    assert read_image(tmp_path / "a.png").tolist() == [[0, 64, 255]]
    with pytest.raises(ValueError, match=r"floats in \[0, 1\]"):
        write_image(tmp_path / "a.png", np.array([[200.0]]))
    with pytest.raises(ValueError, match="extension"):
        write_image(tmp_path / "a.txt", RGB)
