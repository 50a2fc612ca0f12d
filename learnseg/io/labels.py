"""Reading labels as one value a pixel. What the values mean is decided in `learnseg.labels`."""

import os
from collections.abc import Sequence

import numpy as np

from learnseg._checks import full_scale
from learnseg.io.decoding import Raster, decode, inverted, is_grey
from learnseg.io.files import PathLike, reading
from learnseg.io.matlab import cell_maps, is_matlab, pick, read_variables
from learnseg.io.orientation import is_turned, swaps_sides, upright

# How far, as a share of full scale, rounding may move a blend of ink and page off their line.
_BLEND_TOLERANCE = 0.012


def label_values(raster: Raster) -> np.ndarray:
    """Return grey values, palette indices, the strength of a single ink, or an id a colour."""
    colour, alpha = raster.colour, raster.alpha
    if colour.shape[2] not in (1, 3):
        raise ValueError(
            f"a label has one value or colour a pixel, but this has shape {colour.shape}; "
            "several annotators are a list of labels"
        )
    if alpha is not None and alpha.min() == alpha.max():
        alpha = np.zeros_like(alpha) if alpha.max() == 0 else None
    if raster.indices is not None and _indices_are_classes(raster.indices, colour, alpha):
        return raster.indices
    if alpha is not None:
        return _layer_values(colour, alpha)
    if is_grey(colour):
        # ImageJ and tifffile store a mask's marks as high values, but have viewers show them black.
        return inverted(colour[..., 0]) if raster.negative else colour[..., 0]
    strength = _single_ink(colour, raster.lossy)
    return _colour_ids(colour) if strength is None else strength


def _indices_are_classes(indices: np.ndarray, colour: np.ndarray, alpha: np.ndarray | None) -> bool:
    """Optimisers and GIF writers order a palette freely, so only the background at 0 is trusted."""
    background = ~colour.any(axis=2) if alpha is None else alpha == 0
    return not is_grey(colour) and not indices[background].any()


def _layer_values(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """On a transparent layer, what was painted is marked, in black too."""
    paint = colour[alpha > alpha.max() / 2]
    if (paint == paint[:1]).all():
        return alpha
    ids = colour[..., 0] if is_grey(colour) else _colour_ids(colour)
    return np.where(alpha > 0, ids, 0)


def _single_ink(colour: np.ndarray, lossy: bool) -> np.ndarray | None:
    """Return the grey image that one coloured ink on a black or white page stands for."""
    white = full_scale(colour.dtype)
    planes = np.moveaxis(colour, 2, 0).copy()  # numpy is slow along a short last axis.
    on_white = np.mean(planes.min(axis=0) > white / 2) > 0.5
    if on_white:
        planes = white - planes
    inked = planes.any(axis=0)
    ink = planes[:, inked].astype(np.float32)
    amount = ink.max(axis=0)
    hue = ink[:, amount.argmax(), None] / amount.max()
    off_hue = np.abs(ink - hue * amount).max(axis=0) / white
    if lossy:  # Such formats smear colour around every stroke.
        is_single = np.count_nonzero(off_hue > 0.3) < 0.02 * inked.size
    else:
        is_single = off_hue.max() <= _BLEND_TOLERANCE
    if not is_single:
        return None
    strength = np.zeros(inked.shape, np.uint8)
    strength[inked] = np.rint(amount * (255 / amount.max()))
    return 255 - strength if on_white else strength


def _colour_ids(colour: np.ndarray) -> np.ndarray:
    """Number colours as 0xRRGGBB, so that a class has the same id in every file."""
    scale = 255 if colour.dtype.itemsize > 2 and colour.max() > 1 else full_scale(colour.dtype)
    levels = np.rint(colour * np.float32(255 / scale)).astype(np.int32)
    return levels[..., 0] << 16 | levels[..., 1] << 8 | levels[..., 2]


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
