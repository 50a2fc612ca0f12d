"""Checks on images, graphs, parameters and stored arrays, with errors that name the cause."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from sklearn.utils import check_scalar

MAX_PIXELS = 150_000_000
MAX_CHANNELS = 4096
MAX_VALUES = 2_000_000_000  # In all channels of an image, or all arrays of a MATLAB file.
_COLOUR_CHANNELS = (1, 3, 4)
# A last axis longer than this is taken for a side of the image when the first could be colour.
_USUAL_CHANNELS = 16
# Numba lacks half and long floats, and makes floats of uint64 indices.
_DTYPES: dict[type, tuple[str, ...]] = {
    int: ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"),
    float: ("float32", "float64"),
    np.float16: ("float16", "float32", "float64"),
}


def require(condition: object, fault: str) -> None:
    """Raise a ValueError that states `fault` unless `condition` holds."""
    if not condition:
        raise ValueError(fault)


def check_image(image: Any) -> np.ndarray:
    """Return `image` as an (H, W, C) array of its own dtype, without a copy where possible.

    A masked pixel repeats the nearest valid one, which adds no value to the range and no edge.
    """
    if isinstance(image, str | os.PathLike):
        raise TypeError(f"expected an image but got the path {str(image)!r}; use read_image first")
    if isinstance(image, Image.Image):
        check_size(image.height, image.width)
        image = over_white(*split_picture(image))
    elif isinstance(image, Sequence) and len(image) and np.ndim(image[0]) >= 2:
        raise ValueError(f"expected one image but got a list of {len(image)}")
    elif is_lazy(image) and image.ndim in (2, 3):
        check_size(*image.shape)  # Before it is all computed.
        image = image.compute()
    array = np.asarray(image)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"an image must hold real numbers, not {array.dtype}")
    if array.ndim not in (2, 3):
        raise ValueError(f"expected one image, (H, W) or (H, W, C), but got shape {array.shape}")
    array = np.atleast_3d(array)
    height, width, channels = array.shape
    check_size(height, width)
    if channels == 0:
        raise ValueError("the image is empty (no channels)")
    if height in _COLOUR_CHANNELS and channels > _USUAL_CHANNELS:
        raise ValueError(
            f"shape {array.shape} looks channels-first; use np.moveaxis(image, 0, -1) for (H, W, C)"
        )
    if np.ma.isMaskedArray(image) and (missing := missing_pixels(image)) is not None:
        array = _filled(array, missing)
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        raise ValueError(
            "the image holds NaN or infinite values; if they mean no data, pass "
            "np.ma.masked_invalid(image)"
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def is_lazy(image: Any) -> bool:
    """Whether this is a Dask array, without importing Dask."""
    return hasattr(type(image), "map_overlap")


def missing_pixels(image: Any) -> np.ndarray | None:
    """Return which pixels are masked, NaN or infinite in any channel, or None if none is."""
    image = masking_nan(image)
    if not np.ma.is_masked(image):
        return None
    return np.asarray(np.atleast_3d(image.mask).any(axis=2))


def masking_nan(image: Any) -> Any:
    """Return an array that holds NaN or infinity as a masked one, and anything else as it is."""
    is_float = isinstance(image, np.ndarray) and image.dtype.kind == "f"
    if not is_float or np.isfinite(np.asarray(image)).all():
        return image
    return np.ma.masked_array(image, ~np.isfinite(np.asarray(image)))


def _filled(image: np.ndarray, missing: np.ndarray) -> np.ndarray:
    from scipy.ndimage import distance_transform_edt

    if missing.all():
        return np.zeros_like(image)
    rows, columns = distance_transform_edt(missing, return_distances=False, return_indices=True)
    filled = image.copy()
    filled[missing] = image[rows[missing], columns[missing]]
    return filled


def check_size(height: int, width: int, channels: int = 1) -> None:
    """Refuse an image that is empty or over a limit."""
    if height == 0 or width == 0:
        raise ValueError(f"the image is empty ({width}×{height} pixels)")
    if height * width > MAX_PIXELS:
        raise ValueError(
            f"the image has {width}×{height} pixels, over the limit of "
            f"{MAX_PIXELS // 10**6} megapixels"
        )
    if channels > MAX_CHANNELS or height * width * channels > MAX_VALUES:
        raise ValueError(
            f"the image has {channels} channels of {width}×{height} pixels, over the limit of "
            f"{MAX_CHANNELS} channels or {MAX_VALUES:,} values"
        )


def check_sequence(items: Any, name: str) -> Sequence[Any]:
    """Return `items` as a sequence of at least one item. A lazy sequence stays lazy."""
    if isinstance(items, str | os.PathLike):
        raise TypeError(f"{name} must be a list of arrays, not the path {str(items)!r}")
    if isinstance(items, Image.Image) or _is_one_image(items):
        raise ValueError(f"{name} must be a list, but this is one image; wrap it as [image]")
    if isinstance(items, Mapping) or not isinstance(items, Iterable):
        raise TypeError(f"{name} must be a list, not {type(items).__name__}")
    sequence: Any = items if isinstance(items, Sequence | np.ndarray) else list(items)
    if len(sequence) == 0:
        raise ValueError(f"{name} is empty")
    return sequence


def check_ranges(model: object, ranges: Mapping[str, tuple[type, float, float]]) -> None:
    """Require each named parameter to be of a kind, and from a least to a greatest value."""
    for name, (kind, least, most) in ranges.items():
        check_scalar(getattr(model, name), name, kind, min_val=least, max_val=most)
        require(np.isfinite(getattr(model, name)), f"{name} must be a number")


def check_edges(edges: ArrayLike, n_nodes: int) -> np.ndarray:
    """Return a graph's edges as a read-only (m, 2) array."""
    array = check_integer_pairs(edges, "edges")
    if ((array < 0) | (array >= n_nodes)).any():
        raise ValueError(f"edges must name nodes from 0 to {n_nodes - 1}")
    if (loops := array[:, 0] == array[:, 1]).any():
        raise ValueError(f"edge {loops.argmax()} joins a node to itself")
    return array


def check_integer_pairs(pairs: ArrayLike, name: str) -> np.ndarray:
    """Return a read-only (n, 2) int64 copy."""
    array = np.asarray(pairs)
    if array.size and (array.shape[1:] != (2,) or array.dtype.kind not in "iu"):
        raise ValueError(
            f"{name} must be integers of shape (n, 2), not {array.dtype} {array.shape}"
        )
    if array.size and max(-int(array.min()), int(array.max())) >= 2**31:
        raise ValueError(f"{name} must be smaller than 2**31")
    # Kernels index with these, so they are copied and locked.
    array = array.reshape(-1, 2).astype(np.int64, order="C")
    array.flags.writeable = False
    return array


def require_table(
    name: str,
    table: np.ndarray,
    shape: tuple[int, ...],
    kind: type[int] | type[float] | type[np.float16],
    lowest: float = -np.inf,
    highest: float = np.inf,
) -> None:
    """Require an array of this shape whose values are finite, of this kind and within bounds.

    Kernels index with stored arrays unchecked, so a bad one must not get in.
    """
    require(
        isinstance(table, np.ndarray)
        and table.shape == shape
        and table.dtype.name in _DTYPES[kind],
        f"{name} must be an array of {kind.__name__} with shape {shape}",
    )
    require(
        (np.isfinite(table) & (table >= lowest) & (table <= highest)).all(),
        f"{name} must be finite and lie in [{lowest}, {highest}]",
    )


def without_alpha(image: Any) -> np.ndarray:
    """Return `check_image`, laid on white as files are if its last of 2 or 4 channels is alpha."""
    image = check_image(image)
    if image.shape[2] not in (2, 4):
        return image
    colour, last = image[..., :-1], image[..., -1]
    if image.itemsize > 2 and last.max() == 255 and image.min() >= 0 and image.max() == 255:
        colour, last = np.rint(colour).astype(np.uint8), np.rint(last).astype(np.uint8)
    return over_white(colour, last) if last.any() and is_alpha(last) else image


def _is_one_image(items: Any) -> bool:
    if not isinstance(items, np.ndarray) or items.dtype == object:
        return False
    return items.ndim == 2 or (items.ndim == 3 and items.shape[2] <= 4)


def split_picture(picture: Image.Image) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a Pillow image's grey or RGB values as (H, W, C), and its alpha if it has any."""
    if picture.mode == "F" or picture.mode.startswith("I"):
        values = np.atleast_3d(np.array(picture))
        # Pillow widens some 16-bit files to int32, and the dtype is what gives the range.
        if picture.mode != "F" and values.min() >= 0 and values.max() < 2**16:
            values = values.astype(np.uint16)
        return values, None
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if not picture.has_transparency_data:
        return np.atleast_3d(np.array(picture.convert(mode))), None
    values = np.array(picture.convert(mode + "A"))
    return values[..., :-1], values[..., -1]


def full_scale(dtype: np.dtype) -> int:
    """The value of white in this dtype."""
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def is_alpha(channel: np.ndarray) -> bool:
    """Whether a last channel is transparency, which is mostly clear or opaque, and not data."""
    return bool(np.mean((channel == 0) | (channel == full_scale(channel.dtype))) > 0.5)


def over_white(colour: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    """Lay an image on white, as viewers do: the values under transparent pixels are arbitrary."""
    white = full_scale(colour.dtype)
    if alpha is None or alpha.min() == white:
        return colour
    opacity = alpha[..., None] / np.float32(white)
    blend = colour * opacity + white * (1 - opacity)
    return (blend if colour.dtype.kind == "f" else np.rint(blend)).astype(colour.dtype)


def paired(images: Any, labels: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    """Return the images and the labels as sequences of one length."""
    images, labels = check_sequence(images, "images"), check_sequence(labels, "labels")
    require(len(images) == len(labels), f"there are {len(images)} images but {len(labels)} labels")
    return images, labels
