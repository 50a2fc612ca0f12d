"""Figures from masks with no part labels: one silhouette's parts are carried to the others.

Cut one silhouette into a torso and limbs, at its skeleton's branches and joints.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy import ndimage
from skimage.graph import MCP_Geometric
from skimage.segmentation import watershed

from learnseg._checks import require
from learnseg.objcut.figures import Figure
from learnseg.objcut.geometry import (
    UNIT,
    Placement,
    mean_under,
    origin_of,
    points_of,
    reach_of,
    to_xy,
)
from learnseg.objcut.shape_context import match_shapes, outline_points

MAX_PARTS = 13
_TORSO_RADIUS = 0.7  # Of the largest disc that fits.
_SHORTEST_LIMB = 0.24 * UNIT
_SHORTEST_JOINTED = 0.42 * UNIT


@dataclass(frozen=True)
class Skeleton:
    """A crop's part map, and each part's parent and joint. Parents come first; 0 is the torso."""

    part_map: np.ndarray
    parents: list[int]
    joints: list[complex]


def cut_limbs(mask: np.ndarray) -> Skeleton:
    """Grow a skeleton from the torso to the farthest tips; long branches get a joint."""
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    radius = _TORSO_RADIUS * depth.max()
    cores = ndimage.label(depth >= radius)[0]
    core = cores == np.bincount(cores[cores > 0]).argmax()
    torso = mask & (ndimage.distance_transform_edt(~core) <= radius)
    markers, parents, joints = torso.astype(int), [-1], [0j]
    while len(parents) < MAX_PARTS - 1:
        sources = np.argwhere(markers)
        lengths = MCP_Geometric(np.where(mask, 1.0, -1)).find_costs(sources)[0]
        lengths[np.isinf(lengths)] = 0
        if lengths.max() < _SHORTEST_LIMB:
            break
        medial = MCP_Geometric(np.where(mask, 1 / (depth + 0.5) ** 2, -1))
        medial.find_costs(sources)
        path = np.array(medial.traceback(np.unravel_index(lengths.argmax(), mask.shape)))
        points = path[:, 1] + 1j * path[:, 0] - origin_of(mask)
        parent = markers[tuple(path[0])] - 1
        jointed = abs(np.diff(points)).sum() > _SHORTEST_JOINTED
        ends = [0, _joint(points), len(path) - 1] if jointed else [0, len(path) - 1]
        for start, stop in pairwise(ends):
            parents.append(parent)
            joints.append(points[start])
            parent = len(parents) - 1
            markers[tuple(path[start + 1 : stop + 1].T)] = parent + 1
    nearness = ndimage.distance_transform_edt(markers == 0)
    return Skeleton(watershed(nearness, markers, mask=mask) - 1, parents, joints)


def _joint(path: np.ndarray) -> int:
    """Where a branch bends most, near its middle."""
    bend = abs(((path - path[0]) * np.exp(-1j * np.angle(path[-1] - path[0]))).imag)
    return int(np.argmax(bend - 30 * np.linspace(-0.5, 0.5, len(path)) ** 2))


_LARGEST_SCALE = 1.5
_SMALLEST_AREA = 16
_CONTENDERS = 24
_POINTS = 40
_SHIFTS = (2.0 * (np.arange(-2, 3)[:, None] + 1j * np.arange(-2, 3))).ravel()
_TURNS = np.outer([0.8, 1, 1.2], np.exp(1j * np.radians(np.arange(-72, 73, 9)))).ravel()
_SHARED_WORTH = 0.35  # Of a pixel that another part covers already.
_LOOKAHEAD = 12


def figures_from_masks(images: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> list[Figure]:
    """Find corresponding parts in the masks of one category.

    Parameters
    ----------
    images : sequence of (H, W, 3) uint8 arrays
    masks : sequence of (H, W) bool arrays
        One object in each, facing either way. Those with under 16 pixels are left out.

    Returns
    -------
    list of Figure
        Mirrored to face the way that most do, and shrunk if they are large.

    Examples
    --------
    >>> mask = np.zeros((60, 80), bool)
    >>> mask[10:30, 10:70] = mask[30:50, 12:17] = mask[30:50, 62:67] = True
    >>> (figure,) = figures_from_masks([np.zeros((60, 80, 3), np.uint8)], [mask])
    >>> len(figure.parts) > 2, bool((figure.mask == mask).all())
    (True, True)
    """
    require(len(images) == len(masks), f"got {len(images)} images but {len(masks)} masks")
    pairs = [
        _shrunk(image, np.asarray(mask) != 0) for image, mask in zip(images, masks, strict=True)
    ]
    pairs = [pair for pair in pairs if pair[1].sum() >= _SMALLEST_AREA]
    require(pairs, f"no mask has an object of at least {_SMALLEST_AREA} pixels")
    reach = reach_of([mask for _, mask in pairs])
    crops = np.array([Placement.of(mask).crop_mask(mask, reach) for _, mask in pairs])
    kept = np.flatnonzero(crops.any(axis=(1, 2)))
    require(len(kept), "the masks are scattered specks, not objects")
    pairs, crops = [pairs[index] for index in kept], crops[kept]
    flips = facing_away(crops)
    crops[flips] = crops[flips, :, ::-1]
    skeleton = _reference(crops)
    figures = []
    for (image, mask), crop, flip in zip(pairs, crops, flips, strict=True):
        if flip:
            image, mask = image[:, ::-1].copy(), mask[:, ::-1]
        figures.append((image, _share_out(skeleton, _Fit(skeleton, crop).poses(), mask)))
    layers = _layers(figures, skeleton.parents)
    return [Figure(image, parts, layers) for image, parts in figures]


def facing_away(crops: np.ndarray) -> np.ndarray:
    """Say which centred masks to mirror so that all face the way that most do."""
    soft = ndimage.gaussian_filter(crops.astype(np.float32), (0, 2, 2))[:, ::2, ::2]
    # Mirroring negates the asymmetric half of a mask, so that half's main axis is the facing.
    asymmetry = (soft - soft[..., ::-1]).reshape(len(crops), -1)
    signs = np.linalg.eigh(asymmetry @ asymmetry.T)[1][:, -1] > 0
    return signs != (signs[0] if 2 * signs.sum() == len(signs) else signs.mean() > 0.5)


def _shrunk(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    require(image.shape[:2] == mask.shape, "each mask must have its image's size")
    excess = mask.sum() ** 0.5 / (UNIT * _LARGEST_SCALE)
    if excess <= 1:
        return image, mask
    size = np.ceil(np.array(mask.shape[::-1]) / excess).astype(int)
    image, share = (
        cv2.resize(a, size, interpolation=cv2.INTER_AREA) for a in (image, mask * np.float32(1))
    )
    return image, share >= 0.5


def _reference(crops: np.ndarray) -> Skeleton:
    """Of the most typical silhouettes, cut the one whose limbs stand apart best."""
    typical = np.argsort(np.square(crops - crops.mean(axis=0, dtype=np.float32)).sum(axis=(1, 2)))
    pool = typical[: max(len(crops) // 2, 3)]
    outline = [(crops[index] ^ ndimage.binary_erosion(crops[index])).sum() for index in pool]
    skeletons = [cut_limbs(crops[i]) for i in pool[np.argsort(outline)[::-1][:_CONTENDERS]]]
    return max(skeletons, key=lambda one: (one.parents.count(0), len(one.parents)))


class _Fit:
    """Pose a skeleton's parts to cover a silhouette. A pose is a joint's position and a factor."""

    def __init__(self, skeleton: Skeleton, mask: np.ndarray) -> None:
        self.skeleton, self.mask = skeleton, mask
        count, origin = len(skeleton.parents), origin_of(mask)
        self.pixels = [
            points_of(skeleton.part_map == part) - origin - skeleton.joints[part]
            for part in range(count)
        ]
        self.samples = [
            p[np.linspace(0, len(p) - 1, _POINTS).astype(int)][None] for p in self.pixels
        ]
        warp = match_shapes(outline_points(skeleton.part_map >= 0), outline_points(mask)).warp
        self.positions, self.factors = np.zeros(count, complex), np.ones(count, complex)
        for part, (own,) in enumerate(self.samples):
            moved = warp(to_xy(own + skeleton.joints[part] + origin)[:, ::-1]) @ [1j, 1] - origin
            centred = own - own.mean()
            factor = (np.vdot(centred, moved) + 1) / (np.vdot(centred, centred) + 1)
            self.factors[part] = np.clip(abs(factor), 0.85, 1.15) * np.exp(1j * np.angle(factor))
            self.positions[part] = moved.mean() - self.factors[part] * own.mean()
        self.carried = self.positions.copy()

    def poses(self) -> tuple[np.ndarray, np.ndarray]:
        parents = self.skeleton.parents
        for part in 2 * list(range(len(parents))):
            children = [c for c, parent in enumerate(parents) if parent == part and part > 0]
            worth = self._worth([part, *children])
            start = self.carried[part]
            if part > 0:
                hung = self._hung(part, self.positions[parents[part]], self.factors[parents[part]])
                start = hung if parents[part] > 0 else (start + hung) / 2
            scores, positions, factors = self._search(part, start, worth)
            best = np.argsort(-scores)[: _LOOKAHEAD if children else 1]
            for child in children:
                for pose in best:
                    joint = self._hung(child, positions[pose], factors[pose])
                    scores[pose] += self._search(child, joint, worth, _SHIFTS[::6])[0].max()
            chosen = best[scores[best].argmax()]
            self.positions[part], self.factors[part] = positions[chosen], factors[chosen]
        return self.positions, self.factors

    def _hung(self, part: int, position: complex, factor: complex) -> complex:
        """Where a part's joint is when its parent has this pose."""
        joints = self.skeleton.joints
        return position + factor * (joints[part] - joints[self.skeleton.parents[part]])

    def _worth(self, moving: list[int]) -> np.ndarray:
        covered = np.zeros(self.mask.shape, bool)
        for part in set(range(len(self.pixels))) - set(moving) if 0 not in moving else ():
            at = self.positions[part] + self.factors[part] * self.pixels[part]
            _mark(covered, at + origin_of(covered))
        covered = cv2.dilate(covered.view(np.uint8), np.ones((3, 3), np.uint8))
        return np.where(self.mask, np.where(covered, _SHARED_WORTH, 1), -1).astype(np.float32)

    def _search(
        self, part: int, joint: complex, worth: np.ndarray, shifts: np.ndarray = _SHIFTS
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        turns = _TURNS if part else _TURNS[abs(np.log(_TURNS)) < 0.2]
        shifts, factors = np.repeat(shifts, len(turns)), np.tile(turns, len(shifts))
        first = np.zeros(len(shifts), np.int64)
        cover = mean_under(worth, self.samples[part], first, joint + shifts, factors)
        strain = 0.005 * abs(shifts) ** 2 + 0.12 * abs(factors - 1) ** 2
        return cover * abs(factors) ** 0.7 - strain, joint + shifts, factors


def _mark(canvas: np.ndarray, points: np.ndarray) -> None:
    columns, rows = np.rint(to_xy(points)).astype(int).clip(0, np.array(canvas.shape[::-1]) - 1).T
    canvas[rows, columns] = True


def _share_out(
    skeleton: Skeleton, poses: tuple[np.ndarray, np.ndarray], mask: np.ndarray
) -> np.ndarray:
    """Give each part the mask's pixels under it, and the rest to the part that is nearest."""
    points = points_of(mask)
    framed = Placement.of(mask).to_frame(points)
    gaps = []
    for part, (position, factor) in enumerate(zip(*poses, strict=True)):
        outside = cv2.distanceTransform((skeleton.part_map != part).view(np.uint8), cv2.DIST_L2, 3)
        back = (framed - position) / factor + skeleton.joints[part] + origin_of(outside)
        gaps.append(
            ndimage.map_coordinates(outside, [back.imag, back.real], order=1, mode="nearest")
        )
    parts = np.zeros((len(gaps), *mask.shape), bool)
    parts[:, mask] = gaps <= np.min(gaps, axis=0) + 1
    return parts


def _layers(figures: list[tuple[np.ndarray, np.ndarray]], parents: list[int]) -> np.ndarray:
    """Masks do not show depth. Of two limbs that cross, the darker is taken to be the far one."""
    limb = np.arange(len(parents))
    for part, parent in enumerate(parents):
        limb[part] = limb[parent] if parent > 0 else part
    limbs = np.unique(limb[1:])
    overlap, light = np.zeros((len(limbs), len(limbs))), np.zeros(len(limbs))
    for image, parts in figures if len(limbs) else ():
        inside = parts.any(axis=0)
        owns = np.array([parts[limb == one][:, inside].any(axis=0) for one in limbs], np.float32)
        grey, areas = image[inside].mean(axis=1), owns.sum(axis=1) + 1
        overlap += owns @ owns.T / np.minimum.outer(areas, areas) / len(figures)
        light += owns @ (grey - grey.mean()) / areas
    np.fill_diagonal(overlap, 0)
    layers = np.where(limb == 0, 1, 2)
    for index, rival in enumerate(overlap.argmax(axis=1) if len(limbs) else ()):
        if overlap[index, rival] > 0.1 and light[index] < light[rival]:
            layers[limb == limbs[index]] = 0
    return layers
