"""The one decoder behind images, labels and predictions.

Each slice of a TIFF stack has a path of its own: the third of ``a.tif`` is
``a.tif/a_page003.tif``. A slice is thus listed, paired, read and named in messages like any image.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod
from pathlib import Path
from threading import Lock

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from learnseg._checks import MAX_PIXELS, check_size, is_alpha, split_picture

logger = logging.getLogger("learnseg")

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".dib", ".gif", ".heic", ".heif", ".hif", ".npy", ".png", ".webp"}
    | {".j2c", ".j2k", ".jfif", ".jp2", ".jpc", ".jpe", ".jpeg", ".jpf", ".jpg", ".jpx", ".mpo"}
    | {".pbm", ".pcx", ".pfm", ".pgm", ".pnm", ".ppm", ".psd", ".qoi", ".ras", ".sgi", ".tga"}
    | {".btf", ".lsm", ".stk", ".svs", ".tf8", ".tif", ".tiff"}
)
# Some of these would open as TIFFs, and give only a preview.
UNREAD_FORMATS = {
    suffix: name
    for name, suffixes in {
        "camera raw": ".arw .cr2 .cr3 .dng .nef .orf .pef .raf .raw .rw2",
        "microscope": ".czi .dm3 .dm4 .ims .lif .mrc .mrxs .nd2 .oib .oir .vsi .zvi",
        "DICOM": ".dcm .dicom",
        "medical volume": ".mha .mhd .nii .nrrd",
        "high-dynamic-range": ".exr .hdr",
        "JPEG XL": ".jxl",
        "vector or document": ".ai .eps .pdf .svg",
        "layered drawing": ".kra .ora .xcf",
    }.items()
    for suffix in suffixes.split()
}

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
    return _index(file).slices


def stack_sizes(file: Path) -> list[int]:
    """Return the lengths of the axes that a TIFF's slices run along, such as time and depth."""
    series = _index(file).tiff.series[0]
    sizes = zip(series.axes, series.shape, strict=True)
    return [size for axis, size in sizes if axis not in "CYXS" and size > 1]


def has_rows_as_pages(series: tifffile.TiffPageSeries) -> bool:
    """tifffile, and so scikit-image, stores an (H, W, C) array as H pages and notes the shape."""
    if series.kind != "shaped" or series.axes != "QYX":
        return False
    return series.shape[2] < min(series.shape[:2]) and series.shape[2] <= _MOST_CHANNELS


@dataclass(frozen=True)
class _TiffIndex:
    """A closed TIFF that knows where its pages are, so that any slice takes the same time."""

    tiff: tifffile.TiffFile
    slices: Slices
    lock: Lock = field(default_factory=Lock)

    @contextmanager
    def reopened(self) -> Iterator[tifffile.TiffFile]:
        with self.lock:
            self.tiff.filehandle.open()
            try:
                yield self.tiff
            finally:
                self.tiff.filehandle.close()


def _index(file: Path) -> _TiffIndex:
    status = file.stat()
    return _read_index(file.absolute(), (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=32)
def _read_index(file: Path, version: tuple[int, ...]) -> _TiffIndex:
    with tifffile.TiffFile(file) as tiff:
        if not tiff.series:
            raise ValueError("the TIFF file is damaged or holds no image")
        if _lacks_pages(tiff):
            raise ValueError("the TIFF file is cut short: it lists pages that it does not hold")
        first, *others = tiff.series
        if has_rows_as_pages(first):
            check_size(*first.shape)
            return _TiffIndex(tiff, (tuple(range(first.shape[0])),))
        images = [first, *(one for one in others if not _is_preview(one.keyframe, first.keyframe))]
        slices = sorted(pages for series in images for pages in _series_slices(series))
        return _TiffIndex(tiff, tuple(slices))


def _lacks_pages(tiff: tifffile.TiffFile) -> bool:
    """tifffile stops at a link to a missing page, and would give a shorter stack."""
    last_link = tiff.pages.next_page_offset
    if last_link is None:
        return False
    tiff.filehandle.seek(last_link)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _is_preview(page: tifffile.TiffPage, first: tifffile.TiffPage) -> bool:
    share = page.imagelength * page.imagewidth / (first.imagelength * first.imagewidth or 1)
    if page.is_reduced or page.is_mask or page.is_subifd:
        return True
    if share <= _PREVIEW_SHARE:
        logger.warning("%s: a page far smaller than the first is left out", page.parent.filename)
    return share <= _PREVIEW_SHARE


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


_KINDS = tifffile.PHOTOMETRIC
_LOSSY = ("JPEG", "MPO", "WEBP", "HEIF", "AVIF")


@dataclass(frozen=True)
class Raster:
    """An image file's pixels as they are stored, and what is needed to interpret them."""

    colour: np.ndarray  # (H, W, C)
    alpha: np.ndarray | None = None
    indices: np.ndarray | None = None  # Into the palette, if there is one.
    orientation: int = 1  # The EXIF code.
    lossy: bool = False
    negative: bool = False  # `colour` is `inverted` from the stored values.
    nodata: float | None = None  # The value that a GeoTIFF gives to pixels that hold none.
    palette: np.ndarray | None = None  # (N, 3)
    valid: np.ndarray | None = None  # A GeoTIFF's mask or alpha band, which is 0 for nodata.


def inverted(values: np.ndarray) -> np.ndarray:
    """Exchange black and white."""
    return 1 - values if values.dtype.kind == "f" else ~values


def decode(path: Path) -> Raster:
    """Decode a file that holds one image, or a slice of a stack. Its size is checked first."""
    file, index = split_slice(path)
    suffix = file.suffix.lower()
    if suffix in UNREAD_FORMATS:
        raise _unread(f"{UNREAD_FORMATS[suffix]} files ({suffix})")
    with file.open("rb") as stream:
        head = stream.read(8)
    try:
        if is_tiff(file):
            return _decode_tiff(file, index)
        if head.startswith(b"\x93NUMPY"):
            return _decode_array(file)
        if head.endswith(b"ftyp"):
            from pillow_heif import register_heif_opener

            register_heif_opener()
        with Image.open(file) as picture:
            return _decode_file(picture, file)
    except UnidentifiedImageError:
        if suffix and suffix not in IMAGE_SUFFIXES:
            raise _unread(f"{suffix} files") from None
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
    lossy = picture.format in _LOSSY or picture.info.get("compression") == "jpeg"
    photometric = tags.get(ExifTags.Base.PhotometricInterpretation)
    negative = picture.format == "TIFF" and photometric == 0 and picture.mode in ("1", "L")
    palette = None if indices is None else np.array(picture.getpalette(), "u1").reshape(-1, 3)
    orientation = tags.get(ExifTags.Base.Orientation, 1)
    return Raster(colour, alpha, indices, orientation, lossy, negative, palette=palette)


def is_grey(colour: np.ndarray) -> bool:
    """Whether all channels are equal."""
    return bool((colour[..., 1:] == colour[..., :1]).all())


def _unread(files: str) -> ValueError:
    return ValueError(f"{files} are not read as images; export it as TIFF or PNG")


def _decode_array(file: Path) -> Raster:
    try:
        array = np.load(file, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        if "Python objects" in str(error):
            raise _unread("pickled objects, as in Cellpose's _seg.npy,") from None
        raise
    is_stack = array.ndim == 3 and array.shape[2] > _MOST_CHANNELS and len(array) != array.shape[1]
    if array.ndim not in (2, 3) or is_stack:
        raise ValueError(
            f"an array of shape {array.shape} is not one image, (H, W) or (H, W, C); "
            "save a stack or many channels as TIFF"
        )
    check_size(*array.shape)
    return Raster(np.atleast_3d(np.array(array)))


def _decode_file(picture: ImageFile.ImageFile, file: Path) -> Raster:
    check_size(picture.height, picture.width)
    # A camera's further pictures, a drawing's layers and a TIFF's other pages are not animation.
    is_still = picture.format in ("HEIF", "MPO", "PSD", "TIFF")
    if not is_still and getattr(picture, "n_frames", 1) > 1:
        raise ValueError("an animation, not one image; save each frame as a file")
    depth_mark = "'RGB', 65535" if picture.format == "PPM" else ";16"
    deep_colour = picture.mode in ("RGB", "RGBA") and depth_mark in str(picture.tile)
    raster = decode_picture(picture)
    if picture.format == "WEBP" and b"VP8L" in file.read_bytes()[: 2**16]:
        return replace(raster, lossy=False)
    if not (deep_colour and picture.format in ("PNG", "PPM")):
        return raster

    import cv2  # Pillow keeps only 8 bits of each colour.

    bgra = np.asarray(cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_UNCHANGED))
    alpha = bgra[..., 3] if bgra.shape[2] == 4 else None
    return Raster(bgra[..., 2::-1], alpha, orientation=raster.orientation)


def _decode_tiff(file: Path, number: int | None) -> Raster:
    index = _index(file)
    count = len(index.slices)
    if number is None and count > 1:
        raise ValueError(f"a stack of {count} slices, not one image; use read_stack")
    if number is not None and number >= count:
        raise ValueError(f"the stack has only {count} slices")
    with index.reopened() as tiff:
        parts = [_decode_page(tiff.pages[one].aspage(), file) for one in index.slices[number or 0]]
        if count == len(parts) == 1 and tiff.pages.first.is_geotiff:
            mask = mask_page(tiff)
            return replace(parts[0], valid=parts[0].alpha if mask is None else mask.asarray())
    if len(parts) == 1:
        return parts[0]
    planes = np.concatenate([part.colour for part in parts], axis=2)
    if number is None and has_rows_as_pages(tiff.series[0]):
        planes = np.moveaxis(planes, 2, 0)
    return Raster(planes, orientation=parts[0].orientation, nodata=parts[0].nodata)


def mask_page(tiff: tifffile.TiffFile) -> tifffile.TiffPage | None:
    """The page in which GDAL marks the first one's pixels that hold data, if there is one."""
    pages = (page.aspage() for page in tiff.pages)
    return next((page for page in pages if page.is_mask and not page.is_reduced), None)


def _decode_page(page: tifffile.TiffPage, file: Path) -> Raster:
    """tifffile gives the stored samples. Pillow converts the rarer kinds, such as CMYK."""
    kind, bits = page.photometric, page.bitspersample
    is_jpeg = page.compression == tifffile.COMPRESSION.JPEG
    has_palette = kind == _KINDS.PALETTE and page.samplesperpixel == 1
    is_plain = kind in (_KINDS.MINISBLACK, _KINDS.MINISWHITE, _KINDS.RGB) and bits not in (2, 4)
    if not (is_plain or has_palette or (kind == _KINDS.YCBCR and is_jpeg)):
        with Image.open(file) as picture:
            picture.seek(page.index)
            return _decode_file(picture, file)

    samples = page.asarray(squeeze=False)  # Planes, depth, height, width, interleaved samples.
    samples = np.moveaxis(samples[:, 0], 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    raster = Raster(
        samples * np.uint8(255) if bits == 1 else samples,
        orientation=int(page.tags.valueof("Orientation", 1)),
        lossy=is_jpeg,
        nodata=None if (text := page.tags.valueof("GDAL_NODATA")) is None else float(text),
    )
    if has_palette:
        indices = samples[..., 0].astype(np.uint8 if bits <= 8 else np.uint16)
        palette = (np.transpose(page.tags.valueof("ColorMap")) >> 8).astype(np.uint8)
        colour = palette[indices]
        colour = colour[..., :1] if is_grey(colour) else colour
        return replace(raster, colour=colour, indices=indices, palette=palette)
    # Writers tag any fourth channel as alpha, infrared too.
    if has_alpha(page) and is_alpha(samples[..., -1]):
        raster = replace(raster, colour=samples[..., :-1], alpha=samples[..., -1])
    if kind == _KINDS.MINISWHITE:
        return replace(raster, colour=inverted(raster.colour), negative=True, nodata=None)
    return raster


def has_alpha(page: tifffile.TiffPage) -> bool:
    if not page.extrasamples:  # OpenCV writes RGBA without the tag.
        return page.photometric == _KINDS.RGB and page.samplesperpixel == 4
    return len(page.extrasamples) == 1 and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNSPECIFIED
