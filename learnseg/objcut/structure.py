"""The layered pictorial structure (LPS), OBJ CUT's shape model for articulated objects.

`PictorialStructure.from_figures` lists the steps of learning one, which `part_learning` holds.
`PartProposals` lists the steps of matching it to an image, which `part_matching` holds.
`LayeredProposals` then moves the matched parts as they hide one another, by `layered_search`.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from scipy.special import softmax

from learnseg import inference
from learnseg._checks import require, require_table
from learnseg.features.geometry import Box
from learnseg.inference.truncated import KINDS
from learnseg.io.storage import storable
from learnseg.objcut.dissection import figures_from_masks
from learnseg.objcut.geometry import MAX_HALF_SIZE, UNIT, Placement, crop_half_size, from_xy, to_xy
from learnseg.objcut.layered_evidence import Evidence, Hypothesis
from learnseg.objcut.layered_search import Puppet
from learnseg.objcut.part_learning import (
    is_large_enough,
    learn_appearance,
    learn_geometry,
    learn_textons,
)
from learnseg.objcut.part_matching import SOLVERS, TEXTURE_SIZES, Cues, PartField, putative_poses
from learnseg.objcut.parts import Figure, Links, Part, Poses, parents_first
from learnseg.objcut.roots import RootTemplate
from learnseg.objcut.shapes import Proposals, Shape, ShapeModel, Views
from learnseg.segmenters.windows import box_iou

_MOST_FIGURES = 400
_MOST_PARTS = 64
_MARGIN = 0.3

_N_ROOTS, _SEARCHED_ROOTS = 6, 3
_LEAST_OVERLAP = 0.25  # Of a root's box with the box in `Views`.
_CONFIDENT_ROOT = 0.4  # Above this score, the root gives a better position than that box does.
_BOX_PENALTY = 0.15
_ROOT_MARGIN = 0.4  # Roots that score this much less than the best are dropped.
_ROOT_WEIGHT = 120.0
_ROOT_THRESHOLD = -0.4  # Below 0, since new objects score less than the training objects.
_N_POSES = {"bp": 64, "gbp": 64, "socp": 24}  # The cone program grows with their square.
# The log likelihood for covering one model pixel that is certainly the object's.
_COLOUR_GAIN, _LABEL_GAIN = 0.08, 0.2

_LAYERED_ROOT_WEIGHT = 40.0
# The mean pose also starts beside the best match, at these sizes and shifts in model pixels.
_BESIDE = (0.85, 0), (1.15, 0), (1, -6j)
_STARTED_ROOTS, _POPULATION = 4, 8
_SUPPORT_SIZES = 0.88, 1.05
_HOT, _COOL = 1.5, 0.4  # The temperatures of a first sweep, and of later ones.
# Neighbouring pixels are not independent, so differences of log posterior are divided by this.
_TEMPERING = 65.0
_HOPELESS = 250.0  # A figure this far below the best would get next to no weight.


@storable(name="PictorialStructure")
@dataclass(frozen=True, eq=False)
class PictorialStructure(ShapeModel):
    """Articulated parts in layers, each with outline exemplars and a texture.

    Learn one with `from_masks` or `from_figures`. `dataclasses.replace` changes `solver` and
    `prior` without learning again.

    Parameters
    ----------
    parts : tuple of Part
    links : Links
        The pairwise ranges of position, scale and rotation.
    root : RootTemplate
        The whole-object detector, which says where to search for parts.
    occupancy : ndarray
        The mean mask, in model coordinates.
    textons : ndarray
        The cluster centres of the texture descriptors.
    solver : {"bp", "gbp", "socp"}, default "bp"
        What finds the best poses: belief propagation, its generalisation, or the cone relaxation.
    prior : {"quadratic", "linear", "potts"}, default "quadratic"
        The form of the truncated prior.
    layered : bool, default False
        Whether the poses that those find are then moved, with each pixel explained by its nearest
        part. `from_masks` and `from_figures` set it.

    References
    ----------
    M. P. Kumar, P. H. S. Torr and A. Zisserman. OBJ CUT. CVPR, 2005.

    Examples
    --------
    >>> from learnseg.datasets import make_walkers
    >>> walkers = make_walkers(3, size=(90, 130), n_frames=1)
    >>> images, masks = [w.frames[0] for w in walkers], [w.masks[0] for w in walkers]
    >>> PictorialStructure.from_masks(images, masks).propose(images[0]).best().mask.shape
    (90, 130)
    """

    parts: tuple[Part, ...]
    links: Links
    root: RootTemplate
    occupancy: np.ndarray
    textons: np.ndarray
    solver: str = "bp"
    prior: str = "quadratic"
    layered: bool = False

    def __post_init__(self) -> None:
        _check_choices(self.solver, self.prior)
        count = len(self.parts)
        kinds = [(self.links, Links), (self.root, RootTemplate), *((p, Part) for p in self.parts)]
        require(all(isinstance(*pair) for pair in kinds), "the structure has a wrong component")
        require(0 < count <= _MOST_PARTS, f"a structure has from 1 to {_MOST_PARTS} parts")
        parents = [part.parent for part in self.parts]
        require(len(parents_first(parents)) == count, "the parts must form one tree")
        require(all(p.joints.shape[1] == count for p in self.parts), "a part lacks some joints")
        require_table("edges", self.links.edges, self.links.edges.shape, int, 0, count - 1)
        edges = self.links.edges.tolist()
        linked = all([parent, part] in edges for part, parent in enumerate(parents) if parent >= 0)
        require(linked, "each part must be linked to its parent")
        require_table("occupancy", self.occupancy, self.occupancy.shape[:2], float, 0, 1)
        sides = [side % 2 and side <= 2 * MAX_HALF_SIZE + 1 for side in self.occupancy.shape]
        require(sides == [True, True], "occupancy must be a crop in model coordinates")
        require_table("textons", self.textons, self.textons.shape[:2], float)
        shapes = [(len(self.parts[0].texture), size) for size in TEXTURE_SIZES]
        require(self.textons.size and self.textons.shape in shapes, "textons has a wrong shape")
        require(
            len({len(p.texture) for p in self.parts}) == 1, "the parts' textures differ in size"
        )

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
        """Learn from masks of whole objects, which are cut into parts automatically.

        Parameters
        ----------
        images : sequence of (H, W, 3) uint8 arrays
        masks : sequence of (H, W) arrays
            One object in each, facing either way.
        random_state : int, Generator or None, default 0
        solver : {"bp", "gbp", "socp"}, default "bp"
        prior : {"quadratic", "linear", "potts"}, default "quadratic"

        Returns
        -------
        PictorialStructure
        """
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
        """Learn from figures whose parts and layers are known.

        Parameters
        ----------
        figures : sequence of Figure
            Up to 400 are used. Parts that none of them shows are left out.
        random_state : int, Generator or None, default 0
        solver : {"bp", "gbp", "socp"}, default "bp"
        prior : {"quadratic", "linear", "potts"}, default "quadratic"

        Returns
        -------
        PictorialStructure
        """
        _check_choices(solver, prior)
        counts = {len(figure.parts) for figure in figures}
        require(len(counts) == 1, "give at least one figure, and the same number of parts in all")
        rng = np.random.default_rng(random_state)
        figures = [figures[i] for i in np.sort(rng.permutation(len(figures))[:_MOST_FIGURES])]
        images, masks = [f.image for f in figures], [f.mask for f in figures]
        placements = [Placement.of(mask) for mask in masks]
        half_size = crop_half_size(masks, _MARGIN)
        pairs = list(zip(figures, placements, strict=True))
        crops = np.array([[at.crop_mask(part, half_size) for part in f.parts] for f, at in pairs])
        shown = is_large_enough(crops).any(axis=0)
        require(shown.any(), "the figures' parts are too small to learn from")
        layers = np.rint(np.median([figure.layers for figure in figures], axis=0))[shown]
        crops, silhouettes = crops[:, shown], crops.max(axis=1)
        mean_mask = silhouettes.mean(axis=0, dtype=np.float32)
        occupancy = cv2.GaussianBlur(mean_mask, (0, 0), 1.5).clip(0, 1)
        textons = learn_textons(images, placements, half_size, rng)
        cues = [Cues.read(f.image, at, Views(), occupancy, textons) for f, at in pairs]
        untextured, links = learn_geometry(crops, layers)
        parts = [
            learn_appearance(p, cues, crops[:, i], silhouettes, rng)
            for i, p in enumerate(untextured)
        ]
        root = RootTemplate.learn(images, masks, rng)
        return cls(tuple(parts), links, root, occupancy, textons, solver, prior, layered=True)

    def propose(self, pixels: np.ndarray, views: Views | None = None) -> "PartProposals":
        require(
            pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) and pixels.size,
            "pixels must be an (H, W, 3) uint8 image",
        )
        kind = LayeredProposals if self.layered else PartProposals
        return kind(self, np.ascontiguousarray(pixels), views or Views())

    def support(self, pixels: np.ndarray, box: Box, mirrored: bool) -> float:
        at, rng = self.root.place(box, mirrored), np.random.default_rng(0)
        evidence = self._evidence(pixels, Views(), at)
        places = [replace(at, scale=size * at.scale) for size in _SUPPORT_SIZES]
        figures = [evidence.hypothesis(self._mean_pose, one, 0) for one in places]
        for temperature in _HOT, _COOL, _COOL:
            figures = evidence.improved(figures, None, temperature, rng)[:1]
        return evidence.support(figures[0])

    def _evidence(self, pixels: np.ndarray, views: Views, at: Placement) -> Evidence:
        half_size = self.occupancy.shape[1] // 2, self.occupancy.shape[0] // 2
        textures = self.textons, np.array([part.texture for part in self.parts])
        return Evidence(self._puppet, textures, pixels, views, at, half_size)

    @cached_property
    def _puppet(self) -> Puppet:
        return Puppet.of(self.parts, self.links)

    @cached_property
    def _mean_pose(self) -> list[Poses]:
        return [
            Poses(np.array([np.bincount(part.prototypes).argmax()]), place, np.exp(log_factor))
            for part in self.parts
            for place, log_factor in [from_xy(part.pose[0].reshape(2, 1, 2))]
        ]

    def draw(self, rng: np.random.Generator | None = None, scale: float = 2.0) -> Shape:
        """Draw a figure from the prior, each part given its parent.

        Parameters
        ----------
        rng : Generator, optional
            Without it, the mean pose is returned.
        scale : float, default 2.0
            The picture's pixels in one model pixel.

        Returns
        -------
        Shape
            Its `part_map` is a picture of the figure.
        """
        chosen: dict[int, Poses] = {}
        for index in parents_first([part.parent for part in self.parts]):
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
        """Put one pose of each part into an image.

        Parameters
        ----------
        chosen : sequence of Poses
            One pose for each part, in model coordinates.
        at : Placement
            Where model coordinates lie in the image.
        size : (height, width)
        weight : float, default 1.0

        Returns
        -------
        Shape
        """
        pairs = zip(chosen, self.parts, strict=True)
        outlines = tuple(to_xy(at.to_image(poses.outline(part, 0))) for poses, part in pairs)
        positions = at.to_image(np.concatenate([poses.positions for poses in chosen]))
        factors = at.scale * np.concatenate([poses.factors for poses in chosen])
        angles = np.angle(factors.conj() if at.mirrored else factors)
        poses = np.column_stack([to_xy(positions), abs(factors), angles])
        layers = np.array([part.layer for part in self.parts])
        return Shape(size, outlines, layers, poses, at.mirrored, weight)


@dataclass(frozen=True)
class _Match:
    """The parts matched at one placement."""

    placement: Placement
    field: PartField
    gain: np.ndarray
    labels: np.ndarray
    cost: float
    energy: inference.Energy

    def chosen(self, labels: np.ndarray) -> list[Poses]:
        return [poses[i : i + 1] for poses, i in zip(self.field.poses, labels, strict=True)]


class PartProposals(Proposals):
    """The root template's boxes and the parts' poses, each searched when it is first needed.

    Attributes
    ----------
    boxes : (n, 4) array
        The mean figure's ``(x0, y0, x1, y1)`` at the root's best placements, the best first.
    box_scores : (n,) array
        About 1 for a training figure, and about -1 for a hard negative.
    score : float
        The detection score, which is above 0 if the object is taken to be present.
    """

    def __init__(self, model: PictorialStructure, pixels: np.ndarray, views: Views) -> None:
        self._model, self._pixels, self._views = model, pixels, views
        self._check("boundaries", views.boundaries)
        self._check("probability", views.probability)
        if views.box is not None:
            sides = np.diff(np.reshape(views.box, (2, 2)), axis=0)
            require(np.isfinite(sides).all() and (sides > 0).all(), "the box must have an area")

    @property
    def boxes(self) -> np.ndarray:
        return np.array([self._model.root.box(one) for one in self._roots[0]])

    @property
    def box_scores(self) -> np.ndarray:
        return self._roots[1]

    @cached_property
    def score(self) -> float:  # type: ignore[override]
        return float(self.box_scores.max()) - _ROOT_THRESHOLD

    def best(self, labelling: np.ndarray | None = None) -> Shape:
        match = self._match_given(labelling)
        return self._shape(match, match.labels)

    def sample(
        self, n: int, rng: np.random.Generator, labelling: np.ndarray | None = None
    ) -> list[Shape]:
        require(n >= 1, f"n must be at least 1, not {n}")
        match = self._match_given(labelling)
        draws = inference.sample(match.energy, n, rng, max_iter=4)
        distinct, counts = np.unique(draws, axis=0, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return [self._shape(match, distinct[index], counts[index] / n) for index in order]

    def _check(self, name: str, plane: np.ndarray | None) -> None:
        require(
            plane is None or (plane.shape == self._pixels.shape[:2] and np.isfinite(plane).all()),
            f"{name} must be a finite map of the image's size",
        )

    @cached_property
    def _roots(self) -> tuple[list[Placement], np.ndarray]:
        return self._model.root.find(self._pixels, _N_ROOTS, self._views.box)

    @cached_property
    def _matches(self) -> list[tuple[_Match, float]]:
        """The parts at each placement, with the root's score there. The best is first."""
        matches = [(self._search(at), score) for at, score in self._placements()]
        return sorted(matches, key=lambda pair: pair[0].cost - _ROOT_WEIGHT * pair[1])

    def _placements(self) -> list[tuple[Placement, float]]:
        """Return the placements at which to search for parts, with their root scores."""
        root, box, probability = self._model.root, self._views.box, self._views.probability
        roots = list(zip(self._roots[0], self.box_scores.tolist(), strict=True))
        if box is not None:
            roots = [one for one in roots if box_iou(root.box(one[0]), box) > _LEAST_OVERLAP]
        roots = [one for one in roots if one[1] >= roots[0][1] - _ROOT_MARGIN]
        best = {at.mirrored: (at, score) for at, score in roots[::-1]}
        # A probability map or a box gives the position. Only the root gives the facing.
        facings = {side: score for side, (_, score) in best.items()} or {False: 0.0, True: 0.0}
        if probability is not None and (probability > 0.5).sum() > UNIT:
            placed = Placement.of(probability > 0.5)
            return [(replace(placed, mirrored=side), score) for side, score in facings.items()]
        if box is not None:
            boxed = [
                (root.place(box, side), score - _BOX_PENALTY)
                for side, score in facings.items()
                if score < _CONFIDENT_ROOT
            ]
            return [*best.values(), *boxed]
        return roots[:_SEARCHED_ROOTS]

    def _search(self, at: Placement) -> _Match:
        model = self._model
        cues = Cues.read(self._pixels, at, self._views, model.occupancy, model.textons)
        weight = _COLOUR_GAIN if self._views.probability is None else _LABEL_GAIN
        gain = weight * (2 * cues.probability - 1)
        poses, costs = putative_poses(model.parts, model.links, cues, gain, _N_POSES[model.solver])
        field = PartField(model.parts, model.links, poses, costs, model.prior)
        return _Match(at, field, gain, *field.solve(gain, model.solver))

    def _match_given(self, labelling: np.ndarray | None) -> _Match:
        self._check("labelling", labelling)
        match = self._matches[0][0]
        if labelling is None:
            return match
        half_size = match.gain.shape[1] // 2, match.gain.shape[0] // 2
        signs = np.where(labelling, 1, -1).astype(np.float32)
        gain = _LABEL_GAIN * match.placement.crop(signs, half_size)
        solved = match.field.solve(gain, self._model.solver, match.labels)
        return _Match(match.placement, match.field, gain, *solved)

    def _shape(self, match: _Match, labels: np.ndarray, weight: float = 1.0) -> Shape:
        height, width = self._pixels.shape[:2]
        chosen = match.chosen(labels)
        return self._model.shape(chosen, match.placement, (height, width), float(weight))


@dataclass(frozen=True, eq=False)
class _Sample(Shape):
    hypothesis: Hypothesis | None = None


class LayeredProposals(PartProposals):
    """A population of figures at several placements, which every round of EM moves on."""

    def best(self, labelling: np.ndarray | None = None) -> Shape:
        return self.sample(1, np.random.default_rng(0), labelling)[0]

    def sample(
        self, n: int, rng: np.random.Generator, labelling: np.ndarray | None = None
    ) -> list[Shape]:
        require(n >= 1, f"n must be at least 1, not {n}")
        self._check("labelling", labelling)
        evidence, population = self._evidence, self._population
        # 1. Propose again, where the labelling says that the object is.
        fresh = []
        if labelling is not None and np.count_nonzero(labelling) > UNIT:
            at = replace(Placement.of(labelling), mirrored=population[0].mirrored)
            fresh = [evidence.hypothesis(self._model._mean_pose, at, population[0].bonus)]
        # 2. Each figure goes on as a chain of its own. Copies of the best would share its errors,
        #    which figures from different starts outvote.
        drawn = [one for one in population[:n] if one.score > population[0].score - _HOPELESS]
        if labelling is None:
            fresh = self._propagated((n - len(drawn)) // 2, rng)
        drawn += evidence.improved(fresh, labelling, _HOT, rng)
        spare = np.linspace(0, 1, max(n - len(drawn), 0), endpoint=False)
        drawn += [population[i] for i in np.searchsorted(np.cumsum(_posterior(population)), spare)]
        # 3. Move each one's limbs, given the labelling and its own parts' colours.
        moved = evidence.improved(drawn, labelling, _COOL, rng)[:n]
        shapes = map(evidence.shape, moved, _posterior(moved).tolist())
        return [_Sample(**vars(s), hypothesis=one) for s, one in zip(shapes, moved, strict=True)]

    def following(self, samples: list[Shape]) -> Proposals:
        later = copy(self)
        own = [one.hypothesis for one in samples if isinstance(one, _Sample) and one.hypothesis]
        later._population = own or self._population
        return later

    def _propagated(self, n: int, rng: np.random.Generator) -> list[Hypothesis]:
        """The paper's samples: by sum-product belief propagation over the cascade's poses."""
        (match, _), (_, at, bonus) = self._matches[0], self._starts[0]
        draws = inference.sample(match.energy, n, rng, max_iter=4) if n else ()
        return [self._evidence.hypothesis(match.chosen(one), at, bonus) for one in draws]

    @cached_property
    def _population(self) -> list[Hypothesis]:
        rng = np.random.default_rng(0)
        starts = [self._evidence.hypothesis(*start) for start in self._starts]
        swept = self._evidence.improved(starts, None, _HOT, rng)
        return self._evidence.improved(swept[:_POPULATION], None, _COOL, rng)

    @cached_property
    def _starts(self) -> list[tuple[list[Poses], Placement, float]]:
        """Poses, their placement and its bonus: the cascade's matches, and then the mean pose."""
        starts = [(one.chosen(one.labels), one.placement, score) for one, score in self._matches]
        (_, at, score), mean = starts[0], self._model._mean_pose
        for size, shift in _BESIDE:
            beside = Placement(at.centre + shift * at.scale, size * at.scale, at.mirrored)
            starts.append((mean, beside, score))
        starts += [(mean, *root) for root in zip(*self._roots, strict=True)][:_STARTED_ROOTS]
        return [(poses, at, _LAYERED_ROOT_WEIGHT * score) for poses, at, score in starts]

    @cached_property
    def _evidence(self) -> Evidence:
        return self._model._evidence(self._pixels, self._views, self._starts[0][1])


def _posterior(hypotheses: Sequence[Hypothesis]) -> np.ndarray:
    return softmax([one.score / _TEMPERING for one in hypotheses])


def _check_choices(solver: str, prior: str) -> None:
    require(solver in SOLVERS, f"solver must be one of {', '.join(SOLVERS)}, not {solver!r}")
    require(prior in KINDS, f"prior must be one of {', '.join(KINDS)}, not {prior!r}")
