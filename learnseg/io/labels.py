"""Reading labels. What their values mean is decided in `learnseg.labels`."""

import logging
import os
from collections.abc import Sequence

import numpy as np

from learnseg.io.decoding import decode, upright
from learnseg.io.label_colours import label_values
from learnseg.io.matlab import cell_maps, is_matlab, pick, read_variables
from learnseg.io.reading import PathLike, reading

logger = logging.getLogger("learnseg")


def read_labels(
    path: PathLike | Sequence[PathLike], image: PathLike | None = None
) -> np.ndarray | list[np.ndarray]:
    """Read the labels of one image.

    Parameters
    ----------
    path : path or list of paths
        An image file, a Berkeley ``groundTruth`` file (its ``Boundaries``), or one file an
        annotator.
    image : path, optional
        The image that was labelled. The sizes are then checked, and labels that were drawn
        without regard to its EXIF rotation are turned with it.

    Returns
    -------
    ndarray of shape (H, W), or a list of them
        A list, one array an annotator, for a ``groundTruth`` file or a list of paths.
    """
    if not isinstance(path, str | os.PathLike):
        return _read_all(path, "Boundaries", image)
    maps, is_list = _read_maps(path, "Boundaries")
    maps = maps if image is None else _align(maps, path, image)
    return maps if is_list else maps[0]


def read_segmentations(path: PathLike | Sequence[PathLike]) -> list[np.ndarray]:
    """Read the segmentations of one image.

    Parameters
    ----------
    path : path or list of paths
        A ``groundTruth`` file (its ``Segmentation``), a ``segs`` file or a label image.

    Returns
    -------
    list of ndarray of shape (H, W)
    """
    return _read_all([path] if isinstance(path, str | os.PathLike) else path, "Segmentation", None)


def _read_all(paths: Sequence[PathLike], field: str, image: PathLike | None) -> list[np.ndarray]:
    found: list[np.ndarray] = []
    for path in paths:
        maps, _ = _read_maps(path, field)
        found += maps if image is None else _align(maps, path, image)
        if found[-1].shape != found[0].shape:
            raise ValueError(
                f"{path} is {_size(found[-1].shape)} but {paths[0]} is {_size(found[0].shape)}"
            )
    return found


def _read_maps(path: PathLike, field: str) -> tuple[list[np.ndarray], bool]:
    """Return the file's maps, and whether it is of a kind that holds several."""
    with reading(path) as file:
        if not is_matlab(file):
            raster = decode(file)
            return [upright(label_values(raster), raster.orientation)], False
        name, value = pick(read_variables(file), "groundTruth", "segs")
        return cell_maps(value, field if name == "groundTruth" else None), value.dtype.kind in "OV"


def _align(maps: list[np.ndarray], path: PathLike, image: PathLike) -> list[np.ndarray]:
    with reading(image) as file:
        raster = decode(file)
    stored = raster.colour.shape[:2]
    shown = stored[::-1] if raster.orientation in (5, 6, 7, 8) else stored
    if maps[0].shape == shown:
        if shown == stored and raster.orientation in range(2, 9):
            logger.warning(
                "%s has an EXIF rotation that keeps its size; %s is taken to be drawn on the "
                "image as viewers show it",
                image,
                path,
            )
        return maps
    if maps[0].shape == stored:
        return [upright(label, raster.orientation) for label in maps]
    raise ValueError(f"{path} is {_size(maps[0].shape)} but its image {image} is {_size(shown)}")


def _size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}×{shape[0]}"
