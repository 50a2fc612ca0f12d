"""Generated clips of textured layers that slide over one another, with exact truth."""

from dataclasses import dataclass

import cv2
import numpy as np

from learnseg.datasets.clip_sizes import frame_shape
from learnseg.datasets.shapes import distinct_colours, polygon_corners
from learnseg.features.thinning import thin
from learnseg.io.clips import Clip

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
