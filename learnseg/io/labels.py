"""Reading labels as one value a pixel. What the values mean is decided in `learnseg.labels`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from learnseg.io.class_names import mask_names
from learnseg.io.coco import coco_drawing, is_coco
from learnseg.io.decoding import decode, split_slice
from learnseg.io.files import PathLike, file_version, naming, reading
from learnseg.io.folders import SHAPE_SUFFIXES
from learnseg.io.legend import Label, LabelOptions, ask, with_legend, with_void
from learnseg.io.matlab import cell_maps, has_field, is_matlab, pick, read_variables
from learnseg.io.orientation import is_turned, swaps_sides, upright
from learnseg.io.paint import label_values
from learnseg.io.shapes import read_drawing

# Berkeley's, and the Semantic Boundaries Dataset's.
_STRUCTURES = ("groundTruth", "GTinst", "GTcls")


@dataclass(frozen=True)
class Canvas:
    """The image that a label was drawn on."""

    path: Path

    def measure(self) -> tuple[tuple[int, int], int]:
        """Its upright height and width, and its EXIF orientation."""
        return _measure(self.path, file_version(self.path))

    @property
    def is_checked(self) -> bool:
        """Whether a label of pixels must be laid on it."""
        return True


@lru_cache(maxsize=4096)
def _measure(path: Path, version: object) -> tuple[tuple[int, int], int]:
    with reading(path) as file:
        raster = decode(file)
    height, width = raster.colour.shape[:2]
    turn = raster.orientation
    return ((width, height) if swaps_sides(turn) else (height, width)), turn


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
        An image or ``.npy`` file; a Berkeley ``groundTruth`` file (its ``Boundaries``); polygons
        or run lengths from COCO, LabelMe or YOLO (their objects, numbered); or one file an
        annotator.
    image : path, optional
        The image that was labelled. The sizes are then checked, and labels that were drawn
        without regard to its EXIF rotation are turned with it. COCO and YOLO need it.
    drawn_on : {"upright", "stored"}, optional
        Whether labels were drawn on `image` as viewers show it, or on its stored pixels. This is
        needed only for an EXIF rotation that keeps the image's size, such as a half turn.

    Returns
    -------
    ndarray of shape (H, W), or a list of them
        A list, one array an annotator, for a ``groundTruth`` file or a list of paths. An array
        remembers its file's palette and class names, for `learnseg.labels.read_classes`.

    Examples
    --------
    >>> from learnseg.io import write_image
    >>> write_image("label.png", np.uint8([[0, 1, 2]]))
    >>> read_labels("label.png")
    array([[0, 1, 2]], dtype=uint8)
    """
    if LabelOptions(drawn_on=drawn_on).drawn_on and image is None:
        raise ValueError("drawn_on needs the image that was labelled")
    canvas = None if image is None else Canvas(Path(image))
    if isinstance(path, str | os.PathLike):
        maps, is_list = read_maps(Path(path), canvas, drawn_on)
        return maps if is_list else maps[0]
    found: list[np.ndarray] = []
    for file in path:
        found += read_maps(Path(file), canvas, drawn_on)[0]
        if found[-1].shape != found[0].shape:
            raise ValueError(
                f"{file} is {_size(found[-1].shape)} but {path[0]} is {_size(found[0].shape)}"
            )
    return found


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
    found = []
    for file in [path] if isinstance(path, str | os.PathLike) else path:
        for label in read_maps(Path(file), None, None)[0]:
            regions = getattr(label, "segmentation", None)
            if regions is None and isinstance(label, Label) and is_matlab(Path(file)):
                raise ValueError(
                    f"{file}: groundTruth must hold structures with the field Segmentation"
                )
            found.append(label if regions is None else regions)
    return found


def read_maps(
    path: Path, canvas: Canvas | None, drawn_on: str | None
) -> tuple[list[np.ndarray], bool]:
    """Return a file's upright maps, and whether it is of a kind that holds several."""
    orientation, is_list = 1, False
    if path.suffix.lower() in SHAPE_SUFFIXES:
        drawing = (
            coco_drawing(path, canvas.path if canvas else None)
            if is_coco(path)
            else read_drawing(path)
        )
        size = None if canvas is None else canvas.measure()[0]
        if size and canvas and drawn_on == "stored" and swaps_sides(canvas.measure()[1]):
            size = size[::-1]
        with naming(path):
            maps = [drawing.label(size)]
        drawn_on = drawn_on or ("upright" if drawing.upright else None)
    elif is_matlab(path):
        with reading(path):
            maps, is_list = _matlab_maps(path)
    else:
        with reading(path):
            raster = decode(path)
            label, orientation = label_values(raster), raster.orientation
        # Tools that rasterise shapes tag the background, 0, as nodata.
        if raster.nodata and label.dtype == raster.colour.dtype:
            label = with_void(label, label == raster.nodata)
        names = mask_names(split_slice(path)[0])
        maps = [with_legend(label, **names) if names else label]
    if canvas is not None and canvas.is_checked:
        orientation = _aligning_turn(maps[0], orientation, path, canvas, drawn_on)
    return [_turned(label, orientation) for label in maps], is_list


def _matlab_maps(file: Path) -> tuple[list[np.ndarray], bool]:
    name, value = pick(read_variables(file), *_STRUCTURES, "segs")
    is_list = value.dtype.kind in "OV"
    if name not in _STRUCTURES or not is_list:
        return cell_maps(value), is_list
    has_regions = has_field(value, "Segmentation")
    if name != "groundTruth" or (has_regions and not has_field(value, "Boundaries")):
        return cell_maps(value, "Segmentation"), name == "groundTruth"
    lines: list[Any] = [with_legend(one) for one in cell_maps(value, "Boundaries")]
    for one, regions in zip(
        lines, cell_maps(value, "Segmentation") if has_regions else (), strict=False
    ):
        one.segmentation = regions
    return lines, True


def _turned(label: np.ndarray, orientation: int) -> np.ndarray:
    turned: Any = upright(label, orientation)
    if (regions := getattr(label, "segmentation", None)) is not None:
        turned.segmentation = upright(regions, orientation)
    return turned


def _aligning_turn(
    label: np.ndarray, own: int, path: Path, canvas: Canvas, drawn_on: str | None
) -> int:
    """Return the orientation that lays a label, tagged with `own`, on its upright image."""
    shown, turn = canvas.measure()
    stored = shown[::-1] if swaps_sides(turn) else shown
    if is_turned(turn) and not is_turned(own) and label.shape == shown == stored:
        if drawn_on is None and not np.array_equal(label, upright(label, turn)):
            ask(
                f"the photograph of {canvas.path} has an EXIF rotation that keeps its size, so it "
                f"is unclear which way up {path} was drawn",
                "drawn_on",
                {"upright": "if it was on the image as viewers show it", "stored": "if not"},
            )
        return turn if drawn_on == "stored" else 1
    # Editors that turn the pixels upright may still copy the photograph's tag to the label.
    for orientation in (own, turn, 1 if own == turn else own):
        if (label.shape[::-1] if swaps_sides(orientation) else label.shape) == shown:
            return orientation
    size = _size(upright(label, own).shape)
    raise ValueError(f"{path} is {size} but its image {canvas.path} is {_size(shown)}")


def _size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}×{shape[0]}"
