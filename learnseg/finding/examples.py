"""What a finder learns from: varied copies of the objects, and scenes in which to find mistakes.

Masks make a few objects go far, since each can be recoloured and pasted on other backgrounds. Then
neither its colours nor the place where it was photographed can stand in for its shape.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from learnseg.features.geometry import Roi, budget_zoom, mask_box, zoomed
from learnseg.features.views import in_three_channels
from learnseg.finding.boxes import box_ious, box_sizes, suppress
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.windows import widened

WRONG = 0.35
"""A box that overlaps every object by a smaller IoU is a negative."""

# An object's size is the side of a square of its box's area. These are pixels.
_COPY_SIZE = 80
_KEPT_SIZE = 100
_SCENE_PIXELS = 150_000
# The background around a copy, as a share of its size.
_MARGIN = 0.5
# The share of the known objects' log-odds from which a box is as good as they are.
_AS_GOOD = 0.7
# The share of the copies that get each change.
_PASTED, _RECOLOURED, _GREY, _BLURRED, _HIDDEN, _CUT = 0.5, 0.5, 0.12, 0.2, 0.15, 0.12


@dataclass(frozen=True, eq=False)
class Scene:
    """An RGB image, and the (n, 4) boxes of the objects that it is known to hold."""

    pixels: np.ndarray
    boxes: np.ndarray

    def overlaps(self, boxes: np.ndarray) -> np.ndarray:
        """Return each box's IoU with the object that it fits best."""
        return box_ious(boxes, self.boxes).max(axis=1, initial=0)

    def mistakes(self, boxes: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
        """Return which of a scan's boxes are on no object.

        People seldom label every object. The scan has learned to reject all else that it can, so a
        box that lies apart from the known ones and still scores as well is taken for one more.
        """
        ious = box_ious(boxes, self.boxes)
        overlaps = ious.max(axis=1, initial=0)
        known = np.where(ious > 0.5, log_odds[:, None], 0).max(axis=0, initial=0)
        if len(known) and (usual := np.median(known)) > 1:
            likely = np.flatnonzero((log_odds > _AS_GOOD * usual) & (overlaps < 0.1))
            unlabelled = boxes[likely[suppress(boxes[likely], log_odds[likely], WRONG, 100)]]
            overlaps = np.maximum(overlaps, Scene(self.pixels, unlabelled).overlaps(boxes))
        return overlaps < WRONG


@dataclass(frozen=True, eq=False)
class Cutout:
    """An object with its surroundings, and its share of each pixel from 0 to 255, as RGBA."""

    layers: np.ndarray
    box: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray, mask: np.ndarray) -> "Cutout":
        box = mask_box(mask)
        size = box_sizes(np.array(box))
        side = np.sqrt(size.prod())
        around = widened(box, *(2 * _MARGIN * side / size))
        roi = Roi.of_pixels(around, mask.shape, min(_KEPT_SIZE / side, 1))
        share = cv2.convertScaleAbs(roi.crop(mask), alpha=255)
        return cls(np.dstack([roi.crop(pixels), share]), np.array(roi.unmap_box(box)))


class Examples:
    """The objects as `cutouts`, their `photographs`, and `backgrounds` that hold none.

    `sizes` holds each object's size in pixels, and `shares` that over its image's size.
    """

    def __init__(self, objects: Sequence[TrainingObject], backgrounds: Sequence[np.ndarray]):
        self.cutouts: list[Cutout] = []
        shrunk: dict[int, np.ndarray] = {}
        boxes: dict[int, list[np.ndarray]] = {}
        sizes = []
        for one in objects:
            pixels, box = in_three_channels(one.pixels), np.array(mask_box(one.mask))
            self.cutouts.append(Cutout.of(pixels, one.mask))
            if one.group not in shrunk:
                shrunk[one.group] = _shrunk(pixels)
            boxes.setdefault(one.group, []).append(box * len(shrunk[one.group]) / len(pixels))
            sizes.append(np.sqrt([box_sizes(box).prod(), one.mask.size]))
        self.sizes, self.shares = np.array(sizes)[:, 0], np.divide(*np.transpose(sizes))
        self.photographs = [Scene(shrunk[k], np.array(boxes[k])) for k in shrunk]
        self.backgrounds = [
            Scene(_shrunk(in_three_channels(one)), np.empty((0, 4))) for one in backgrounds
        ]

    @property
    def aspects(self) -> np.ndarray:
        """Each object's width over its height."""
        return np.divide(*box_sizes(np.array([one.box for one in self.cutouts])).T)

    def scenes(self, count: int, rng: np.random.Generator) -> list[Scene]:
        """Draw photographs and backgrounds as they are, then upside down, then turned anyhow."""
        sources = [*self.photographs, *self.backgrounds]
        order, scenes = rng.permutation(len(sources)), []
        for number in range(count):
            turn, index = divmod(number, len(sources))
            scene = sources[order[index]]
            angle = rng.choice([90, 180, 270]) + rng.normal(0, 12) if turn > 1 else 180 * turn
            scene = _turned(scene, angle, rng)
            scenes.append(Scene(_exposed(scene.pixels, rng), scene.boxes))
        return [scenes[index] for index in rng.permutation(count)]

    def copy(self, number: int, rng: np.random.Generator) -> Scene:
        """Return a small image of one object in a new guise. The objects take turns by `number`."""
        turn, index = divmod(number, len(self.cutouts))
        layers, box, shown = _posed(self.cutouts[index], turn % 2 == 1, rng)
        pixels, share = np.ascontiguousarray(layers[..., :3]), layers[..., 3] / np.float32(255)
        figure = _recoloured(pixels, rng) if rng.random() < _RECOLOURED else pixels
        size = np.array(pixels.shape[1::-1])
        if rng.random() < _PASTED:
            pixels, shown = self._ground(pixels.shape[:2], rng), np.append([0, 0], size)
        pixels = cv2.blendLinear(figure, pixels, share, 1 - share)
        if rng.random() < _HIDDEN:
            pixels = self._partly_hidden(pixels, box, rng)
        if rng.random() < _CUT:
            side = rng.choice([0, 2, 3])
            inward = rng.uniform(-0.05, 0.2) * box_sizes(box)[side % 2]
            shown[side] = box[side] + (inward if side < 2 else -inward)
        left, top, right, bottom = np.rint(shown).clip(0, np.tile(size, 2)).astype(int)
        pixels = _exposed(pixels[top:bottom, left:right], rng)
        return Scene(pixels, box[None] - (left, top, left, top))

    def _ground(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """A part of a background or a photograph; upside down, if it always held an object."""
        sources = self.backgrounds if self.backgrounds and rng.random() < 0.6 else self.photographs
        for _ in range(5):
            scene = sources[rng.integers(len(sources))]
            room = np.array(scene.pixels.shape[1::-1])
            size = np.multiply(shape[::-1], min(rng.uniform(0.8, 2), *(room / shape[::-1])))
            corner = rng.random(2) * (room - size)
            box = np.append(corner, corner + size)
            if is_free := scene.overlaps(box[None])[0] < 0.1:
                break
        part = Roi(tuple(box), (shape[0], shape[1])).crop(scene.pixels)
        return part if is_free else cv2.flip(part, 0)

    def _partly_hidden(
        self, pixels: np.ndarray, box: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Stand another object in front of one side."""
        other = self.cutouts[rng.integers(len(self.cutouts))]
        zoom = rng.uniform(0.9, 1.2) * np.sqrt(box_sizes(box).prod() / box_sizes(other.box).prod())
        shift = rng.choice([-1, 1]) * rng.uniform(0.55, 0.95), rng.uniform(0, 0.15)
        offset = _centre(box) + shift * box_sizes(box) - zoom * _centre(other.box)
        matrix = np.column_stack([zoom * np.eye(2), offset])
        layers = cv2.warpAffine(other.layers, matrix, pixels.shape[1::-1])
        share = layers[..., 3] / np.float32(255)
        return cv2.blendLinear(np.ascontiguousarray(layers[..., :3]), pixels, share, 1 - share)


def _posed(
    cutout: Cutout, mirrored: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Stretch and tilt a cutout a little. Return it, its box, and the box of its photograph."""
    size = box_sizes(cutout.box)
    zoom = _COPY_SIZE / np.sqrt(size.prod()) * np.exp(rng.normal(0, 0.05) * np.array([1, -1]))
    canvas = np.rint(size * zoom + 2 * _MARGIN * _COPY_SIZE).astype(int)
    tilt = (0.04 * rng.standard_t(4, 2)).clip(-0.25, 0.25)
    linear = np.array([[1, tilt[0]], [tilt[1], 1]]) * zoom * (-1 if mirrored else 1, 1)
    matrix = np.column_stack([linear, canvas / 2 - linear @ _centre(cutout.box)])
    layers = cv2.warpAffine(cutout.layers, matrix, canvas, borderMode=cv2.BORDER_REFLECT)
    share = cv2.warpAffine(cutout.layers[..., 3], matrix, canvas)
    layers[..., 3] = share
    box = np.array(mask_box(share >= max(share.max() // 2, 1)), float)
    box = box if box.any() else np.append(canvas - size * zoom, canvas + size * zoom) / 2
    shown = _moved_boxes(np.array([[0, 0, *cutout.layers.shape[1::-1]]]), matrix)[0]
    return layers, box, shown


def _turned(scene: Scene, angle: float, rng: np.random.Generator) -> Scene:
    """A rotated scene. Its objects stay known, in case the class looks the same any way up.

    It is also zoomed and maybe mirrored. Otherwise, having been resampled would mark the copies.
    """
    size, zoom = np.array(scene.pixels.shape[1::-1]), np.exp(rng.uniform(-0.2, 0.2))
    upright = abs(np.cos(np.radians(angle))) > 0.7
    canvas = np.ceil(zoom * (size if upright else size[::-1])).astype(int)
    matrix = cv2.getRotationMatrix2D((size / 2).tolist(), angle, zoom)
    matrix[:, 2] += (canvas - size) / 2
    if rng.random() < 0.5:
        matrix[0] = (0, 0, canvas[0]) - matrix[0]
    pixels = cv2.warpAffine(scene.pixels, matrix, canvas.tolist(), borderMode=cv2.BORDER_REFLECT)
    return Scene(pixels, _moved_boxes(scene.boxes, matrix))


def _moved_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    corners = boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ matrix[:, :2].T + matrix[:, 2]
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])


def _recoloured(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turn the hues about the grey axis, and change the saturation and the brightness."""
    rotation = cv2.Rodrigues(np.full(3, rng.normal(0, 1.0) / np.sqrt(3)))[0]
    saturation = rng.uniform(0.5, 1.8)
    matrix = saturation * rotation + (1 - saturation) / 3
    return cv2.transform(pixels, matrix * np.exp(rng.normal(0, 0.25)))


def _exposed(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As another camera would show it: with its own gamma, contrast, colours and focus."""
    levels = (np.arange(256)[:, None] / 255) ** np.exp(rng.normal(0, 0.2))
    levels = (levels - 0.4) * np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.04, 3)) + 0.4
    pixels = cv2.LUT(pixels, (255 * levels).clip(0, 255).astype(np.uint8)[None])
    if rng.random() < _BLURRED:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.5, 1.2))
    if rng.random() < _GREY:
        return cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return pixels


def _shrunk(pixels: np.ndarray) -> np.ndarray:
    return zoomed(pixels, budget_zoom(pixels.shape, _SCENE_PIXELS))


def _centre(box: np.ndarray) -> np.ndarray:
    return (box[:2] + box[2:]) / 2
