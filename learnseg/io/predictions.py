"""Reading and writing a detector's output, in the forms that the Berkeley benchmark takes."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from learnseg._checks import MAX_VALUES, check_image
from learnseg.io.decoding import decode, is_grey
from learnseg.io.files import PathLike, atomic_write, reading
from learnseg.io.images import masked_pixels, shown_pixels
from learnseg.io.matlab import cell_maps, is_matlab, pick, read_variables

_ROUNDING = 1e-6  # How far arithmetic may carry a probability outside [0, 1].


def as_soft_map(prediction: ArrayLike) -> NDArray[np.floating]:
    """Return a 2-D float map in [0, 1]. uint8 and uint16 are scaled, unless they hold only 0/1."""
    array = (
        check_image(prediction) if isinstance(prediction, Image.Image) else np.asarray(prediction)
    )
    if array.ndim == 3 and array.shape[2] in (1, 3) and is_grey(array):
        array = array[..., 0]
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"a boundary map must be 2-D and not empty, but has shape {array.shape}")
    if array.dtype.kind not in "buif":
        raise ValueError(f"a boundary map must hold real numbers, not {array.dtype}")
    low, high = float(array.min()), float(array.max())
    if np.isnan(high):
        raise ValueError("the boundary map holds NaN")
    if array.dtype.kind == "u" and array.itemsize <= 2 and high > 1:
        return array / np.iinfo(array.dtype).max
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise ValueError(
            f"the boundary map ({array.dtype}) runs from {low:g} to {high:g}; scale it to [0, 1], "
            "or give it as uint8 or uint16"
            + (". A network's logits need a sigmoid" if low < 0 else "")
        )
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float32)


# Hierarchies lie in this subfolder of their maps, so that each folder has one file an image.
HIERARCHY_FOLDER = "ucm2"
# A MATLAB file starts with 116 bytes of free text.
_OWN_HEADER = b"MATLAB 5.0 MAT-file, written by learnseg".ljust(116)


def read_prediction(path: PathLike) -> np.ndarray | list[np.ndarray]:
    """Read a boundary map or a list of segmentations.

    Parameters
    ----------
    path : path
        A lossless grey image, a ``.npy`` file, or a MATLAB file with ``ucm2``, ``segs`` or a
        single matrix.

    Returns
    -------
    ndarray of shape (H, W), or a list of them
        A map with the file's dtype, which gives its range; for ``segs``, a list of segmentations.

    Examples
    --------
    >>> write_ucm("a.mat", np.zeros((9, 13)))
    >>> read_prediction("a.mat").shape
    (4, 6)
    """
    with reading(path) as file:
        if file.suffix.lower() == ".npy":
            return read_array(file)
        if is_matlab(file):
            name, value = pick(read_variables(file), "ucm2", "segs")
            if name == "segs":
                return cell_maps(value)
            return np.ascontiguousarray(check_ucm(value)[2::2, 2::2]) if name == "ucm2" else value
        raster = decode(file)
        # Nothing is found where a file says that it has no data. Any other NaN is a fault.
        pixels = shown_pixels(raster) if raster.nodata is None else masked_pixels(raster)
        image = np.atleast_3d(np.ma.filled(pixels, 0))
    if raster.lossy:
        raise ValueError(
            f"{path}: the map is saved as JPEG or lossy WebP, whose ripples count as false "
            "boundaries and lower the score; save the detector's output as PNG"
        )
    if not is_grey(image):
        raise ValueError(f"{path}: a boundary map must be grey, but this image is in colour")
    return np.ascontiguousarray(image[..., 0])


def read_array(file: Path) -> np.ndarray:
    """Read a ``.npy`` file, less the leading axes of length 1 that a network's output has."""
    stored = np.lib.format.open_memmap(file, "r")  # So that the size is known before it is read.
    while stored.ndim > 2 and len(stored) == 1:
        stored = stored[0]
    if stored.size > MAX_VALUES:
        raise ValueError(
            f"an array of shape {stored.shape} is over the limit of {MAX_VALUES:,} values"
        )
    return np.array(stored, stored.dtype.newbyteorder("="), order="C")


def read_ucm(path: PathLike) -> np.ndarray:
    """Read a whole ultrametric contour map.

    Parameters
    ----------
    path : path
        A MATLAB file with ``ucm2``.

    Returns
    -------
    ndarray of shape (2H + 1, 2W + 1)

    Examples
    --------
    >>> write_ucm("a.mat", np.zeros((9, 13)))
    >>> read_ucm("a.mat").shape
    (9, 13)
    """
    with reading(path) as file:
        return np.ascontiguousarray(check_ucm(pick(read_variables(file), "ucm2")[1]))


def read_regions(path: PathLike) -> np.ndarray | list[np.ndarray]:
    """Read a hierarchy or a list of segmentations.

    Parameters
    ----------
    path : path
        A MATLAB file with ``ucm2`` or ``segs``.

    Returns
    -------
    ndarray of shape (2H + 1, 2W + 1), or a list of ndarray of shape (H, W)

    Examples
    --------
    >>> write_ucm("a.mat", np.zeros((9, 13)))
    >>> read_regions("a.mat").shape
    (9, 13)
    """
    with reading(path) as file:
        if not is_matlab(file):
            raise ValueError(
                "region scores need ucm2 or segs files, such as `learnseg edges --regions` writes, "
                "and not images"
            )
        name, value = pick(read_variables(file), "ucm2", "segs")
        return cell_maps(value) if name == "segs" else np.ascontiguousarray(check_ucm(value))


def write_ucm(path: PathLike, ucm2: np.ndarray) -> None:
    """Write an ultrametric contour map atomically, as the variable ``ucm2`` of a MATLAB file.

    Parameters
    ----------
    path : path
    ucm2 : ndarray of shape (2H + 1, 2W + 1)

    Examples
    --------
    >>> write_ucm("a.mat", np.zeros((9, 13)))
    >>> read_ucm("a.mat").shape
    (9, 13)
    """
    from scipy.io import savemat

    check_ucm(ucm2)
    with atomic_write(path) as stream:
        savemat(stream, {"ucm2": ucm2}, do_compression=True)
        stream.seek(0)
        stream.write(_OWN_HEADER)


def check_ucm(ucm: np.ndarray) -> np.ndarray:
    """Return `ucm` if it has the layout of a ``ucm2``."""
    if ucm.ndim != 2 or not all(side % 2 and side > 1 for side in ucm.shape):
        raise ValueError(f"ucm2 must have shape (2H + 1, 2W + 1), not {ucm.shape}")
    if ucm.dtype.kind not in "biuf" or not np.isfinite([ucm.min(), ucm.max()]).all():
        raise ValueError("ucm2 must hold real numbers, and no NaN or infinite values")
    return ucm
