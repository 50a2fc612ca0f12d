"""Reading and writing images."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from learnseg._checks import check_image, missing_pixels, over_white
from learnseg._lazy import LazySequence
from learnseg.io.decoding import Raster, decode, with_slices
from learnseg.io.files import PathLike, atomic_write, reading
from learnseg.io.orientation import upright


def read_image(path: PathLike) -> np.ndarray:
    """Read an image as a viewer shows it: upright, and on white where it is transparent.

    Parameters
    ----------
    path : path
        Grey, palette, RGB, RGBA or CMYK; 8-bit, 16-bit or float; a TIFF may have many channels.

    Returns
    -------
    ndarray of shape (H, W) or (H, W, C)
        In RGB order, with the file's dtype. If the file has pixels that are NaN or a GeoTIFF's
        nodata value, it is a masked array, which every method takes.

    Raises
    ------
    ValueError
        If the file is damaged, too large or a stack. The message starts with the path.

    Examples
    --------
    >>> write_image("a.png", np.zeros((4, 6, 3), np.uint8))
    >>> read_image("a.png").shape
    (4, 6, 3)
    """
    with reading(path) as file:
        return masked_pixels(decode(file))


def masked_pixels(raster: Raster) -> np.ndarray:
    """Return `shown_pixels`, as a masked array if some hold no data."""
    missing = nodata_pixels(raster.colour, raster.nodata, raster.valid)
    if missing is None:
        return shown_pixels(raster)
    stored = upright(over_white(raster.colour, raster.alpha), raster.orientation)
    mask = np.repeat(upright(missing, raster.orientation)[..., None], stored.shape[2], axis=2)
    image = np.ma.masked_array(stored, mask)
    return image[..., 0] if image.shape[2] == 1 else image


def nodata_pixels(
    image: np.ndarray, value: float | None, valid: np.ndarray | None
) -> np.ndarray | None:
    """Return which pixels of an (H, W, C) image are NaN, nodata or not `valid`."""
    if valid is not None:
        image = np.ma.masked_array(image, np.broadcast_to(valid[..., None] == 0, image.shape))
    if value is not None:
        # A real colour may have one band at 0 or 255, but none at -9999.
        bands = (np.all if 0 <= value <= 255 else np.any)(image == value, axis=2, keepdims=True)
        image = np.ma.masked_array(image, np.repeat(bands, image.shape[2], axis=2))
    return missing_pixels(image)


def read_stack(path: PathLike) -> Sequence[np.ndarray]:
    """Open a TIFF stack. Each slice is read by `read_image` when it is asked for.

    Parameters
    ----------
    path : path
        Any other image gives a sequence of one.

    Returns
    -------
    sequence of ndarray of shape (H, W) or (H, W, C)

    Examples
    --------
    >>> import tifffile
    >>> tifffile.imwrite("a.tif", np.zeros((5, 40, 60), np.uint16))
    >>> slices = read_stack("a.tif")
    >>> len(slices), slices[2].shape
    (5, (40, 60))
    """
    with reading(path) as file:
        return LazySequence(read_image, with_slices([file]))


def shown_pixels(raster: Raster) -> np.ndarray:
    """Return what `read_image` makes of a decoded file."""
    image = check_image(over_white(raster.colour, raster.alpha))
    return upright(image[..., 0] if image.shape[2] == 1 else image, raster.orientation)


def write_image(path: PathLike, image: np.ndarray, *, made_by: str | None = None) -> None:
    """Write an image atomically, in the format that the extension names.

    Parameters
    ----------
    path : path
    image : ndarray of shape (H, W) or (H, W, 3 or 4)
        uint8 and grey uint16 are written as they are; bool, and floats in [0, 1], as 8 bits.
    made_by : str, optional
        The command to name in a PNG's notes, under the key ``learnseg``.

    Examples
    --------
    >>> write_image("map.png", np.array([[0, 0.5, 1]]))
    >>> read_image("map.png").tolist()
    [[0, 128, 255]]
    """
    suffix = Path(path).suffix.lower()
    Image.preinit()  # The usual formats. Loading all of them takes as long as a detection.
    file_format = Image.EXTENSION.get(suffix) or Image.registered_extensions().get(suffix)
    if file_format not in Image.SAVE:
        raise ValueError(f"{path}: the extension names no image format; use .png")
    pixels = check_image(image)
    if pixels.dtype.kind in "bf" and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = np.rint(pixels * np.float32(255)).astype(np.uint8)
    channels = pixels.shape[2]
    if (pixels.dtype.name, channels) not in {
        ("uint8", 1),
        ("uint8", 3),
        ("uint8", 4),
        ("uint16", 1),
    }:
        raise ValueError(
            f"{path}: cannot write {pixels.dtype} of shape {pixels.shape}; "
            "use uint8, bool or floats in [0, 1] with 1, 3 or 4 channels, or grey uint16"
        )
    picture = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
    notes = PngImagePlugin.PngInfo()
    if made_by is not None:
        notes.add_text("learnseg", made_by)
    with atomic_write(path) as stream:
        # Run lengths make a PNG as small as zlib's usual search does, and sooner.
        picture.save(stream, file_format, pnginfo=notes, compress_type=zlib.Z_RLE)
