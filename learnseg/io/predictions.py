"""Reading a detector's output, in the forms that the Berkeley benchmark takes."""

import numpy as np

from learnseg._checks import check_image
from learnseg.io.decoding import is_grey
from learnseg.io.images import read_image
from learnseg.io.matlab import cell_maps, is_matlab, pick, read_variables
from learnseg.io.reading import PathLike, reading


def read_prediction(path: PathLike) -> np.ndarray | list[np.ndarray]:
    """Read a boundary map or a list of segmentations.

    Parameters
    ----------
    path : path
        A grey image, or a MATLAB file with ``ucm2``, ``segs`` or a single matrix.

    Returns
    -------
    ndarray of shape (H, W), or a list of them
        A map with the file's dtype, which gives its range; for ``segs``, a list of segmentations.
    """
    with reading(path) as file:
        if is_matlab(file):
            name, value = pick(read_variables(file), "ucm2", "segs")
            if name == "segs":
                return cell_maps(value)
            return np.ascontiguousarray(_check_ucm(value)[2::2, 2::2]) if name == "ucm2" else value
    image = np.atleast_3d(read_image(path))
    if not is_grey(image):
        raise ValueError(f"{path}: a boundary map must be grey, but this image is in colour")
    return np.ascontiguousarray(image[..., 0])


def read_ucm(path: PathLike) -> np.ndarray:
    """Read a whole ultrametric contour map.

    Parameters
    ----------
    path : path
        A MATLAB file with ``ucm2``.

    Returns
    -------
    ndarray of shape (2H + 1, 2W + 1)
    """
    with reading(path) as file:
        return np.ascontiguousarray(_check_ucm(pick(read_variables(file), "ucm2")[1]))


def _check_ucm(ucm: np.ndarray) -> np.ndarray:
    check_image(ucm)
    if ucm.ndim != 2 or not all(side % 2 and side > 1 for side in ucm.shape):
        raise ValueError(f"ucm2 must have shape (2H + 1, 2W + 1), not {ucm.shape}")
    return ucm
