"""Generated clips of a camera that slides past overlapping solids, with exact disparities."""

from dataclasses import dataclass

import cv2
import numpy as np

from learnseg.features.gradients import blur
from learnseg.features.thinning import thin
from learnseg.io.clips import Clip

_PHOTOGRAPHS = ("astronaut", "brick", "chelsea", "coffee", "grass", "gravel", "rocket", "text")
_LEAST_STEP = 0.5  # Pixels a frame, as in the Middlebury protocol.
_MARGIN = 32


@dataclass(frozen=True, eq=False)
class StillLife:
    """A clip, and its reference frame's boundaries and disparities in pixels a frame."""

    clip: Clip
    boundaries: np.ndarray
    disparities: np.ndarray


def make_still_life(rng: np.random.Generator, shape: tuple[int, int] = (370, 420)) -> StillLife:
    """Generate five frames of slanted and rounded solids, many of them alike and close together.

    Examples
    --------
    >>> scene = make_still_life(np.random.default_rng(0), (48, 64))
    >>> len(scene.clip.frames), scene.disparities.shape
    (5, (48, 64))
    """
    size = shape[0], shape[1] + 2 * _MARGIN
    rows, columns = np.indices(size, np.float32)
    reference, gap = int(rng.integers(1, 3)), rng.uniform(0.15, 0.7)
    floor = rng.uniform(0, 0.03) * np.maximum(rows - rng.uniform(0.4, 0.9) * size[0], 0)
    solids = [(np.ones(size, np.float32), floor + rng.normal(0, 0.002) * columns)]
    for number in range(rng.integers(8, 18)):
        cover, bulge = _solid(size, rng)
        slant = rng.normal(0, 0.006) * columns + rng.normal(0.003, 0.006) * rows
        middle = np.average(slant - floor, weights=cover + 1e-6)
        solids.append((cover, slant - middle + bulge + gap * (number + 1)))

    colour, variety = rng.uniform(70, 190) + rng.normal(0, 15, 3), rng.choice([5, 15, 40])
    frames = np.zeros((5, *size, 3), np.float32)
    nearest = np.full((5, *size), -99, np.float32)
    disparities = np.max([np.where(cover > 0.5, one, -99) for cover, one in solids], axis=0)
    for cover, disparity in solids:
        disparity = disparity.astype(np.float32)
        # Nearer solids cast soft shadows, and rims turn away from the light.
        hidden = (disparities > disparity + 0.1).astype(np.float32)
        shadow = np.roll(blur(hidden, rng.uniform(2, 7)), rng.integers(-5, 8, 2), (0, 1))
        light = 1 - rng.uniform(0, 0.5) * shadow - rng.uniform(0, 0.5) * (1 - blur(cover, 5))
        tint = colour + rng.normal(0, variety) + rng.normal(0, variety / 2, 3)
        surface = ((tint + _texture(size, rng)) * light[..., None]).astype(np.float32)
        for time, frame, front in zip(range(-reference, 5), frames, nearest, strict=False):
            source, seen = columns, disparity
            for _ in range(3):
                source = columns + time * (seen - 3)
                seen = _read(disparity, source, rows)
            share = _read(cover, source, rows) * ((seen - front) * 30).clip(0, 1)
            frame += share[..., None] * (_read(surface, source, rows) - frame)
            np.copyto(front, seen, where=share > 0.5)

    frames += rng.uniform(0.2, 0.9) * rng.standard_normal(frames.shape, np.float32)
    pixels = np.rint(frames[:, :, _MARGIN:-_MARGIN]).clip(0, 255).astype(np.uint8)
    disparities = nearest[reference, :, _MARGIN:-_MARGIN].copy()
    farthest = cv2.erode(disparities, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    boundaries = thin(disparities - farthest >= _LEAST_STEP)
    return StillLife(Clip(list(pixels), reference), boundaries, disparities)


def _read(plane: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return cv2.remap(plane, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _solid(size: tuple[int, int], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The cover of a board or a lump, and how far it bulges toward the camera."""
    is_board = rng.random() < 0.4
    count = 4 if is_board else rng.integers(6, 14)
    angles = (np.arange(count) + 0.5) * 2 * np.pi / count
    radii = rng.uniform(0.85, 1.15, count) * np.exp(1j * angles)
    width, height = min(size) * np.exp(rng.uniform(-2.5, -0.7, 2))
    corners = (width * radii.real + 1j * height * radii.imag) * np.exp(0.4j * rng.normal())
    points = np.column_stack([corners.real, corners.imag]) + rng.uniform(0.1, 0.9, 2) * size[::-1]
    mask = cv2.fillPoly(np.zeros(size, np.float32), [points.astype(np.int32)], (1,))
    cover = ((blur(mask, 1.5 if is_board else 4) - 0.5) * (3 if is_board else 8) + 0.5).clip(0, 1)
    inside = cv2.distanceTransform((cover > 0.5).astype(np.uint8), cv2.DIST_L2, 3).clip(0, 60)
    return cover, blur(np.sqrt(inside), 2) * (0 if is_board else rng.uniform(0.05, 0.3))


def _texture(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """A photograph about its mean, anything from bold to hardly visible."""
    from skimage import data

    photograph = np.atleast_3d(getattr(data, rng.choice(_PHOTOGRAPHS))()).astype(np.float32)
    centre = rng.uniform(0, 400, 2).tolist()
    turn = cv2.getRotationMatrix2D(centre, rng.uniform(0, 360), rng.uniform(0.7, 2))
    turned = cv2.warpAffine(photograph, turn, size[::-1], borderMode=cv2.BORDER_REFLECT)
    return np.atleast_3d(turned - turned.mean()) * np.exp(rng.uniform(-3.2, 0))
