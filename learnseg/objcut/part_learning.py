"""Learn a pictorial structure's parts from their masks in model coordinates.

`learn_geometry` finds the tree of parts, their exemplars and the ranges of their poses.
`learn_textons` and `learn_appearance` add each part's texture and the weights of its cues.
OBJ CUT gives the model but not these steps, which are our reconstruction.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy import ndimage, optimize, special
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.cluster.vq import kmeans

from learnseg.objcut.geometry import (
    HalfSize,
    Placement,
    dilated,
    mean_under,
    meeting_point,
    origin_of,
    points_of,
    to_xy,
)
from learnseg.objcut.part_matching import Cues, coarse_poses, crop_image, describe_texture
from learnseg.objcut.parts import CUES, N_TEXTONS, Links, Part, Poses
from learnseg.objcut.roots import oriented_edges

_SMALLEST_AREA = 4
_EXEMPLARS, _TRUNK_EXEMPLARS = 16, 80
_PROTOTYPES, _TRUNK_PROTOTYPES = 4, 12
_OUTLINE_POINTS = 64
# Added to the standard deviations of x, y, log scale and rotation, which few figures understate.
_LEAST_SPREAD = np.array([2.5, 2.5, 0.07, 0.1])
_LEAST_LINK_SPREAD = np.array([1.2, 1.2, 0.1, 0.15])
_JOINT_SHARE = 0.45  # Of a joint's standard deviation. The parent's exemplar explains the rest.

_TEXTURE_SAMPLES = 10_000
_BORROWED_TEXTURE = 0.5  # The share of a part's texton histogram that is the whole object's.
# The background counts as this many figures in it, so that one coat does not rule out all others.
_DOUBT = 3
_POSES = 600
_SHARPNESS = 40
# The prior on the weights of the cues, which matters when figures are few or all alike.
_PRIOR_WEIGHTS = np.array([10.0, 0.5, 2, 2, 3])
_PRIOR_PRECISION = 8


def learn_geometry(crops: np.ndarray, layers: np.ndarray) -> tuple[list[Part], Links]:
    """Return parts with no appearance yet, and their links, from (n_figures, n_parts, H, W) masks.

    Each part must be large enough in some figure.
    """
    present, origin = is_large_enough(crops), origin_of(crops[0, 0])
    grown = np.array([[dilated(mask) for mask in figure] for figure in crops])
    parents = _part_tree(crops, grown, present)
    joints = np.full(present.shape, np.nan, complex)
    for figure, part in np.argwhere(present):
        parent = grown[figure, parents[part]] if parents[part] >= 0 else grown[figure, part]
        joints[figure, part] = meeting_point(grown[figure, part], parent) - origin
    joints = np.where(present, joints, np.nanmean(joints, axis=0))
    logs = np.zeros(present.shape, complex)
    for part, seen in enumerate(present.T):
        pivots = joints[seen, part] + origin
        logs[seen, part] = _log_factors(crops[seen, part], pivots, rotates=parents[part] >= 0)
    relative = (joints[:, None] - joints[..., None]) * np.exp(-logs)[..., None]
    poses, silhouettes = np.concatenate([to_xy(joints), to_xy(logs)], axis=2), crops.max(axis=1)
    parts = []
    for part, parent in enumerate(parents):
        seen = np.flatnonzero(present[:, part])
        masks = crops[seen, part]
        shifts, factors = joints[seen, part] + origin, np.exp(logs[seen, part])
        chosen, prototypes = _choose_exemplars(masks, factors, trunk=parent < 0)
        n_inside = int(np.clip(masks.sum() / len(masks) / 6, 16, 160))
        traced = [
            _trace_exemplar(masks[i], silhouettes[seen[i]], shifts[i], factors[i], n_inside)
            for i in chosen
        ]
        outlines, rims, interiors = (np.array(one, np.float32) for one in zip(*traced, strict=True))
        anchors = to_xy(relative[seen[chosen], part]).astype(np.float32)
        own = poses[seen, part]
        pose = np.array([own.mean(axis=0), np.hypot(own.std(axis=0), _LEAST_SPREAD)])
        blank = np.zeros(N_TEXTONS), np.zeros(len(CUES))
        tables = outlines, rims, interiors, anchors, prototypes, pose, *blank
        parts.append(Part(parent, int(layers[part]), *tables))
    edges = _linked_pairs(parents, joints.mean(axis=0))
    spreads = np.zeros((len(edges), 4))
    for spread, (first, second) in zip(spreads, edges, strict=True):
        share = _JOINT_SHARE if parents[second] == first else 1
        spread[:2] = share * to_xy(relative[:, first, second]).std(axis=0)
        spread[2:] = to_xy(logs[:, second] - logs[:, first]).std(axis=0)
    return parts, Links(edges, np.hypot(spreads, _LEAST_LINK_SPREAD))


def learn_textons(
    images: Sequence[np.ndarray],
    placements: Sequence[Placement],
    half_size: HalfSize,
    rng: np.random.Generator,
) -> np.ndarray:
    """Cluster the texture descriptors around the figures by k-means, and return the centres."""
    samples = []
    for image, placement in zip(images, placements, strict=True):
        crop, seen = crop_image(image, placement, half_size)
        described = describe_texture(crop, oriented_edges(crop))[seen]
        samples.append(rng.choice(described, _TEXTURE_SAMPLES // len(images) + 1))
    points = np.concatenate(samples)
    centres = kmeans(points, rng.choice(points, N_TEXTONS), thresh=1e-3)[0]
    return np.resize(centres, (N_TEXTONS, points.shape[1])).astype(np.float32)


def learn_appearance(
    part: Part,
    cues: Sequence[Cues],
    masks: np.ndarray,
    silhouettes: np.ndarray,
    rng: np.random.Generator,
) -> Part:
    """Add the part's texton log likelihood ratios, and the weights of its cues.

    The weights are fitted so that, of the poses near the truth, those that fit the mask score best.
    """
    textons = np.array([one.textons for one in cues])
    regions = masks, silhouettes, ~silhouettes
    counts = (np.bincount(textons[where], minlength=N_TEXTONS) for where in regions)
    own, whole, ground = (one / (one.sum() + 1) + 0.2 / N_TEXTONS for one in counts)
    own += _BORROWED_TEXTURE * (whole - own)
    own += _DOUBT / (_DOUBT + len(cues)) * (ground - own)
    part = replace(part, texture=np.log(own / ground))
    grid, measures, targets = coarse_poses(part), [], []
    for seen, mask, silhouette in zip(cues, masks, silhouettes, strict=True):
        figure = silhouette.astype(np.float32)
        fit = mean_under(mask + figure, part.interior_points, *grid.arrays)
        near = grid[np.argsort(-fit, kind="stable")[:_POSES]]
        poses = Poses(rng.integers(len(part.prototypes), size=len(near.factors)), *near.arrays[1:])
        inner, _, outer = (mean_under(figure, band, *poses.arrays) for band in part.bands)
        fit = mean_under(figure, part.interior_points, *poses.arrays) + inner - outer
        measures.append(seen.measure(part, poses))
        targets.append(special.softmax(_SHARPNESS * fit))
    return replace(part, weights=_softmax_weights(np.array(measures), np.array(targets)))


def is_large_enough(crops: np.ndarray) -> np.ndarray:
    """Say which of (n_figures, n_parts, H, W) masks are large enough to learn from."""
    return crops.sum(axis=(2, 3)) >= _SMALLEST_AREA


def _part_tree(crops: np.ndarray, grown: np.ndarray, present: np.ndarray) -> list[int]:
    """From the largest part outwards, hang each part from the one that it most often touches."""
    count = crops.shape[1]
    touches, centres = np.zeros((count, count)), np.zeros(count, complex)
    for figure, there in zip(grown, present, strict=True):
        flat = figure[:, figure.any(axis=0)].astype(np.float32)
        touches += (flat @ flat.T > 0) & np.outer(there, there)
    for part in range(count):
        centres[part] = np.mean([points_of(m).mean() for m in crops[present[:, part], part]])
    costs = 1 - touches / (present.T.astype(float) @ present + 1)
    costs += 0.001 * abs(centres[:, None] - centres)
    parents, depths = [-1] * count, np.full(count, np.inf)
    depths[crops.sum(axis=(0, 2, 3)).argmax()] = 0
    for _ in range(count - 1):
        link_costs = np.where(np.isinf(depths), costs + 0.15 * depths[:, None], np.inf)
        parent, part = divmod(int(link_costs.argmin()), count)
        parents[part], depths[part] = parent, depths[parent] + 1
    return parents


def _linked_pairs(parents: list[int], joints: np.ndarray) -> np.ndarray:
    """Link each part to its parent and to its nearest sibling."""
    edges = {(parent, part) for part, parent in enumerate(parents) if parent >= 0}
    for part, parent in enumerate(parents):
        if siblings := [s for s, other in enumerate(parents) if other == parent and s != part]:
            nearest = siblings[abs(joints[siblings] - joints[part]).argmin()]
            edges.add((min(part, nearest), max(part, nearest)))
    return np.array(sorted(edges), np.int64).reshape(-1, 2)


def _log_factors(masks: np.ndarray, joints: np.ndarray, rotates: bool) -> np.ndarray:
    """Log scale + i rotation against the part's mean, from its moments about its joint."""
    arms = [points_of(mask) - joint for mask, joint in zip(masks, joints, strict=True)]
    sizes = np.log([np.var(points) for points in arms]) / 2
    axes = np.sqrt([np.mean(points**2) / np.mean(abs(points) ** 2) for points in arms])
    centroids = np.array([points.mean() for points in arms])
    # Orient each principal axis from the joint towards the part's centroid.
    axes *= np.where((axes.conj() * (centroids + centroids.mean() / 2)).real < 0, -1, 1)
    # A round part has no clear axis, so its rotation is shrunk towards 0. The pose explains half
    # of a change in log size, and the exemplars keep the rest.
    elongation = np.minimum(abs(axes) / 0.6, 1) ** 2 * rotates
    return (sizes - sizes.mean()) / 2 + 1j * elongation * np.angle(axes * axes.mean().conj())


def _choose_exemplars(
    masks: np.ndarray, factors: np.ndarray, trunk: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the figures that give exemplars, and each exemplar's prototype."""
    sectors = np.exp(-2j * np.pi * np.arange(24) / 24)
    profiles = []
    for mask, factor in zip(masks, factors, strict=True):
        points = points_of(mask)
        along = ((points - points.mean())[:, None] / factor * sectors).real
        profiles.append([*along.max(axis=0), *2 * along.clip(0).mean(axis=0)])
    table = np.array(profiles)
    # Outliers are mostly errors of correspondence, so they give no exemplars.
    deviation = abs(table - np.median(table, axis=0)).sum(axis=1)
    usual = np.argsort(deviation, kind="stable")[: len(table) - (0 if trunk else len(table) // 12)]
    chosen = usual[_medoids(table[usual], _TRUNK_EXEMPLARS if trunk else _EXEMPLARS)[0]]
    tops, groups = _medoids(table[chosen], _TRUNK_PROTOTYPES if trunk else _PROTOTYPES)
    return chosen, tops[groups]


def _medoids(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Cluster the rows; return each cluster's most central row, and each row's cluster."""
    if len(rows) <= count:
        return np.arange(len(rows)), np.arange(len(rows))
    groups = np.unique(fcluster(linkage(rows, "ward"), count, "maxclust"), return_inverse=True)[1]
    members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
    central = [m[np.square(rows[m] - rows[m].mean(axis=0)).sum(axis=1).argmin()] for m in members]
    return np.array(central), groups


def _trace_exemplar(
    mask: np.ndarray, silhouette: np.ndarray, joint: complex, factor: complex, n_inside: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return an exemplar's outline, rim and interior."""
    contours = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    columns, rows = max(contours, key=len)[:, 0].T
    outline = columns + 1j * rows
    exposed = dilated(~silhouette)[rows, columns]
    rim = np.flatnonzero(exposed) if exposed.sum() >= 4 else np.arange(len(outline))
    rim = _evenly(rim, max(n_inside // 3, 12))
    down, across = np.gradient(ndimage.gaussian_filter(mask.astype(float), 1.2))
    normals = np.angle(-(across + 1j * down)[rows[rim], columns[rim]] / factor)
    points = points_of(mask)
    inside = points[(np.arange(0.5, n_inside) * 0.618034 % 1 * len(points)).astype(int)]
    posed = _evenly(outline, _OUTLINE_POINTS), outline[rim], inside
    polygon, edge, interior = (to_xy((one - joint) / factor) for one in posed)
    return polygon, np.column_stack([edge, normals]), interior


def _evenly(items: np.ndarray, count: int) -> np.ndarray:
    return items[(np.arange(0.5, count) * len(items) / count).astype(int)]


def _softmax_weights(measures: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Minimise the cross-entropy to `targets`, under a Gaussian prior on the weights."""

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(measures @ weights, axis=1)
        deviation = weights / _PRIOR_WEIGHTS - 1
        gradient = np.tensordot(np.exp(logs) - targets, measures, 2)
        value = _PRIOR_PRECISION * deviation @ deviation / 2 - (targets * logs).sum()
        return value, gradient + _PRIOR_PRECISION * deviation / _PRIOR_WEIGHTS

    bounds = [(0, 10 * weight) for weight in _PRIOR_WEIGHTS]
    return optimize.minimize(loss, _PRIOR_WEIGHTS, jac=True, bounds=bounds).x
