"""The parts of a pictorial structure, their poses and links, and the figures that teach them.

Lengths are in model coordinates (see `geometry`), except in a `Figure`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from learnseg._checks import require, require_table
from learnseg.io.storage import storable
from learnseg.objcut.geometry import MAX_HALF_SIZE, from_xy, mean_under

N_TEXTONS = 128
CUES = ("outline", "texture", "inside", "inner rim", "outer rim")
_RIM_WIDTH = 1.5
_MAX_COORDINATE = 4 * MAX_HALF_SIZE


@storable(name="Part")
@dataclass(frozen=True, eq=False)
class Part:
    """One part's exemplars and appearance. Points are (x, y) from its joint, before any pose.

    Attributes
    ----------
    parent : int
        The part that it hangs from, or -1 for the trunk.
    layer : int
        It hides parts of lower layers.
    outlines : (n_exemplars, n, 2) array
    rims : (n_exemplars, n, 3) array
        The outline's points that lie on the silhouette, with their outward normals in radians.
    interiors : (n_exemplars, n, 2) array
        Points inside the part, ordered so that the first k of them also cover it evenly.
    joints : (n_exemplars, n_parts, 2) array
        Where each exemplar expects every part's joint.
    prototypes : (n_exemplars,) array
        Each exemplar's parent in the tree cascade. A prototype is its own parent.
    pose : (2, 4) array
        The mean and the standard deviation of x, y, log scale and rotation.
    texture : (n_textons,) array
        Each texton's log likelihood ratio against the background.
    weights : (5,) array
        The weights of the `CUES` in a pose's log likelihood.
    """

    parent: int
    layer: int
    outlines: np.ndarray
    rims: np.ndarray
    interiors: np.ndarray
    joints: np.ndarray
    prototypes: np.ndarray
    pose: np.ndarray
    texture: np.ndarray
    weights: np.ndarray

    def __post_init__(self) -> None:
        require_table("parent", np.array(self.parent), (), int, -1)
        require_table("layer", np.array(self.layer), (), int, 0)
        count = len(self.prototypes)
        require_table("prototypes", self.prototypes, (count,), int, 0, count - 1)
        for name, width in ("outlines", 2), ("rims", 3), ("interiors", 2), ("joints", 2):
            table = getattr(self, name)
            shape = (count, *table.shape[1:2], width)
            require_table(name, table, shape, float, -_MAX_COORDINATE, _MAX_COORDINATE)
            require(table.ndim == 3 and table.size, f"a part has no {name}")
        require_table("pose", self.pose, (2, 4), float, -_MAX_COORDINATE, _MAX_COORDINATE)
        require_table("mean scale and rotation", self.pose[0, 2:], (2,), float, -4, 4)
        require_table("spread of position", self.pose[1, :2], (2,), float, 1e-3, MAX_HALF_SIZE)
        require_table("spread of scale and rotation", self.pose[1, 2:], (2,), float, 1e-3, 2)
        require_table("texture", self.texture, (self.texture.size,), float, -100, 100)
        require_table("weights", self.weights, (len(CUES),), float, 0, 1000)

    @cached_property
    def polygons(self) -> np.ndarray:
        return from_xy(self.outlines)

    @cached_property
    def areas(self) -> np.ndarray:
        """Each exemplar's area in pixels, including the pixels on its outline."""
        following = np.roll(self.polygons, -1, axis=1)
        enclosed = abs((self.polygons.conj() * following).imag.sum(axis=1))
        return (enclosed + abs(following - self.polygons).sum(axis=1)) / 2 + 1

    @cached_property
    def interior_points(self) -> np.ndarray:
        return from_xy(self.interiors)

    @cached_property
    def normals(self) -> np.ndarray:
        return self.rims[..., 2].astype(float)

    @cached_property
    def bands(self) -> np.ndarray:
        """The rim's points just inside the outline, on it, and just outside."""
        steps = np.array([-_RIM_WIDTH, 0, _RIM_WIDTH])[:, None, None]
        return from_xy(self.rims) + (steps + 0.5) * np.exp(1j * self.normals)

    @cached_property
    def joint_points(self) -> np.ndarray:
        return from_xy(self.joints)


@dataclass(frozen=True)
class Poses:
    """Poses of one part: exemplars, joints' positions, and factors of scale and rotation."""

    exemplars: np.ndarray
    positions: np.ndarray
    factors: np.ndarray

    def __getitem__(self, index: np.ndarray | slice) -> "Poses":
        return Poses(self.exemplars[index], self.positions[index], self.factors[index])

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.exemplars, self.positions, self.factors

    @cached_property
    def coordinates(self) -> np.ndarray:
        """(n, 4): x, y, log scale and rotation."""
        rest = np.log(abs(self.factors)), np.angle(self.factors)
        return np.column_stack([self.positions.real, self.positions.imag, *rest])

    def outline(self, part: Part, index: int) -> np.ndarray:
        return self.positions[index] + self.factors[index] * part.polygons[self.exemplars[index]]

    def covered(self, part: Part, gain: np.ndarray) -> np.ndarray:
        """Return the sum of a float32 crop under each pose."""
        areas = part.areas[self.exemplars] * abs(self.factors) ** 2
        return areas * mean_under(gain, part.interior_points, *self.arrays)

    def joints(self, part: Part, other: int) -> np.ndarray:
        """Where each pose expects the joint of the part numbered `other`."""
        return self.positions + self.factors * part.joint_points[self.exemplars, other]


@storable(name="Links")
@dataclass(frozen=True, eq=False)
class Links:
    """The pairs of parts that the prior joins: each part and its parent, and near siblings.

    Attributes
    ----------
    edges : (m, 2) array
    spreads : (m, 4) array
        Standard deviations of the second part's joint from where the first expects it, and of the
        differences in log scale and in rotation.
    """

    edges: np.ndarray
    spreads: np.ndarray

    def __post_init__(self) -> None:
        require_table("edges", self.edges, (len(self.edges), 2), int, 0)
        require_table("spreads", self.spreads, (len(self.edges), 4), float, 1e-3, MAX_HALF_SIZE)

    def spread(self, first: int, second: int) -> np.ndarray:
        return self.spreads[self.edges.tolist().index([first, second])]


@dataclass(frozen=True)
class Figure:
    """One picture of the object, cut into parts.

    Parts correspond by index across figures, and all figures face the same way.

    Parameters
    ----------
    image : ndarray
        (H, W, 3) uint8 RGB.
    parts : ndarray
        (n_parts, H, W) bool. Masks may overlap where one part hides another. An empty mask is a
        part that this figure lacks.
    layers : ndarray
        (n_parts,) int, from 0. A part hides those of lower layers.

    See Also
    --------
    PictorialStructure.from_figures : Learn a shape model from figures.

    Examples
    --------
    >>> parts = np.array([[[1, 1, 0, 0]], [[0, 1, 1, 0]]], bool)
    >>> Figure(np.zeros((1, 4, 3), np.uint8), parts, np.array([1, 0])).part_map.tolist()
    [[0, 0, 1, -1]]
    """

    image: np.ndarray
    parts: np.ndarray
    layers: np.ndarray

    def __post_init__(self) -> None:
        require(
            self.image.dtype == np.uint8 and self.image.shape[2:] == (3,),
            "a figure's image must be (H, W, 3) uint8",
        )
        require(
            self.parts.dtype == bool and self.parts.shape[1:] == self.image.shape[:2],
            "a figure's parts must be boolean masks of its image's size",
        )
        require(self.parts.any(), "a figure needs at least one part that is not empty")
        require_table("layers", self.layers, (len(self.parts),), int, 0)

    @property
    def mask(self) -> np.ndarray:
        """(H, W) bool: the whole object."""
        return np.asarray(self.parts.any(axis=0))

    @property
    def part_map(self) -> np.ndarray:
        """(H, W) int16: the part that is seen at each pixel, or -1."""
        seen = np.full(self.parts.shape[1:], -1, np.int16)
        for part in np.argsort(self.layers, kind="stable"):
            seen[self.parts[part]] = part
        return seen

    def mirrored(self) -> "Figure":
        """Return this figure facing the other way.

        Returns
        -------
        Figure
            A copy with its image and parts flipped from left to right.
        """
        return Figure(self.image[:, ::-1].copy(), self.parts[:, :, ::-1].copy(), self.layers)


def parents_first(parents: list[int]) -> list[int]:
    """Order the parts so that parents come first, leaving out any not joined to the trunk."""
    order = [part for part, parent in enumerate(parents) if parent < 0][:1]
    for done in order:
        order.extend(part for part, parent in enumerate(parents) if parent == done)
    return order
