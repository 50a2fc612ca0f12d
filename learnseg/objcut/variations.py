"""Other individuals than a video shows: its figures in new builds, poses, coats and scenes."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage

from learnseg.features.gradients import blur
from learnseg.objcut.figures import Figure
from learnseg.objcut.part_tracks import joints_of
from learnseg.objcut.points import points_of
from learnseg.objcut.repainting import new_coat, new_scene

_SIDE = 105  # At most, the object has the area of a square of this side.
_SMALLEST_RIMMED = 75**2
_SWING = 0.13
_MOST_DROOP, _MOST_RISE = 1.1, 0.6


def varied(figures: Sequence[Figure], count: int, rng: np.random.Generator) -> list[Figure]:
    """Return `count` altered copies of figures, so that a model does not learn one individual.

    Examples
    --------
    >>> parts = np.pad(np.ones((1, 20, 30), bool), ((0, 0), (20, 20), (20, 20)))
    >>> figure = Figure(np.zeros((60, 70, 3), np.uint8), parts, np.zeros(1, int))
    >>> len(varied([figure], 3, np.random.default_rng(0)))
    3
    """
    # An object that has turned away looks narrower, and its side is the view to learn.
    boxes = np.array([cv2.boundingRect(figure.mask.view(np.uint8)) for figure in figures])
    odds = (boxes[:, 2] / boxes[:, 3]) ** 9
    joints = [joints_of(figure.parts) for figure in figures]
    return [
        _copy(figures[index], joints[index], figures, rng)
        for index in rng.choice(len(figures), count, p=odds / odds.sum())
    ]


def _copy(
    figure: Figure,
    joints: dict[int, tuple[int, complex]],
    figures: Sequence[Figure],
    rng: np.random.Generator,
) -> Figure:
    matrices = _poses(figure, joints, rng)
    outlines = np.hstack([matrices[k][:2] @ _columns(figure.parts[k]) for k in joints])
    low, extent = outlines.min(axis=1), np.ptp(outlines, axis=1) + 1
    size = np.ceil(extent * rng.uniform(1.35, 1.7, 2)).astype(int) + 8
    corner = low - (size - extent) * rng.uniform(0.3, 0.7, 2)
    coat = np.dstack([new_coat(figure, rng), figure.mask.astype(np.float32)])
    body = np.zeros((size[1], size[0], 4), np.float32)
    parts = np.zeros((len(figure.parts), size[1], size[0]), bool)
    for part in sorted(joints, key=lambda k: figure.layers[k]):
        matrix = matrices[part][:2] - np.outer(corner, [0, 0, 1])
        parent, joint = joints[part]
        stretch = np.linalg.norm(np.linalg.solve(matrices[parent], matrices[part])[:2, :2], 2)
        sprite = coat * _with_ball(figure, part, parent, joint, float(stretch))[..., None]
        drawn = cv2.warpAffine(sprite, matrix, size.tolist())
        body += drawn - drawn[..., 3:] * body
        parts[part] = drawn[..., 3] > 0.5
    mask = parts.max(axis=0)
    scene = new_scene(figures, mask, rng)
    picture = blur(body[..., :3] + (1 - body[..., 3:]) * scene, rng.uniform(0.2, 0.7))
    picture += rng.normal(0, rng.uniform(0, 0.012), (*picture.shape[:2], 1))
    if mask.sum() > _SMALLEST_RIMMED:  # The blurred rim belongs to the object.
        parts = ndimage.maximum_filter(parts, (1, 3, 3))
    return Figure(np.rint(255 * picture.clip(0, 1)).astype(np.uint8), parts, figure.layers)


def _poses(
    figure: Figure, joints: dict[int, tuple[int, complex]], rng: np.random.Generator
) -> dict[int, np.ndarray]:
    """Each part's 3×3 matrix. Limbs swing a little, and one held out sideways may droop or rise."""
    zoom = min(1, _SIDE / np.sqrt(figure.mask.sum()))
    ground = points_of(figure.mask).imag.max()
    matrices: dict[int, np.ndarray] = {}
    for part, (parent, joint) in joints.items():
        if part == parent:
            length, height = zoom * np.exp(rng.normal([0.05, -0.02], [0.1, 0.07]))
            matrices[part] = _about(joint, 0, rng.normal(0, 0.04), length, height)
            continue
        limb = [part]
        for other, (above, _) in joints.items():
            limb += [other] * (above in limb)
        reach = points_of(figure.parts[limb].max(axis=0)) - joint
        axis = np.angle(reach.mean())
        turn, (length, width) = rng.normal(0, _SWING), np.exp(rng.normal([0.08, 0.02], [0.15, 0.1]))
        if joints[parent][0] == parent and abs(np.cos(axis)) > 0.8:
            droop = rng.uniform(0.6, _MOST_DROOP) if rng.random() < 0.35 else 0
            turn = np.sign(np.cos(axis)) * (droop or rng.uniform(-_MOST_RISE, 0.3))
            # A lowered neck stretches.
            length, width = length * (1 + 0.55 * droop), width * rng.uniform(0.8, 1.1)
        elif joints[parent][0] == parent and np.sin(axis) > 0.7 and rng.random() < 0.7:
            # Seen from lower down, every foot is on one line.
            length *= np.clip((ground - joint.imag) / reach.imag.max(), 1, 1.8)
        matrices[part] = matrices[parent] @ _about(joint, axis, turn, length, width)
    return matrices


def _about(joint: complex, axis: float, turn: float, length: float, width: float) -> np.ndarray:
    """Stretch along and across the direction `axis`, and turn, with `joint` held still."""
    after, before = (
        cv2.getRotationMatrix2D((0, 0), np.degrees(a), 1) for a in (-axis - turn, axis)
    )
    linear, pivot = after[:, :2] * [length, width] @ before[:, :2], [joint.real, joint.imag]
    return np.vstack([np.column_stack([linear, pivot - linear @ pivot]), [0, 0, 1]])


def _with_ball(
    figure: Figure, part: int, parent: int, joint: complex, stretch: float
) -> np.ndarray:
    """A part with a round end in its parent, so that turning it opens no gap."""
    own = figure.parts[part]
    if part == parent:
        return own
    seam = points_of(cv2.dilate(own.view(np.uint8), np.ones((3, 3))) & figure.parts[parent])
    radius = np.abs(seam - joint).max(initial=0) / stretch
    ball = np.zeros(own.shape, np.uint8)
    cv2.circle(ball, (round(joint.real), round(joint.imag)), int(0.85 * radius), (1,), -1)
    return own | (ball.view(bool) & figure.parts[parent])


def _columns(mask: np.ndarray) -> np.ndarray:
    rows, columns = np.nonzero(mask)
    return np.array([columns, rows, np.ones(len(rows))])
