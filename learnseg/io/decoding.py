"""The one decoder behind images, labels and predictions.

Each slice of a TIFF stack has a path of its own: the third of ``a.tif`` is
``a.tif/a_page003.tif``. A slice is thus listed, paired, read and named in messages like any image.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from pathlib import Path

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from learnseg._checks import MAX_PIXELS, check_size, is_alpha, split_picture

# For each slice its pages, which are its channels if there are several.
Slices = tuple[tuple[int, ...], ...]

_MOST_CHANNELS = 32
_PREVIEW_SHARE = 0.25  # Of the first image's pixels.


def is_tiff(file: Path) -> bool:
    """Whether the file starts as a TIFF does, whatever its name."""
    with file.open("rb") as stream:
        return stream.read(2) in (b"II", b"MM")


def tiff_slices(file: Path) -> Slices:
    """Return the slices in the file's order, less previews. An oversize slice is refused."""
    status = file.stat()
    return _slices(file.absolute(), (status.st_ino, status.st_mtime_ns, status.st_size))


def has_rows_as_pages(series: tifffile.TiffPageSeries) -> bool:
    """tifffile, and so scikit-image, stores an (H, W, C) array as H pages and notes the shape."""
    if series.kind != "shaped" or series.axes != "QYX":
        return False
    return series.shape[2] < min(series.shape[:2]) and series.shape[2] <= _MOST_CHANNELS


# Finding the slices reads every page's tags, which is too slow to repeat for each slice.
@lru_cache(maxsize=32)
def _slices(file: Path, version: tuple[int, ...]) -> Slices:
    with tifffile.TiffFile(file) as tiff:
        if not tiff.series:
            raise ValueError("the TIFF file is damaged or holds no image")
        if _lacks_pages(tiff):
            raise ValueError("the TIFF file is cut short: it lists pages that it does not hold")
        first, *others = tiff.series
        if has_rows_as_pages(first):
            check_size(*first.shape)
            return (tuple(range(first.shape[0])),)
        images = [first, *(one for one in others if not _is_preview(one.keyframe, first.keyframe))]
        return tuple(sorted(pages for series in images for pages in _series_slices(series)))


def _lacks_pages(tiff: tifffile.TiffFile) -> bool:
    """tifffile stops at a link to a missing page, and would give a shorter stack."""
    last_link = tiff.pages.next_page_offset
    if last_link is None:
        return False
    tiff.filehandle.seek(last_link)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _is_preview(page: tifffile.TiffPage, first: tifffile.TiffPage) -> bool:
    share = page.imagelength * page.imagewidth / (first.imagelength * first.imagewidth or 1)
    return page.is_reduced or page.is_mask or page.is_subifd or share <= _PREVIEW_SHARE


def _series_slices(series: tifffile.TiffPageSeries) -> list[tuple[int, ...]]:
    first = series.keyframe
    channels = series.sizes.get("channel", 1) * first.samplesperpixel
    check_size(first.imagelength, first.imagewidth, channels)
    if first.imagedepth > 1:
        raise ValueError("a volume stored as one page; save it with a page a slice")
    count = prod(series.shape) // first.size
    pages = [page for page in series if page is not None and page.parent is series.parent]
    if len(pages) != count:
        raise ValueError(
            f"only {len(pages)} of the stack's {count} pages are listed in this file, which is cut "
            "short, part of a set, or an ImageJ file over 4 GB; save it as one BigTIFF"
        )
    numbers = np.array([page.index for page in pages])
    axis = series.axes.find("C")
    if axis < 0 or prod(series.shape[axis:]) <= first.size:
        return [(number,) for number in numbers.tolist()]
    by_channel = numbers.reshape(prod(series.shape[:axis]), series.shape[axis], -1)
    return list(map(tuple, by_channel.swapaxes(1, 2).reshape(-1, series.shape[axis]).tolist()))


PAGE_ENDING = re.compile(r"_page(\d{3,})$")


def with_slices(files: Iterable[Path]) -> list[Path]:
    """Return the files, with each stack replaced by its slices."""
    return [one for file in files for one in _slice_paths(file)]


def split_slice(path: Path) -> tuple[Path, int | None]:
    """Return the file on disk, and the slice's index in it if the path is a slice's."""
    ending = PAGE_ENDING.search(path.stem)
    if ending and int(ending[1]) and path.parent.is_file():
        return path.parent, int(ending[1]) - 1
    return path, None


def _slice_paths(file: Path) -> list[Path]:
    try:
        count = len(tiff_slices(file)) if file.is_file() and is_tiff(file) else 1
    except Exception:  # Reading the file will say what is wrong, without stopping a batch.
        return [file]
    if count == 1:
        return [file]
    return [file / f"{file.stem}_page{n:03}{file.suffix}" for n in range(1, count + 1)]


_GREY, _RGB = tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB


@dataclass(frozen=True)
class Raster:
    """An image file's pixels as they are stored, and what is needed to interpret them."""

    colour: np.ndarray  # (H, W, C)
    alpha: np.ndarray | None = None
    indices: np.ndarray | None = None  # Into the palette, if there is one.
    orientation: int = 1  # The EXIF code.
    lossy: bool = False
    negative: bool = False  # `colour` is 255 less the stored values.


def decode(path: Path) -> Raster:
    """Decode a file that holds one image, or a slice of a stack. Its size is checked first."""
    file, index = split_slice(path)
    try:
        if is_tiff(file):
            return _decode_tiff(file, index)
        with Image.open(file) as picture:
            return _decode_file(picture, file)
    except UnidentifiedImageError:
        raise ValueError("not an image in a known format, or damaged") from None
    except Image.DecompressionBombError:
        raise ValueError(
            f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels"
        ) from None


def decode_picture(picture: Image.Image) -> Raster:
    """Take the pixels of an open Pillow image."""
    colour, alpha = split_picture(picture)
    indices = np.array(picture) if picture.mode == "P" else None
    if indices is not None and is_grey(colour):
        colour = colour[..., :1]
    # Asked after loading, because Pillow has by then turned a TIFF itself and dropped the tag.
    tags = picture.getexif()
    lossy = picture.format in ("JPEG", "MPO", "WEBP") or picture.info.get("compression") == "jpeg"
    photometric = tags.get(ExifTags.Base.PhotometricInterpretation)
    negative = picture.format == "TIFF" and photometric == 0 and picture.mode in ("1", "L")
    return Raster(colour, alpha, indices, tags.get(ExifTags.Base.Orientation, 1), lossy, negative)


def is_grey(colour: np.ndarray) -> bool:
    """Whether all channels are equal."""
    return bool((colour[..., 1:] == colour[..., :1]).all())


def _decode_file(picture: ImageFile.ImageFile, file: Path) -> Raster:
    check_size(picture.height, picture.width)
    # The further frames of a camera's JPEG, and a TIFF's other pages, are not animation.
    if picture.format not in ("MPO", "TIFF") and getattr(picture, "n_frames", 1) > 1:
        raise ValueError("an animation, not one image; save each frame as a file")
    depth_mark = "'RGB', 65535" if picture.format == "PPM" else ";16"
    deep_colour = picture.mode in ("RGB", "RGBA") and depth_mark in str(picture.tile)
    raster = decode_picture(picture)
    if picture.format == "WEBP" and b"VP8L" in file.read_bytes()[: 2**16]:
        return replace(raster, lossy=False)
    if not (deep_colour and picture.format in ("PNG", "PPM", "TIFF")):
        return raster

    import cv2  # Pillow keeps only 8 bits of each colour.

    page = picture.tell()
    data = np.fromfile(file, np.uint8)
    bgra = np.asarray(cv2.imdecodemulti(data, cv2.IMREAD_UNCHANGED, range=(page, page + 1))[1][0])
    alpha = bgra[..., 3] if bgra.shape[2] == 4 else None
    return Raster(bgra[..., 2::-1], alpha, orientation=raster.orientation)


def _decode_tiff(file: Path, index: int | None) -> Raster:
    slices = tiff_slices(file)
    if index is None and len(slices) > 1:
        raise ValueError(f"a stack of {len(slices)} slices, not one image; use read_stack")
    if index is not None and index >= len(slices):
        raise ValueError(f"the stack has only {len(slices)} slices")
    with tifffile.TiffFile(file) as tiff:
        parts = [_decode_page(tiff, number, file) for number in slices[index or 0]]
        if len(parts) == 1:
            return parts[0]
        planes = np.concatenate([part.colour for part in parts], axis=2)
        rows_first = index is None and has_rows_as_pages(tiff.series[0])
    return Raster(
        np.moveaxis(planes, 2, 0) if rows_first else planes, None, None, parts[0].orientation
    )


def _decode_page(tiff: tifffile.TiffFile, number: int, file: Path) -> Raster:
    """tifffile has every dtype and any number of channels; Pillow has palettes, CMYK and LZW."""
    page = tiff.pages[number].aspage()
    plain = page.photometric in (_GREY, _RGB) and page.bitspersample in (8, 16, 32, 64)
    codecs = tifffile.TIFF.DECOMPRESSORS, tifffile.TIFF.UNPREDICTORS
    if plain and page.compression in codecs[0] and page.predictor in (1, 2):
        raster = _decode_samples(page)
    elif not plain or _suits_pillow(page):
        with Image.open(file) as picture:
            picture.seek(number)
            raster = _decode_file(picture, file)
    elif page.compression in codecs[0] and page.predictor in codecs[1]:
        raster = _decode_samples(page)
    else:
        raise ValueError(
            f"a TIFF of {page.samplesperpixel} {page.dtype} channels with this compression "
            f"({tifffile.COMPRESSION(page.compression).name}) needs the imagecodecs package: "
            "run `pip install imagecodecs`, or save it uncompressed"
        )
    # Writers tag any fourth channel as alpha, infrared too.
    if plain and raster.alpha is not None and not is_alpha(raster.alpha):
        return replace(raster, colour=np.dstack([raster.colour, raster.alpha]), alpha=None)
    return raster


def _suits_pillow(page: tifffile.TiffPage) -> bool:
    """Pillow refuses other grey and RGB pages, or drops some of their channels."""
    colours = page.samplesperpixel - _has_alpha(page)
    if page.photometric == _RGB:
        return colours == 3 and page.dtype in (np.uint8, np.uint16)
    return page.bitspersample <= (8 if _has_alpha(page) else 32) and colours == 1


def _has_alpha(page: tifffile.TiffPage) -> bool:
    if not page.extrasamples:  # OpenCV writes RGBA without the tag.
        return page.photometric == _RGB and page.samplesperpixel == 4
    return len(page.extrasamples) == 1 and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNSPECIFIED


def _decode_samples(page: tifffile.TiffPage) -> Raster:
    samples = page.asarray(squeeze=False)  # Planes, depth, height, width, interleaved samples.
    samples = np.moveaxis(samples[:, 0], 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    orientation = int(page.tags.valueof("Orientation", 1))
    if _has_alpha(page):
        return Raster(samples[..., :-1], samples[..., -1], orientation=orientation)
    return Raster(samples, orientation=orientation)
