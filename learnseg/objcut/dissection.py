"""Align masks that have no part labels, and cut them into corresponding parts.

One typical silhouette is cut into a trunk and limbs along its skeleton. Shape context carries those
parts to every other mask, where they are rotated about their joints until they cover it. This is
our own addition: OBJ CUT learns its parts from video, as `video_figures` does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage
from skimage.graph import MCP_Geometric
from skimage.segmentation import watershed

from learnseg._checks import require
from learnseg.features.geometry import resized
from learnseg.features.views import in_three_channels
from learnseg.objcut.geometry import (
    UNIT,
    Placement,
    crop_half_size,
    dilated,
    distance_inside,
    from_row_col,
    mean_under,
    origin_of,
    points_of,
    to_row_col,
    to_xy,
    working_roi,
)
from learnseg.objcut.parts import Figure
from learnseg.objcut.shape_context import match_shapes, outline_points
from learnseg.segmenters.objects import TrainingObject, tight_windows
from learnseg.segmenters.windows import widened

# Aligning
_MOST_OBJECTS = 600
_SIDE = 400
_CONTEXT = 0.6  # The margin that is kept around an object, as a share of its box.
_LARGEST_SCALE = 1.5
_SMALLEST_AREA = 16

# Cutting the reference silhouette
_N_CANDIDATES = 24
_MAX_PARTS = 13
_TRUNK_RADIUS = 0.88  # Of the largest disc that fits.
_SHORTEST_LIMB = 0.24 * UNIT
_SHORTEST_JOINTED = 0.42 * UNIT

# Fitting its parts to another mask
_POINTS = 40
_SHIFTS = (2.0 * (np.arange(-2, 3)[:, None] + 1j * np.arange(-2, 3))).ravel()
_FACTORS = np.outer([0.8, 1, 1.2], np.exp(1j * np.radians(np.arange(-72, 73, 9)))).ravel()
_COVERED_GAIN = 0.35  # For a pixel that another part covers already.
_LOOKAHEAD = 12  # The poses of a part for which its children are tried too.


def figures_from_masks(images: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> list[Figure]:
    """Find corresponding parts in the masks of one class.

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
    crops = _centred([mask for _, mask in pairs])
    kept = np.flatnonzero(crops.any(axis=(1, 2)))
    require(len(kept), "the masks are scattered specks, not objects")
    pairs, crops = [pairs[index] for index in kept], crops[kept]
    flips = _needs_mirroring(crops)
    crops[flips] = crops[flips, :, ::-1]
    skeleton = _reference_skeleton(crops)
    figures = []
    for (image, mask), crop, flip in zip(pairs, crops, flips, strict=True):
        if flip:
            image, mask = image[:, ::-1].copy(), mask[:, ::-1]
        poses = _SkeletonFit(skeleton, crop).poses()
        figures.append((image, _assign_pixels(skeleton, poses, mask)))
    layers = _layers(figures, skeleton.parents)
    return [Figure(image, parts, layers) for image, parts in figures]


def aligned_objects(objects: Sequence[TrainingObject]) -> list[TrainingObject]:
    """Crop up to 600 objects in RGB at a bounded size, and mirror them to face one way."""
    crops = []
    for index in np.linspace(0, len(objects) - 1, min(len(objects), _MOST_OBJECTS)).astype(int):
        one = objects[int(index)]
        roi = working_roi(widened(tight_windows(one.mask)[0], _CONTEXT), one.mask.shape, _SIDE)
        mask = roi.crop(one.mask) > 0.5
        if np.count_nonzero(mask) >= _SMALLEST_AREA:
            crops.append((roi.crop(in_three_channels(one.pixels)), mask, one.group))
    require(crops, f"no mask has the {_SMALLEST_AREA} pixels that a shape needs")
    flips = _needs_mirroring(_centred([mask for _, mask, _ in crops]))
    aligned = []
    for (pixels, mask, group), flip in zip(crops, flips, strict=True):
        pixels, mask = (np.array(a[:, :: -1 if flip else 1], order="C") for a in (pixels, mask))
        aligned.append(TrainingObject(pixels, tight_windows(mask)[0], mask, group))
    return aligned


def _centred(masks: Sequence[np.ndarray]) -> np.ndarray:
    """Stack the masks in model coordinates."""
    half_size = crop_half_size(masks)
    return np.array([Placement.of(mask).crop_mask(mask, half_size) for mask in masks])


def _needs_mirroring(crops: np.ndarray) -> np.ndarray:
    """Say which centred masks to mirror so that all face the way that most do."""
    soft = ndimage.gaussian_filter(crops.astype(np.float32), (0, 2, 2))[:, ::2, ::2]
    # Mirroring negates a mask's antisymmetric component, so the sign of its projection on the
    # first principal component gives the facing.
    asymmetry = (soft - soft[..., ::-1]).reshape(len(crops), -1)
    signs = np.linalg.eigh(asymmetry @ asymmetry.T)[1][:, -1] > 0
    return signs != (signs[0] if 2 * signs.sum() == len(signs) else signs.mean() > 0.5)


@dataclass(frozen=True)
class _Skeleton:
    """A crop's part map, and each part's parent and joint. Parents come first; 0 is the trunk."""

    part_map: np.ndarray
    parents: list[int]
    joints: list[complex]


def _shrunk(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    require(image.shape[:2] == mask.shape, "each mask must have its image's size")
    excess = mask.sum() ** 0.5 / (UNIT * _LARGEST_SCALE)
    if excess <= 1:
        return image, mask
    size = np.ceil(np.array(mask.shape[::-1]) / excess).astype(int)
    return resized(image, size), resized(mask * np.float32(1), size) >= 0.5


def _reference_skeleton(crops: np.ndarray) -> _Skeleton:
    """Among the most typical silhouettes, cut the one with the most separate limbs."""
    typical = np.argsort(np.square(crops - crops.mean(axis=0, dtype=np.float32)).sum(axis=(1, 2)))
    pool = typical[: max(len(crops) // 2, _N_CANDIDATES)]
    outline = [(crops[index] ^ ndimage.binary_erosion(crops[index])).sum() for index in pool]
    skeletons = [_cut_limbs(crops[i]) for i in pool[np.argsort(outline)[::-1][:_N_CANDIDATES]]]
    return max(skeletons, key=lambda one: (one.parents.count(0), len(one.parents)))


def _cut_limbs(mask: np.ndarray) -> _Skeleton:
    """Grow a skeleton from the trunk to the farthest tips, with a joint in each long branch."""
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    radius = _TRUNK_RADIUS * depth.max()
    cores = ndimage.label(depth >= radius)[0]
    core = cores == np.bincount(cores[cores > 0]).argmax()
    trunk = mask & (ndimage.distance_transform_edt(~core) <= radius)
    markers, parents, joints = trunk.astype(int), [-1], [0j]
    while len(parents) < _MAX_PARTS - 1:
        sources = np.argwhere(markers)
        lengths = MCP_Geometric(np.where(mask, 1.0, -1)).find_costs(sources)[0]
        lengths[np.isinf(lengths)] = 0
        if lengths.max() < _SHORTEST_LIMB:
            break
        medial = MCP_Geometric(np.where(mask, 1 / (depth + 0.5) ** 2, -1))
        medial.find_costs(sources)
        path = np.array(medial.traceback(np.unravel_index(lengths.argmax(), mask.shape)))
        points = from_row_col(path) - origin_of(mask)
        parent = markers[tuple(path[0])] - 1
        jointed = abs(np.diff(points)).sum() > _SHORTEST_JOINTED
        ends = [0, _sharpest_bend(points), len(path) - 1] if jointed else [0, len(path) - 1]
        for start, stop in pairwise(ends):
            parents.append(parent)
            joints.append(points[start])
            parent = len(parents) - 1
            markers[tuple(path[start + 1 : stop + 1].T)] = parent + 1
    distances = ndimage.distance_transform_edt(markers == 0)
    return _Skeleton(watershed(distances, markers, mask=mask) - 1, parents, joints)


def _sharpest_bend(path: np.ndarray) -> int:
    """Where a branch bends most, near its middle."""
    bend = abs(((path - path[0]) * np.exp(-1j * np.angle(path[-1] - path[0]))).imag)
    return int(np.argmax(bend - 30 * np.linspace(-0.5, 0.5, len(path)) ** 2))


class _SkeletonFit:
    """Pose a skeleton's parts to cover a silhouette. A pose is a joint's position and a factor."""

    def __init__(self, skeleton: _Skeleton, mask: np.ndarray) -> None:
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
            moved = from_row_col(warp(to_row_col(own + skeleton.joints[part] + origin))) - origin
            centred = own - own.mean()
            factor = (np.vdot(centred, moved) + 1) / (np.vdot(centred, centred) + 1)
            self.factors[part] = np.clip(abs(factor), 0.85, 1.15) * np.exp(1j * np.angle(factor))
            self.positions[part] = moved.mean() - self.factors[part] * own.mean()
        self.warped_positions = self.positions.copy()

    def poses(self) -> tuple[np.ndarray, np.ndarray]:
        parents = self.skeleton.parents
        for part in 2 * list(range(len(parents))):
            children = [c for c, parent in enumerate(parents) if parent == part and part > 0]
            gain = self._gain([part, *children])
            start = self.warped_positions[part]
            if part > 0:
                attached = self._joint_given_parent(
                    part, self.positions[parents[part]], self.factors[parents[part]]
                )
                start = attached if parents[part] > 0 else (start + attached) / 2
            scores, positions, factors = self._search(part, start, gain)
            best = np.argsort(-scores)[: _LOOKAHEAD if children else 1]
            for child in children:
                for pose in best:
                    joint = self._joint_given_parent(child, positions[pose], factors[pose])
                    scores[pose] += self._search(child, joint, gain, _SHIFTS[::6])[0].max()
            chosen = best[scores[best].argmax()]
            self.positions[part], self.factors[part] = positions[chosen], factors[chosen]
        return self.positions, self.factors

    def _joint_given_parent(self, part: int, position: complex, factor: complex) -> complex:
        """Where a part's joint is when its parent has this pose."""
        joints = self.skeleton.joints
        return position + factor * (joints[part] - joints[self.skeleton.parents[part]])

    def _gain(self, moving: list[int]) -> np.ndarray:
        """The reward for covering each pixel, given the parts that are not `moving`."""
        covered = np.zeros(self.mask.shape, bool)
        for part in set(range(len(self.pixels))) - set(moving) if 0 not in moving else ():
            at = self.positions[part] + self.factors[part] * self.pixels[part]
            _mark(covered, at + origin_of(covered))
        covered = dilated(covered)
        return np.where(self.mask, np.where(covered, _COVERED_GAIN, 1), -1).astype(np.float32)

    def _search(
        self, part: int, joint: complex, gain: np.ndarray, shifts: np.ndarray = _SHIFTS
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        allowed = _FACTORS if part else _FACTORS[abs(np.log(_FACTORS)) < 0.2]
        shifts, factors = np.repeat(shifts, len(allowed)), np.tile(allowed, len(shifts))
        first = np.zeros(len(shifts), np.int64)
        cover = mean_under(gain, self.samples[part], first, joint + shifts, factors)
        deviation = 0.005 * abs(shifts) ** 2 + 0.12 * abs(factors - 1) ** 2
        return cover * abs(factors) ** 0.7 - deviation, joint + shifts, factors


def _mark(canvas: np.ndarray, points: np.ndarray) -> None:
    columns, rows = np.rint(to_xy(points)).astype(int).clip(0, np.array(canvas.shape[::-1]) - 1).T
    canvas[rows, columns] = True


def _assign_pixels(
    skeleton: _Skeleton, poses: tuple[np.ndarray, np.ndarray], mask: np.ndarray
) -> np.ndarray:
    """Give each pixel of the mask to the posed parts that cover it, or else to the nearest."""
    points = points_of(mask)
    in_model = Placement.of(mask).to_model(points)
    gaps = []
    for part, (position, factor) in enumerate(zip(*poses, strict=True)):
        outside = distance_inside(skeleton.part_map != part)
        back = (in_model - position) / factor + skeleton.joints[part] + origin_of(outside)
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
    overlap, brightness = np.zeros((len(limbs), len(limbs))), np.zeros(len(limbs))
    for image, parts in figures if len(limbs) else ():
        inside = parts.any(axis=0)
        owns = np.array([parts[limb == one][:, inside].any(axis=0) for one in limbs], np.float32)
        grey, areas = image[inside].mean(axis=1), owns.sum(axis=1) + 1
        overlap += owns @ owns.T / np.minimum.outer(areas, areas) / len(figures)
        brightness += owns @ (grey - grey.mean()) / areas
    np.fill_diagonal(overlap, 0)
    layers = np.where(limb == 0, 1, 2)
    for index, other in enumerate(overlap.argmax(axis=1) if len(limbs) else ()):
        if overlap[index, other] > 0.1 and brightness[index] < brightness[other]:
            layers[limb == limbs[index]] = 0
    return layers
