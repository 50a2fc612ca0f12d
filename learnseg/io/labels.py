"""Reading labels as one value a pixel. What the values mean is decided in `learnseg.labels`."""

import os
from collections.abc import Sequence

import numpy as np

from learnseg.io.decoding import decode
from learnseg.io.files import PathLike, reading
from learnseg.io.matlab import cell_maps, is_matlab, pick, read_variables
from learnseg.io.orientation import is_turned, swaps_sides, upright
from learnseg.io.paint import label_values


def read_labels(
    path: PathLike | Sequence[PathLike],
    image: PathLike | None = None,
    *,
    drawn_on: str | None = None,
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
    drawn_on : {"upright", "stored"}, optional
        Whether labels were drawn on `image` as viewers show it, or on its stored pixels. This is
        needed only for an EXIF rotation that keeps the image's size, such as a half turn.

    Returns
    -------
    ndarray of shape (H, W), or a list of them
        A list, one array an annotator, for a ``groundTruth`` file or a list of paths.

    Examples
    --------
    >>> from learnseg.io import write_image
    >>> write_image("label.png", np.uint8([[0, 1, 2]]))
    >>> read_labels("label.png")
    array([[0, 1, 2]], dtype=uint8)
    """
    if drawn_on not in (None, "upright", "stored"):
        raise ValueError(f"drawn_on must be 'upright' or 'stored', not {drawn_on!r}")
    if drawn_on and image is None:
        raise ValueError("drawn_on needs the image that was labelled")
    if not isinstance(path, str | os.PathLike):
        return _read_all(path, "Boundaries", image, drawn_on)
    maps, is_list = _read_maps(path, "Boundaries", image, drawn_on)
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

    Examples
    --------
    >>> from learnseg.io import write_image
    >>> write_image("a.png", np.uint8([[1, 1, 2]]))
    >>> read_segmentations("a.png")
    [array([[1, 1, 2]], dtype=uint8)]
    """
    return _read_all([path] if isinstance(path, str | os.PathLike) else path, "Segmentation")


def _read_all(
    paths: Sequence[PathLike],
    field: str,
    image: PathLike | None = None,
    drawn_on: str | None = None,
) -> list[np.ndarray]:
    found: list[np.ndarray] = []
    for path in paths:
        found += _read_maps(path, field, image, drawn_on)[0]
        if found[-1].shape != found[0].shape:
            raise ValueError(
                f"{path} is {_size(found[-1].shape)} but {paths[0]} is {_size(found[0].shape)}"
            )
    return found


def _read_maps(
    path: PathLike, field: str, image: PathLike | None = None, drawn_on: str | None = None
) -> tuple[list[np.ndarray], bool]:
    """Return the file's upright maps, and whether it is of a kind that holds several."""
    with reading(path) as file:
        if is_matlab(file):
            name, value = pick(read_variables(file), "groundTruth", "segs")
            maps = cell_maps(value, field if name == "groundTruth" else None)
            is_list, orientation = value.dtype.kind in "OV", 1
        else:
            raster = decode(file)
            maps, is_list, orientation = [label_values(raster)], False, raster.orientation
    if image is not None:
        orientation = _aligning_turn(maps[0], orientation, path, image, drawn_on)
    return [upright(label, orientation) for label in maps], is_list


def _aligning_turn(
    label: np.ndarray, own: int, path: PathLike, image: PathLike, drawn_on: str | None
) -> int:
    """Return the orientation that lays a label, tagged with `own`, on its upright image."""
    with reading(image) as file:
        raster = decode(file)
    stored, turn = raster.colour.shape[:2], raster.orientation
    shown = stored[::-1] if swaps_sides(turn) else stored
    if is_turned(turn) and not is_turned(own) and label.shape == shown == stored:
        if drawn_on is None and not np.array_equal(label, upright(label, turn)):
            raise ValueError(
                f"{image} has an EXIF rotation that keeps its size, so it is unclear which way up "
                f"{path} was drawn; give drawn_on='upright' if it was on the image as viewers show "
                "it and drawn_on='stored' if not, or save the image with no EXIF rotation"
            )
        return turn if drawn_on == "stored" else 1
    # Editors that turn the pixels upright may still copy the photograph's tag to the label.
    for orientation in (own, turn, 1 if own == turn else own):
        if (label.shape[::-1] if swaps_sides(orientation) else label.shape) == shown:
            return orientation
    size = _size(upright(label, own).shape)
    raise ValueError(f"{path} is {size} but its image {image} is {_size(shown)}")


def _size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}×{shape[0]}"
