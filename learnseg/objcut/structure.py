"""The layered pictorial structure of Kumar, Torr and Zisserman (2005)."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from learnseg._checks import require, require_table
from learnseg.inference.poses import KINDS
from learnseg.io.storage import storable
from learnseg.objcut.dissection import figures_from_masks
from learnseg.objcut.figures import Figure
from learnseg.objcut.geometry import MAX_REACH, Placement, reach_of, to_xy
from learnseg.objcut.part_learning import learn_appearance, learn_geometry, learn_textons, usable
from learnseg.objcut.part_matching import SOLVERS, TEXTURE_SIZE, Cues, PartProposals
from learnseg.objcut.parts import N_TEXTONS, Links, Part, Poses, from_trunk
from learnseg.objcut.roots import RootTemplate
from learnseg.objcut.shapes import Shape, ShapeModel, Views

_MOST_FIGURES = 400
_MOST_PARTS = 64
_MARGIN = 0.3


@storable(name="PictorialStructure")
@dataclass(frozen=True, eq=False)
class PictorialStructure(ShapeModel):
    """Articulated parts in layers, each with outline exemplars and a texture.

    Learn one with `from_masks` or `from_figures`. `dataclasses.replace` changes `solver` and
    `prior` without learning again.

    Attributes
    ----------
    parts : tuple of Part
    links : Links
        The pairwise ranges of position, scale and rotation.
    root : RootTemplate
        The first classifier of the cascade.
    occupancy : ndarray
        How often each pixel of the model's frame is on the figure.
    textons : ndarray
    solver : {"bp", "gbp", "socp"}
        What finds the best poses: belief propagation, its generalisation, or the cone relaxation.
    prior : {"quadratic", "linear", "potts"}
        The form of the truncated prior.
    """

    parts: tuple[Part, ...]
    links: Links
    root: RootTemplate
    occupancy: np.ndarray
    textons: np.ndarray
    solver: str = "bp"
    prior: str = "quadratic"

    def __post_init__(self) -> None:
        _check_choices(self.solver, self.prior)
        count = len(self.parts)
        kinds = [(self.links, Links), (self.root, RootTemplate), *((p, Part) for p in self.parts)]
        require(all(isinstance(*pair) for pair in kinds), "the structure has a wrong component")
        require(0 < count <= _MOST_PARTS, f"a structure has from 1 to {_MOST_PARTS} parts")
        parents = [part.parent for part in self.parts]
        require(len(from_trunk(parents)) == count, "the parts must form one tree")
        require(all(p.joints.shape[1] == count for p in self.parts), "a part lacks some joints")
        require_table("edges", self.links.edges, self.links.edges.shape, int, 0, count - 1)
        edges = self.links.edges.tolist()
        linked = all([parent, part] in edges for part, parent in enumerate(parents) if parent >= 0)
        require(linked, "each part must be linked to its parent")
        require_table("occupancy", self.occupancy, self.occupancy.shape[:2], float, 0, 1)
        sides = [side % 2 and side <= 2 * MAX_REACH + 1 for side in self.occupancy.shape]
        require(sides == [True, True], "occupancy must be a crop of the model's frame")
        require_table("textons", self.textons, (N_TEXTONS, TEXTURE_SIZE), float)

    @classmethod
    def from_masks(
        cls,
        images: Sequence[np.ndarray],
        masks: Sequence[np.ndarray],
        random_state: int | np.random.Generator | None = 0,
        *,
        solver: str = "bp",
        prior: str = "quadratic",
    ) -> "PictorialStructure":
        """Learn from (H, W, 3) uint8 images and masks of one object each, facing either way."""
        _check_choices(solver, prior)
        figures = figures_from_masks(images, masks)
        return cls.from_figures(figures, random_state, solver=solver, prior=prior)

    @classmethod
    def from_figures(
        cls,
        figures: Sequence[Figure],
        random_state: int | np.random.Generator | None = 0,
        *,
        solver: str = "bp",
        prior: str = "quadratic",
    ) -> "PictorialStructure":
        """Learn from up to 400 of the figures. Parts that none of them shows are left out."""
        _check_choices(solver, prior)
        counts = {len(figure.parts) for figure in figures}
        require(len(counts) == 1, "give at least one figure, and the same number of parts in all")
        rng = np.random.default_rng(random_state)
        figures = [figures[i] for i in np.sort(rng.permutation(len(figures))[:_MOST_FIGURES])]
        images, masks = [f.image for f in figures], [f.mask for f in figures]
        placements, reach = [Placement.of(mask) for mask in masks], reach_of(masks, _MARGIN)
        pairs = list(zip(figures, placements, strict=True))
        crops = np.array([[at.crop_mask(part, reach) for part in f.parts] for f, at in pairs])
        shown = usable(crops).any(axis=0)
        require(shown.any(), "the figures' parts are too small to learn from")
        layers = np.rint(np.median([figure.layers for figure in figures], axis=0))[shown]
        crops, wholes = crops[:, shown], crops.max(axis=1)
        occupancy = cv2.GaussianBlur(wholes.mean(axis=0, dtype=np.float32), (0, 0), 1.5).clip(0, 1)
        textons = learn_textons(images, placements, reach, rng)
        cues = [Cues.read(f.image, at, Views(), occupancy, textons) for f, at in pairs]
        bare, links = learn_geometry(crops, layers)
        parts = [learn_appearance(p, cues, crops[:, i], wholes, rng) for i, p in enumerate(bare)]
        root = RootTemplate.learn(images, masks, rng)
        return cls(tuple(parts), links, root, occupancy, textons, solver, prior)

    def propose(self, pixels: np.ndarray, views: Views | None = None) -> PartProposals:
        require(
            pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) and pixels.size,
            "pixels must be an (H, W, 3) uint8 image",
        )
        return PartProposals(self, np.ascontiguousarray(pixels), views or Views())

    def draw(self, rng: np.random.Generator | None = None, scale: float = 2.0) -> Shape:
        """Draw a figure from the prior's tree, or with no `rng` give the mean pose.

        Its `part_map` is a picture of it, `scale` times the size of the model's frame.
        """
        chosen: dict[int, Poses] = {}
        for index in from_trunk([part.parent for part in self.parts]):
            part = self.parts[index]
            pose, spread = part.pose[0].copy(), part.pose[1] * [0, 0, 0.5, 0.5]
            if part.parent >= 0:
                parent, above = self.parts[part.parent], chosen[part.parent]
                pose += above.coordinates[0] - parent.pose[0]
                pose[:2] = to_xy(above.joints(parent, index))[0]
                spread = self.links.spread(part.parent, index) * [0.3, 0.3, 0.7, 0.7]
            exemplar = np.bincount(part.prototypes).argmax()
            if rng is not None:
                pose, exemplar = rng.normal(pose, spread), rng.integers(len(part.prototypes))
            position, factor = complex(*pose[:2]), np.exp(complex(*pose[2:]))
            chosen[index] = Poses(np.array([exemplar]), np.array([position]), np.array([factor]))
        height, width = (int(np.ceil(scale * side)) for side in self.occupancy.shape)
        at = Placement(complex(width / 2, height / 2), scale)
        return self.shape([chosen[index] for index in sorted(chosen)], at, (height, width))

    def shape(
        self, chosen: Sequence[Poses], at: Placement, size: tuple[int, int], weight: float = 1.0
    ) -> Shape:
        """Put one pose of each part into an image of this size."""
        pairs = zip(chosen, self.parts, strict=True)
        outlines = tuple(to_xy(at.to_image(poses.outline(part, 0))) for poses, part in pairs)
        positions = at.to_image(np.concatenate([poses.positions for poses in chosen]))
        factors = at.scale * np.concatenate([poses.factors for poses in chosen])
        angles = np.angle(factors.conj() if at.mirrored else factors)
        poses = np.column_stack([to_xy(positions), abs(factors), angles])
        layers = np.array([part.layer for part in self.parts])
        return Shape(size, outlines, layers, poses, at.mirrored, weight)


def _check_choices(solver: str, prior: str) -> None:
    require(solver in SOLVERS, f"solver must be one of {', '.join(SOLVERS)}, not {solver!r}")
    require(prior in KINDS, f"prior must be one of {', '.join(KINDS)}, not {prior!r}")
