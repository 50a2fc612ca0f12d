"""Generated clips with exact occlusions: sliding layers, and a camera that passes solids."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from learnseg.datasets.shapes import distinct_colours, polygon_corners
from learnseg.features.filters import blur
from learnseg.features.thinning import thin
from learnseg.io.clips import Clip


def frame_shape(
    n: int, size: Any, n_frames: int, *, fewest_frames: int, shortest_side: int
) -> tuple[int, int]:
    """Return the height and width that `size` means, unless too little is asked for."""
    height, width = (int(side) for side in np.broadcast_to(size, 2))
    if n < 1 or n_frames < fewest_frames or min(height, width) < shortest_side:
        raise ValueError(
            f"need at least 1 clip of at least {fewest_frames} frame{'s' * (fewest_frames > 1)} "
            f"and {shortest_side} pixels, not {n} of {n_frames} frames and {size} pixels"
        )
    return height, width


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


_FINE = 4  # Shapes are drawn this many times finer, so that they move by parts of a pixel.
_TOP_SPEED = 2.5
_LEAST_SLIP = 1.0


@dataclass(frozen=True, eq=False)
class LayeredClip:
    """A generated clip. The truth describes its reference frame, which is the middle one.

    Attributes
    ----------
    frames : (T, H, W, 3) uint8 array
    reference : int
    boundaries : (H, W) bool array
        Occlusion boundaries, one pixel wide, on the nearer layer.
    front : (H, W, 2) float32 array
        On the boundaries, the unit (row, column) vector toward the nearer layer; elsewhere 0.
    layers : (H, W) uint8 array
        The visible layer. The background is 0, and larger is nearer.
    velocities : (n_layers, 2) float32 array
        Each layer's (row, column) motion in pixels a frame; `velocities[layers]` is the flow.

    Examples
    --------
    >>> scene = make_layered_clips(1, size=32)[0]
    >>> scene.velocities[scene.layers].shape
    (32, 32, 2)
    """

    frames: np.ndarray
    reference: int
    boundaries: np.ndarray
    front: np.ndarray
    layers: np.ndarray
    velocities: np.ndarray

    @property
    def clip(self) -> Clip:
        """The frames with their reference, as estimators take them."""
        return Clip(list(self.frames), self.reference)


def make_layered_clips(
    n: int = 4,
    size: int | tuple[int, int] = 96,
    n_frames: int = 5,
    random_state: int | np.random.Generator | None = 0,
) -> list[LayeredClip]:
    """Generate clips of one to three layers that move over a moving background.

    Every surface carries painted shapes, which look like the layers but occlude nothing.

    Parameters
    ----------
    n : int
    size : int or (height, width)
        At least 16.
    n_frames : int
        At least 2.
    random_state : int, Generator or None

    Returns
    -------
    list of LayeredClip

    Examples
    --------
    >>> scene = make_layered_clips(1, size=(48, 64), n_frames=3)[0]
    >>> scene.frames.shape, scene.reference, scene.front.shape
    ((3, 48, 64, 3), 1, (48, 64, 2))
    """
    height, width = frame_shape(n, size, n_frames, fewest_frames=2, shortest_side=16)
    rng = np.random.default_rng(random_state)
    return [_scene(height, width, n_frames, rng) for _ in range(n)]


def _scene(height: int, width: int, n_frames: int, rng: np.random.Generator) -> LayeredClip:
    reference = (n_frames - 1) // 2
    velocities = _distinct_velocities(int(rng.integers(2, 5)), rng)
    frames = np.zeros((n_frames, height, width, 3), np.float32)
    layers, front = np.zeros((height, width), np.uint8), np.zeros((height, width, 2), np.float32)
    for number, colour in enumerate(distinct_colours(len(velocities), rng)):
        surface = _surface(height, width, colour, rng)
        shape = _shape(height, width, rng) if number else np.ones_like(surface[..., 0])
        for time, frame in enumerate(frames, -reference):
            shift = velocities[number] * time
            cover = _moved(shape, shift, cv2.BORDER_CONSTANT)[..., None] if number else 1
            frame += cover * (_moved(surface, shift, cv2.BORDER_REFLECT) - frame)
        cover = _moved(shape, np.zeros(2), cv2.BORDER_CONSTANT)
        layers[cover > 0.5] = number
        inward = np.stack(np.gradient(cv2.GaussianBlur(cover, (0, 0), 1.5)), axis=-1)
        front[cover > 0.5] = inward[cover > 0.5]
    boundaries = thin(
        layers > cv2.erode(layers, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    )
    front *= boundaries[..., None] / np.linalg.norm(front, axis=-1, keepdims=True).clip(1e-12)
    noisy = np.rint(255 * np.clip(frames + rng.normal(0, 0.005, frames.shape), 0, 1))
    return LayeredClip(noisy.astype(np.uint8), reference, boundaries, front, layers, velocities)


def _distinct_velocities(count: int, rng: np.random.Generator) -> np.ndarray:
    velocities = [rng.uniform(-1, 1, 2)]
    while len(velocities) < count:
        velocity = rng.uniform(-_TOP_SPEED, _TOP_SPEED, 2)
        if np.linalg.norm(velocity - velocities, axis=1).min() >= _LEAST_SLIP:
            velocities.append(velocity)
    # Whole steps of the fine grid, so that rendering does not interpolate.
    return (np.rint(np.array(velocities) * _FINE) / _FINE).astype(np.float32)


def _shape(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    shape = np.zeros((height * _FINE, width * _FINE), np.float32)
    return cv2.fillPoly(shape, [polygon_corners(height * _FINE, width * _FINE, rng)], (1,))


def _surface(height: int, width: int, colour: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    surface = np.full((height * _FINE, width * _FINE, 3), colour, np.float32)
    for _ in range(2):
        surface[_shape(height, width, rng) > 0] = rng.uniform(0.15, 0.85, 3)
    for scale in 1, 2.5:
        blotches = cv2.GaussianBlur(rng.normal(size=(height, width)), (0, 0), scale)
        blotches *= rng.uniform(0.03, 0.06) / blotches.std()
        surface += cv2.resize(blotches, None, fx=_FINE, fy=_FINE)[..., None]
    return surface


def _moved(fine: np.ndarray, shift: np.ndarray, border: int) -> np.ndarray:
    """Shift a finely drawn picture by (rows, columns), and average it down to pixels."""
    matrix = np.column_stack([np.eye(2), _FINE * shift[::-1]])
    moved = cv2.warpAffine(
        fine, matrix, fine.shape[1::-1], flags=cv2.INTER_NEAREST, borderMode=border
    )
    return cv2.resize(moved, None, fx=1 / _FINE, fy=1 / _FINE, interpolation=cv2.INTER_AREA)
