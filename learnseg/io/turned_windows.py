"""Windows that were listed for an image's stored pixels, without regard to its EXIF rotation."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from learnseg.io.decoding import decode
from learnseg.io.detections import Detection
from learnseg.io.orientation import swaps_sides, upright_window
from learnseg.io.reading import reading

_SLACK = 0.05  # Detectors' windows stick out by up to this share of a side.


def upright_detections(
    detections: Sequence[Detection], image: Path, shape: tuple[int, ...]
) -> list[Detection]:
    """Turn an image's windows if their annotation file gives its stored size.

    `shape` is the upright image's. Windows that come with no size, and fit only the stored pixels,
    get a `problem`: the windows of other images in their file could be wrong unnoticed.
    """
    shown, swapped = shape[:2], shape[1::-1]
    good = [one for one in detections if one.problem is None]
    if shown == swapped or not good or not all(_fits(one, swapped) for one in good):
        return list(detections)
    stated = all(one.size == swapped for one in good)
    if not stated and all(one.size or _fits(one, shown) for one in good):
        return list(detections)
    with reading(image) as file:
        orientation = decode(file).orientation
    if not swaps_sides(orientation):
        return list(detections)

    def turned(one: Detection) -> Detection:
        if not stated:
            problem = (
                f"the image's windows fit its stored pixels, but its EXIF rotation makes it "
                f"{shown[1]}×{shown[0]}; give windows inside the image as viewers show it"
            )
            return replace(one, problem=problem)
        window = upright_window(one.window, orientation, shown)
        return replace(one, window=window, size=(shown[0], shown[1]), turned=(orientation, one))

    return [one if one.problem else turned(one) for one in detections]


def _fits(detection: Detection, shape: tuple[int, ...]) -> bool:
    _, _, right, bottom = detection.window
    return right <= (1 + _SLACK) * shape[1] and bottom <= (1 + _SLACK) * shape[0]
