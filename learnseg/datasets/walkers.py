"""Generated clips of four-legged walkers, with exact parts and layers."""

from dataclasses import dataclass

import cv2
import numpy as np

from learnseg.datasets.moving_scenes import frame_shape
from learnseg.datasets.shapes import distinct_colours

_LEGS = ("far hind", "far fore", "near hind", "near fore")
_PARTS = ("torso", "head", *(f"{leg} {half}" for leg in _LEGS for half in ("thigh", "shank")))
_LAYERS = (1, 1, 0, 0, 0, 0, 2, 2, 2, 2)
_LEG_PHASES = (0.5, 0.75, 0.0, 0.25)  # The four beats of a walk.
_STRIDE_FRAMES = 24


@dataclass(frozen=True, eq=False)
class Walker:
    """A generated clip of one walker, seen from the side.

    Attributes
    ----------
    frames : (T, H, W, 3) uint8 array
    parts : (T, H, W) uint8 array
        0 on the background, and k + 1 where part k is visible.
    whole_parts : (T, 10, H, W) bool array
        Each part, with what nearer ones hide of it.
    faces_right : bool
    layers : tuple of int
        Each part's layer: 0 for the far legs, 1 for torso and head, 2 for the near legs.
    part_names : tuple of str

    Examples
    --------
    >>> walker = make_walkers(1, size=(60, 80), n_frames=1)[0]
    >>> walker.part_names[0], walker.layers[0]
    ('torso', 1)
    """

    frames: np.ndarray
    parts: np.ndarray
    whole_parts: np.ndarray
    faces_right: bool
    layers: tuple[int, ...] = _LAYERS
    part_names: tuple[str, ...] = _PARTS

    @property
    def masks(self) -> np.ndarray:
        """The walker in each frame, as a (T, H, W) bool array."""
        return self.parts > 0


def make_walkers(
    n: int = 4,
    size: int | tuple[int, int] = (120, 160),
    n_frames: int = 24,
    random_state: int | np.random.Generator | None = 0,
) -> list[Walker]:
    """Generate clips of textured walkers that differ in build, colour, size and direction.

    The camera stands still or pans along. A stride takes 24 frames and starts at a random moment.

    Parameters
    ----------
    n : int
    size : int or (height, width)
        At least 32.
    n_frames : int
        1 gives still pictures.
    random_state : int, Generator or None

    Returns
    -------
    list of Walker

    Examples
    --------
    >>> walker = make_walkers(1, size=(60, 80), n_frames=3)[0]
    >>> walker.frames.shape, walker.masks.shape, walker.part_names[:3]
    ((3, 60, 80, 3), (3, 60, 80), ('torso', 'head', 'far hind thigh'))
    """
    height, width = frame_shape(n, size, n_frames, fewest_frames=1, shortest_side=32)
    rng = np.random.default_rng(random_state)
    return [_walker(height, width, n_frames, rng) for _ in range(n)]


def _walker(height: int, width: int, n_frames: int, rng: np.random.Generator) -> Walker:
    unit = min(height / 1.45, width / 2.1) * rng.uniform(0.8, 1)  # The torso's length.
    direction, start = int(rng.choice([-1, 1])), rng.uniform()
    build = rng.uniform(0.88, 1.12, 5)
    speed = direction * max(1.2, 0.025 * unit)
    # The camera follows as much as it must to keep the walker in view.
    drift = direction * min(abs(speed) * rng.choice([0.2, 1]), 0.4 * unit / n_frames)
    ground, coat = distinct_colours(2, rng)
    backdrop = _texture(height, 2 * width, ground, rng)
    sprites = [
        _sprite(unit * bone, coat * (0.8, 1, 1.1)[layer], rng)
        for bone, layer in zip(_bones(build), _LAYERS, strict=True)
    ]
    frames = np.empty((n_frames, height, width, 3), np.uint8)
    parts = np.zeros((n_frames, height, width), np.uint8)
    whole_parts = np.zeros((n_frames, len(_PARTS), height, width), bool)
    for number in range(n_frames):
        time = number - (n_frames - 1) / 2
        pan = np.array([[1, 0, (drift - speed) * number], [0, 1, 0]])
        frame = cv2.warpAffine(backdrop, pan, (width, height), borderMode=cv2.BORDER_REFLECT)
        centre = width / 2 - 0.15 * direction * unit + drift * time + 1j * (height / 2 - unit / 6)
        joints = _joints(build, start + time / _STRIDE_FRAMES)
        for part in np.argsort(_LAYERS, kind="stable"):
            joint, angle = joints[part]
            along = np.exp(1j * angle)
            corner = unit * joint - along * (1 + 1j) * (len(sprites[part]) // 2)
            columns = np.array([along, 1j * along, corner])
            matrix = np.array([direction * columns.real, columns.imag])
            matrix[:, 2] += centre.real, centre.imag
            drawn = cv2.warpAffine(sprites[part], matrix, (width, height))
            frame += drawn[..., :3] - drawn[..., 3:] * frame
            whole_parts[number, part] = drawn[..., 3] > 0.5
            parts[number, whole_parts[number, part]] = part + 1
        frames[number] = np.rint(255 * np.clip(frame + rng.normal(0, 0.005, frame.shape), 0, 1))
    return Walker(frames, parts, whole_parts, direction > 0)


def _bones(build: np.ndarray) -> np.ndarray:
    """Each part's length, and its radius at either end, in torso lengths."""
    girth, neck, legs, thickness, _ = build
    leg = [
        (0.3 * legs, 0.09 * thickness, 0.06 * thickness),
        (0.3 * legs, 0.055 * thickness, 0.05 * thickness),
    ]
    return np.array([(0.64, 0.2 * girth, 0.21 * girth), (0.4 * neck, 0.13, 0.085), *4 * leg])


def _joints(build: np.ndarray, phase: float) -> list[tuple[complex, float]]:
    """Where each part starts, as x + iy in torso lengths, and the angle at which it points."""
    nod = -0.55 + 2 * (build[4] - 1) + 0.22 * np.sin(2 * np.pi * phase)
    joints = [(-0.32 + 0j, 0.0), (0.42 - 0.06j, nod)]
    for leg, beat in enumerate(_LEG_PHASES):
        turn = 2 * np.pi * (phase + beat)
        hip = (0.33 if leg % 2 else -0.34) + 0.11j
        thigh = np.pi / 2 - 0.42 * np.sin(turn)
        knee = hip + _bones(build)[2, 0] * np.exp(1j * thigh)
        joints += [(hip, thigh), (knee, thigh + 0.3 * (1 + np.cos(turn)))]
    return joints


def _sprite(bone: np.ndarray, colour: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A tapered capsule that starts at the centre and points right, as premultiplied RGBA."""
    length, first, last = bone
    reach = int(length + max(first, last)) + 2
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    way = np.clip(x / length, 0, 1)
    cover = np.clip(first + way * (last - first) + 0.5 - np.hypot(x - way * length, y), 0, 1)
    colours = _texture(len(cover), len(cover), colour, rng)
    return np.dstack([colours * cover[..., None], cover]).astype(np.float32)


def _texture(height: int, width: int, colour: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    texture = np.full((height, width, 3), colour, np.float32)
    for scale in 1, 3:
        blotches = cv2.GaussianBlur(rng.normal(size=(height, width)), (0, 0), scale)
        texture += blotches[..., None] * rng.uniform(0.04, 0.07) / blotches.std()
    return texture
