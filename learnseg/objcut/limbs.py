"""Cut one silhouette into a torso and limbs, at its skeleton's branches and joints."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage
from skimage.graph import MCP_Geometric
from skimage.segmentation import watershed

from learnseg.objcut.placements import UNIT, origin_of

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
