"""What `ObjCut` learns from, and the rehearsal on held-out objects that weighs its terms."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from learnseg.objcut.appearance import Appearance
from learnseg.objcut.augmentation import augment_figures, recoated
from learnseg.objcut.detection import extract_roi
from learnseg.objcut.dissection import aligned_objects
from learnseg.objcut.energy import EnergyWeights, ImageTerms, learn_weights
from learnseg.objcut.exemplars import Exemplars
from learnseg.objcut.parts import Figure
from learnseg.objcut.roots import RootTemplate
from learnseg.objcut.shapes import ShapeModel
from learnseg.objcut.structure import PictorialStructure
from learnseg.segmenters.objects import TrainingObject, tight_windows
from learnseg.segmenters.windows import check_window, jittered

# With fewer individuals, a pixel classifier learns them by heart and fails on others of the class.
FEWEST_INDIVIDUALS = 8
# The rehearsal: the objects held out, those that teach the shapes, and the poses of each.
_HELD_OUT, _REHEARSED_SHAPES, _REHEARSED_POSES = 24, 60, 8
_SHRINK = 4  # Its classifier has this many times fewer crops and trees.


@dataclass(frozen=True)
class Examples:
    """Objects that face one way, their parts if known, and `others` for the classifier alone."""

    objects: list[TrainingObject]
    figures: Sequence[Figure] | None = None
    others: Sequence[TrainingObject] = ()

    @classmethod
    def from_figures(
        cls,
        real: Sequence[Figure],
        count: int,
        scenes: Sequence[np.ndarray],
        relatives: Sequence[TrainingObject],
        rng: np.random.Generator,
    ) -> "Examples":
        """Make `count` altered copies of a video's figures, as `ObjCut.fit_video` describes."""
        figures = augment_figures(real, count, rng, scenes)
        objects = _as_objects([(one.image, one.mask) for one in figures], 0)
        # About one real frame is kept for eight copies. Most relatives wear the class's coats.
        others = [(one.image, one.mask) for one in real[:: -(-8 * len(real) // count)]]
        others += [
            (recoated(one.pixels, one.mask, real[0], rng) if index % 4 else one.pixels, one.mask)
            for index, one in enumerate(aligned_objects(relatives) if relatives else [])
        ]
        return cls(objects, figures, _as_objects(others, len(objects)))

    def subset(self, indices: np.ndarray) -> "Examples":
        figures = None if self.figures is None else [self.figures[index] for index in indices]
        return Examples([self.objects[index] for index in indices], figures, self.others)

    def learn_shapes(self, kind: str, seed: int) -> tuple[ShapeModel, RootTemplate]:
        """Learn a shape model of "parts" or "exemplars", and the template that proposes boxes."""
        images, masks = [one.pixels for one in self.objects], [one.mask for one in self.objects]
        if kind == "exemplars":
            root = RootTemplate.learn(images, masks, np.random.default_rng(seed))
            return Exemplars.from_masks(masks), root
        if self.figures is None:
            structure = PictorialStructure.from_masks(images, masks, seed)
        else:
            structure = PictorialStructure.from_figures(self.figures, seed)
        return structure, structure.root


def held_out_weights(
    examples: Examples,
    kind: str,
    fit_appearance: Callable[[list[TrainingObject], int], Appearance],
    preset: EnergyWeights,
    seed: int,
) -> EnergyWeights:
    """Weigh the terms on objects that a smaller model, fitted to the rest, has not seen.

    `fit_appearance` takes objects, and a divisor for its crops and trees.
    """
    rng, photographs = np.random.default_rng(seed), np.array([o.group for o in examples.objects])
    shuffled = rng.permutation(np.unique(photographs))
    if len(shuffled) < FEWEST_INDIVIDUALS:
        return preset
    # A small set is halved, and each half is held out in turn.
    ample = len(shuffled) >= 2 * _HELD_OUT
    trials = []
    for fold in [shuffled[:_HELD_OUT]] if ample else np.array_split(shuffled, 2):
        held = np.isin(photographs, fold)
        rest = rng.permutation(np.flatnonzero(~held))
        shapes = examples.subset(rest[:_REHEARSED_SHAPES]).learn_shapes(kind, seed)[0]
        unaries = fit_appearance([*examples.subset(rest).objects, *examples.others], _SHRINK)
        for one in examples.subset(np.flatnonzero(held)[:_HELD_OUT]).objects:
            whole, box = check_window(None, one.mask.shape), jittered(one.window, rng, 0.5)
            found = extract_roi(one.pixels, whole, box)
            views = unaries.predict(found.pixels, found.box)
            poses = shapes.propose(found.pixels, views).sample(_REHEARSED_POSES, rng)
            trials.append((ImageTerms(found.pixels, views), poses, found.roi.crop(one.mask) > 0.5))
    learned = learn_weights(trials, preset)
    if ample:
        return learned
    # Weights from so few objects, and from a model of half of them, are only half believed.
    return EnergyWeights(*np.mean([astuple(learned), astuple(preset)], axis=0).tolist())


def _as_objects(
    pairs: list[tuple[np.ndarray, np.ndarray]], first_group: int
) -> list[TrainingObject]:
    return [
        TrainingObject(image, tight_windows(mask)[0], mask, group)
        for group, (image, mask) in enumerate(pairs, first_group)
    ]
