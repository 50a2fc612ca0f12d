"""A frame's occlusions as pictures: the map, an overlay with arrows, and the objects."""

import cv2
import numpy as np
from PIL import Image, ImageColor

from learnseg.features.intensity import fit_window, to_uint8
from learnseg.grouping.proposals import Proposal
from learnseg.occlusion import OcclusionAnalysis
from learnseg.occlusion.discovery import objects_from

_LINE, _ARROW, _HALO = (255, 235, 0), (255, 30, 30), (255, 255, 255)
# A line fades in between these probabilities.
_FAINTEST, _FULL = 0.15, 0.5
_LEAST_CONFIDENCE = 0.1
# Sizes are in pixels at this diagonal, and grow with the frame.
_DIAGONAL = 1000
_ARROW_LENGTH, _ARROW_GAP = 20, 28
_MOST_SHARED, _LEAST_OF_BEST = 0.2, 0.5
# The first object is not white: `read_labels` takes a grey palette for shades, not numbers.
_PALETTE = (
    *("black", "red", "white", "lime", "dodgerblue", "yellow"),
    *("magenta", "cyan", "orange", "pink", "olive"),
)


def picture_frame(image: np.ndarray, found: OcclusionAnalysis, objects: bool) -> list[Image.Image]:
    """The map, the overlay and, if asked, a palette image with the k-th best object at index k."""
    grey = np.rint(np.clip(found.boundaries, 0, 1) * np.float32(255)).astype(np.uint8)
    overlay = draw_occlusions(image, found.boundaries, found.front)
    pictures = [Image.fromarray(grey), Image.fromarray(overlay)]
    if objects:
        proposals = objects_from(found, image, max_objects=len(_PALETTE) - 1)
        pictures.append(_object_map(proposals, grey.shape))
    return pictures


def draw_occlusions(image: np.ndarray, boundaries: np.ndarray, front: np.ndarray) -> np.ndarray:
    """The dimmed frame in RGB, with yellow boundaries and red arrows toward the nearer side."""
    pixels = to_uint8(image, fit_window([image]))
    dimmed = 0.7 * pixels[..., [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]].astype(np.float32)
    scale = max(float(np.hypot(*boundaries.shape)) / _DIAGONAL, 0.5)
    opacity = np.clip((boundaries - _FAINTEST) / (_FULL - _FAINTEST), 0, 1).astype(np.float32)
    opacity = cv2.dilate(opacity, np.ones((round(2 * scale),) * 2, np.uint8))[..., None]
    picture = (dimmed + opacity * (np.array(_LINE, np.float32) - dimmed)).astype(np.uint8, "C")
    arrows = []
    for row, column in _arrow_feet(boundaries, front, round(_ARROW_GAP * scale)):
        down, right = front[row, column] * _ARROW_LENGTH * scale / np.hypot(*front[row, column])
        arrows.append(((column, row), (round(column + right), round(row + down))))
    width = round(2 * scale)
    for colour, thickness in (_HALO, 2 * width), (_ARROW, width):
        for foot, tip in arrows:
            cv2.arrowedLine(picture, foot, tip, colour, thickness, cv2.LINE_AA, tipLength=0.35)
    return picture


def _arrow_feet(boundaries: np.ndarray, front: np.ndarray, gap: int) -> list[tuple[int, int]]:
    """The surest points of the boundaries, at least `gap` apart."""
    rows, columns = np.nonzero(boundaries >= (_FAINTEST + _FULL) / 2)
    confidence = np.hypot(*front[rows, columns].T)
    order = np.argsort(-confidence * boundaries[rows, columns], kind="stable")
    order = order[confidence[order] >= _LEAST_CONFIDENCE]
    taken, feet = np.zeros(boundaries.shape, np.uint8), []
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if not taken[row, column]:
            feet.append((row, column))
            cv2.circle(taken, (column, row), gap, (1,), cv2.FILLED)
    return feet


def _object_map(proposals: list[Proposal], shape: tuple[int, ...]) -> Image.Image:
    """Number the proposals that are neither weak nor another version of a better one."""
    numbers = np.zeros(shape, np.uint8)
    for one in proposals:
        shared = np.count_nonzero(numbers[one.mask])
        distinct = shared <= _MOST_SHARED * min(one.mask.sum(), np.count_nonzero(numbers))
        if distinct and one.score >= _LEAST_OF_BEST * proposals[0].score:
            numbers[one.mask & (numbers == 0)] = numbers.max() + 1
    picture = Image.fromarray(numbers)
    picture.putpalette([level for colour in _PALETTE for level in ImageColor.getrgb(colour)])
    return picture
