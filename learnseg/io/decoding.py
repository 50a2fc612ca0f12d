"""The one decoder behind images, labels and predictions."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from learnseg._checks import MAX_PIXELS, check_size, full_scale, split_picture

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


def decode(file: Path) -> Raster:
    """Decode a file that holds one image. Its size is checked first."""
    with file.open("rb") as stream:
        is_tiff = stream.read(2) in (b"II", b"MM")
    if is_tiff:
        with tifffile.TiffFile(file) as tiff:
            channel_axis = _channel_axis(tiff)
            if _holds_plain_samples(tiff.series[0].keyframe):
                return _decode_samples(tiff.series[0], channel_axis)
            if tiff.series[0].ndim > len(tiff.series[0].keyframe.shape):
                raise ValueError("channels stored as pages must be uncompressed or use Deflate")
    try:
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
    lossy = picture.format in ("JPEG", "MPO", "WEBP")
    photometric = tags.get(ExifTags.Base.PhotometricInterpretation)
    negative = picture.format == "TIFF" and photometric == 0 and picture.mode in ("1", "L")
    return Raster(colour, alpha, indices, tags.get(ExifTags.Base.Orientation, 1), lossy, negative)


def is_grey(colour: np.ndarray) -> bool:
    """Whether all channels are equal."""
    return bool((colour[..., 1:] == colour[..., :1]).all())


def upright(array: np.ndarray, orientation: int) -> np.ndarray:
    """Turn stored pixels the way a viewer shows them, given their EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        array = array[:, ::-1]
    if orientation in (3, 4, 7, 8):
        array = array[::-1]
    return np.ascontiguousarray(array)


def _decode_file(picture: ImageFile.ImageFile, file: Path) -> Raster:
    check_size(picture.height, picture.width)
    # The further frames of a camera's JPEG, and the pages of a TIFF that got here, are previews.
    if picture.format not in ("MPO", "TIFF") and getattr(picture, "n_frames", 1) > 1:
        raise ValueError("an animation, not one image; save each frame as a file")
    deep_colour = picture.mode in ("RGB", "RGBA") and ";16" in str(picture.tile)
    raster = decode_picture(picture)
    if not (deep_colour and picture.format in ("PNG", "TIFF")):
        return raster

    import cv2  # Pillow keeps only 8 bits of each colour.

    bgra = np.asarray(cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_UNCHANGED))
    alpha = bgra[..., 3] if bgra.shape[2] == 4 else None
    return Raster(bgra[..., 2::-1], alpha, orientation=raster.orientation)


def _channel_axis(tiff: tifffile.TiffFile) -> int | None:
    """Find a TIFF's axis of channels, refusing stacks and oversize images."""
    if not tiff.series:
        raise ValueError("the TIFF file is damaged or holds no image")
    series = tiff.series[0]
    others = [axis for axis, name in enumerate(series.axes) if name not in "YX"]
    # tifffile, and so scikit-image, stores an (H, W, C) array as H pages and notes the shape.
    if series.kind == "shaped" and series.axes == "QYX" and series.shape[2] < min(series.shape[:2]):
        others = [2] if series.shape[2] <= 32 else others
    slices = sum(other.shape == series.shape for other in tiff.series)
    for axis in others:
        if axis != others[-1] or (axis != 2 and series.axes[axis] not in "CS"):
            slices *= series.shape[axis]
    if slices > 1:
        raise ValueError(f"a stack of {slices} slices, not one image; save each slice as a file")
    check_size(*[side for axis, side in enumerate(series.shape) if axis not in others])
    return others[-1] if others else None


def _holds_plain_samples(page: tifffile.TiffPage) -> bool:
    """Whether to use tifffile, which has every dtype and any number of channels.

    Pillow has the palettes, CMYK, LZW and JPEG that tifffile lacks.
    """
    if page.photometric == _GREY and page.samplesperpixel > 2:
        return True
    return (
        page.photometric in (_GREY, _RGB)
        and page.bitspersample in (8, 16, 32, 64)
        and page.compression in tifffile.TIFF.DECOMPRESSORS
        and page.predictor in (1, 2)
    )


def _decode_samples(series: tifffile.TiffPageSeries, channel_axis: int | None) -> Raster:
    page, samples = series.keyframe, series.asarray()
    if channel_axis is not None:
        samples = np.moveaxis(samples, channel_axis, -1)
    samples = np.atleast_3d(samples)
    orientation = int(page.tags.valueof("Orientation", 1))
    # Writers tag any fourth channel as alpha, infrared too; real alpha is mostly clear or opaque.
    if len(page.extrasamples) == 1 and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNSPECIFIED:
        last = samples[..., -1]
        if np.mean((last == 0) | (last == full_scale(last.dtype))) > 0.5:
            return Raster(samples[..., :-1], last, orientation=orientation)
    return Raster(samples, orientation=orientation)
