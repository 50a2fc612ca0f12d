"""Reading and writing images."""

from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from learnseg._checks import check_image, over_white
from learnseg.io.atomic import atomic_write
from learnseg.io.decoding import decode, upright
from learnseg.io.reading import PathLike, reading

_SOFTWARE = "learnseg"


def read_image(path: PathLike) -> np.ndarray:
    """Read an image as a viewer shows it: upright, and on white where it is transparent.

    Parameters
    ----------
    path : path
        Grey, palette, RGB, RGBA or CMYK; 8-bit, 16-bit or float; a TIFF may have many channels.

    Returns
    -------
    ndarray of shape (H, W) or (H, W, C)
        In RGB order, with the file's dtype.

    Raises
    ------
    ValueError
        If the file is damaged, too large or a stack. The message starts with the path.
    """
    with reading(path) as file:
        raster = decode(file)
        image = check_image(over_white(raster.colour, raster.alpha))
    return upright(image[..., 0] if image.shape[2] == 1 else image, raster.orientation)


def write_image(path: PathLike, image: np.ndarray) -> None:
    """Write an image atomically, in the format that the extension names.

    Parameters
    ----------
    path : path
    image : ndarray of shape (H, W) or (H, W, 3 or 4)
        uint8 and grey uint16 are written as they are; bool, and floats in [0, 1], as 8 bits.
    """
    file_format = Image.registered_extensions().get(Path(path).suffix.lower())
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
    notes.add_text("Software", _SOFTWARE)
    with atomic_write(path) as stream:
        picture.save(stream, file_format, pnginfo=notes)


def is_own_image(path: PathLike) -> bool:
    """Whether this is a PNG from `write_image`, which a later run may safely replace."""
    try:
        with Image.open(path) as picture:
            return picture.info.get("Software") == _SOFTWARE
    except OSError:
        return False
