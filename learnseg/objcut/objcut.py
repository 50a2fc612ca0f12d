"""ObjCut, which finds and segments an object of a known class with no window and no clicks."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logit
from sklearn.utils import check_random_state

from learnseg._checks import check_ranges, require
from learnseg.edges import BEL
from learnseg.edges.shipped import quick_detector
from learnseg.io.cache import CacheLike
from learnseg.io.storage import is_of_kind
from learnseg.nicrf import NICRF
from learnseg.objcut.augmentation import varied
from learnseg.objcut.detection import DetectedObject, Locator, best_box, clutter_score, look_closer
from learnseg.objcut.em import SUREST, Outcome, Terms, run_em
from learnseg.objcut.exemplars import Exemplars
from learnseg.objcut.figures import Figure
from learnseg.objcut.roots import NegativeSampler, RootTemplate
from learnseg.objcut.shapes import Proposals, Shape, ShapeModel
from learnseg.objcut.structure import PictorialStructure
from learnseg.objcut.training import as_rgb, lined_up
from learnseg.objcut.video_figures import figures_from_videos
from learnseg.persistence import Saveable
from learnseg.pixels.input_format import InputFormat
from learnseg.segmenters.base import Patch, Segmenter
from learnseg.segmenters.objects import TrainingObject, tight_windows, training_objects
from learnseg.segmenters.windows import Box, check_window

_RANGES = {
    "n_samples": (Integral, 1, 1000),
    "n_iterations": (Integral, 1, 50),
    "shape_weight": (Real, 0, 1000),
    "colour_weight": (Real, 0, 1000),
    "smoothness": (Real, 0, 1000),
    "n_copies": (Integral, 16, 50_000),
    "n_rounds": (Integral, 1, 2000),
}
# The weights on their own, and beside the pixel classifier's log-odds.
_ALONE = Terms(shape=0.5, colour=1.0, prior=0.5, contrast=4.0)
_WITH_CLASSIFIER = Terms(shape=0.1, colour=0.15, prior=0.1, contrast=1.0)
# A pixel classifier that has seen fewer individuals knows them, and not their class.
_FEWEST_INDIVIDUALS = 8
_MOST_VARIED = 600


@dataclass(frozen=True, eq=False)
class ObjectAnalysis:
    """Everything that `ObjCut` finds in one image. With no object, only `score` says anything.

    Attributes
    ----------
    mask : (H, W) bool array
    score : float
        The detection score. The object is taken to be present above the model's `threshold`.
    samples : list of Shape
        The distinct poses of the last E-step, heaviest first, in the image's coordinates.
    weights : (n,) array
        Theirs, with a sum of 1.
    part_map : (H, W) int16 array
        The heaviest sample's nearest part at each pixel of the mask, and -1 elsewhere.
    energies : (n_iterations,) array
        The energy of each cut. Samples change between cuts, so it need not fall.
    """

    mask: np.ndarray
    score: float
    samples: list[Shape]
    weights: np.ndarray
    part_map: np.ndarray
    energies: np.ndarray


class ObjCut(Segmenter, Saveable):
    """Find one object of a class, and cut it out under the guidance of a shape model.

    `ObjCut()` is the accurate configuration, and `ObjCut.paper()` the published method. An image
    without the object gives an empty mask. A window, if one is given, restricts the search.

    Parameters
    ----------
    shapes : {"parts", "exemplars"}
        A layered pictorial structure, or whole outlines, which suit rigid classes.
    unaries : {"pixels", "colours"}
        Whether BEL's boundaries and the shared pixel classifier join the colour histograms. The
        classifier is left out if training shows fewer than 8 photographs or clips.
    n_samples : int
        The poses that each E-step draws; 1 takes the most probable.
    n_iterations : int
        The most rounds of EM.
    shape_weight, colour_weight, smoothness : float
        Factors on the preset weights of the shape term, the histograms and the pairs.
    threshold : float or None
        The detection score above which the object is present. None takes it to be in every image.
    n_copies, n_rounds : int
        The pixel classifier's training crops, and the trees of its largest stage.
    backbone, device, cache
        A frozen network for the pixel classifier, as in `NICRF`. With one, any number of
        photographs is enough.
    random_state : int, RandomState or None
    n_jobs : int or None

    Attributes
    ----------
    locator_ : Locator
    shapes_ : ShapeModel
    appearance_ : NICRF, BEL or None
        The pixel classifier, which holds a boundary detector; or that alone; or neither.
    clutter_score_ : float
        What scenes without the object seldom exceed. Detection scores are measured from it.
    seed_ : int
        Of the sampling, so that an image always gives the same mask.

    Examples
    --------
    >>> mask = np.pad(np.tri(40, dtype=bool), 15)
    >>> image = np.where(mask[..., None], (200, 60, 40), (40, 120, 40)).astype(np.uint8)
    >>> model = ObjCut.paper(shapes="exemplars").fit([image], [mask])
    >>> model.score([image[:, ::-1]], [mask[:, ::-1]]) > 0.9
    True
    """

    _FITTED: ClassVar[tuple[str, ...]] = (
        *("input_format_", "locator_", "shapes_"),
        *("appearance_", "clutter_score_", "seed_"),
    )
    shapes_: ShapeModel
    appearance_: NICRF | BEL | None

    def __init__(
        self,
        *,
        shapes: str = "parts",
        unaries: str = "pixels",
        n_samples: int = 10,
        n_iterations: int = 2,
        shape_weight: float = 1.0,
        colour_weight: float = 1.0,
        smoothness: float = 1.0,
        threshold: float | None = 0.0,
        n_copies: int = 2000,
        n_rounds: int = 400,
        backbone: Any = None,
        device: str = "cpu",
        cache: CacheLike = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.shapes = shapes
        self.unaries = unaries
        self.n_samples = n_samples
        self.n_iterations = n_iterations
        self.shape_weight = shape_weight
        self.colour_weight = colour_weight
        self.smoothness = smoothness
        self.threshold = threshold
        self.n_copies = n_copies
        self.n_rounds = n_rounds
        self.backbone = backbone
        self.device = device
        self.cache = cache
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The published method: parts, RGB histograms and contrast."""
        return cls(unaries="colours", n_samples=20, n_iterations=3).set_params(**overrides)

    def fit(self, inputs: Sequence[Any], masks: Sequence[Any]) -> Self:
        """Learn a class from its masks. Objects may face either way, and parts need no labels.

        Parameters
        ----------
        inputs : sequence of images or (image, window) pairs
            A window only says which of a mask's objects is meant.
        masks : sequence of (H, W) arrays
        """
        self._check_parameters()
        objects, input_format = training_objects(inputs, masks)
        self._fit(lined_up(objects), None, len({one.group for one in objects}))
        self.input_format_ = input_format
        return self

    def fit_video(self, clips: Sequence[Any], *, names: Sequence[str] | None = None) -> Self:
        """Learn a class from videos of it in motion, with no labels.

        Parts come from rigid motion, and layers from what hides what. The model also sees copies in
        other builds, poses, coats and scenes, one for every four of `n_copies`.

        Parameters
        ----------
        clips : sequence
            Each is a `Clip` or a sequence of frames, in which one object moves against the scene.
            The first decides the parts, so it should be the clearest.
        names : sequence of str, optional
            What errors call the clips.
        """
        self._check_parameters()
        figures = figures_from_videos(clips, names=names, n_jobs=self.n_jobs)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        copies = varied(figures, min(self.n_copies // 4, _MOST_VARIED), rng)
        seen = figures[:: -(-8 * len(figures) // len(copies))]
        return self._fit_figures([*seen, *copies], len(copies))

    def _fit_figures(self, figures: Sequence[Figure], n_individuals: int = 1) -> Self:
        """Learn from figures whose parts are known, and which show this many individuals."""
        self._check_parameters()
        objects = [
            TrainingObject(one.image, tight_windows(one.mask)[0], one.mask, index)
            for index, one in enumerate(figures)
        ]
        self._fit(objects, figures, n_individuals)
        self.input_format_ = InputFormat(3, None)
        return self

    def _fit(
        self, objects: list[TrainingObject], figures: Sequence[Figure] | None, n_individuals: int
    ) -> None:
        seed = int(check_random_state(self.random_state).randint(2**31))
        shapes = self._learn_shapes(objects, figures, seed)
        clutter = NegativeSampler(objects)
        if isinstance(shapes, PictorialStructure):
            root = shapes.root
        else:
            images, masks = [one.pixels for one in objects], [one.mask for one in objects]
            root = RootTemplate.learn(images, masks, np.random.default_rng(seed))
        locator = Locator.learn(root, objects, clutter, seed, self.n_jobs)
        appearance = self._learn_appearance(objects, n_individuals, seed)

        self.clutter_score_ = clutter_score(
            objects, clutter, locator, appearance, seed, self.n_jobs
        )
        self.locator_, self.shapes_, self.appearance_ = locator, shapes, appearance
        self.seed_ = seed

    def _learn_shapes(
        self, objects: list[TrainingObject], figures: Sequence[Figure] | None, seed: int
    ) -> ShapeModel:
        images, masks = [one.pixels for one in objects], [one.mask for one in objects]
        if self.shapes == "exemplars":
            return Exemplars.from_masks(masks)
        if figures is None:
            return PictorialStructure.from_masks(images, masks, seed)
        return PictorialStructure.from_figures(figures, seed)

    def _learn_appearance(
        self, objects: list[TrainingObject], n_individuals: int, seed: int
    ) -> NICRF | BEL | None:
        if self.unaries == "colours":
            return None
        if n_individuals < _FEWEST_INDIVIDUALS and self.backbone is None:
            return quick_detector()
        classifier = NICRF(n_samples=self.n_copies, n_rounds=self.n_rounds)
        classifier.set_params(random_state=seed, n_jobs=self.n_jobs, **self._network_settings())
        inputs = [(one.pixels, one.window) for one in objects]
        return classifier.fit(inputs, [one.mask for one in objects])

    def analyze(self, image: Any, window: Any = None) -> ObjectAnalysis:
        """Return the mask with all that led to it; the arguments are `segment`'s."""
        pixels = self.prepare_image(image)
        size = pixels.shape[:2]
        score, sighting = self._detect(pixels, check_window(window, size))
        parts = np.full(size, -1, np.int16)
        if sighting is None:
            return ObjectAnalysis(parts >= 0, score, [], np.empty(0), parts, np.empty(0))
        excerpt, outcome = sighting.excerpt, self._cut(sighting, self._propose(sighting))
        mask = excerpt.patch(outcome.probabilities).whole_mask(size)
        parts[excerpt.place] = excerpt.nearest_labels(outcome.samples[0].part_map)
        parts[~mask] = -1
        samples = [excerpt.shape_in_image(sample) for sample in outcome.samples]
        weights = np.array([sample.weight for sample in samples])
        return ObjectAnalysis(mask, score, samples, weights, parts, np.array(outcome.energies))

    def prepare_image(self, image: Any) -> np.ndarray:
        self._check_parameters()
        pixels = as_rgb(super().prepare_image(image))
        self._check_backbone()
        return pixels

    def predict_patch(self, pixels: np.ndarray, window: Box) -> Patch:
        sighting = self._detect(pixels, window)[1]
        if sighting is None:
            return Patch(0, 0, np.zeros((1, 1), np.float32))
        return sighting.excerpt.patch(self._cut(sighting, self._propose(sighting)).probabilities)

    def _detect(self, pixels: np.ndarray, window: Box) -> tuple[float, DetectedObject | None]:
        best = best_box(pixels, window, self.locator_, self.appearance_)
        score = best.score - self.clutter_score_ if best else -np.inf
        if best is None or (self.threshold is not None and score <= self.threshold):
            return score, None
        return score, look_closer(pixels, window, best.box, self.appearance_)

    def _propose(self, sighting: DetectedObject) -> Proposals:
        return self.shapes_.propose(sighting.excerpt.pixels, sighting.views)

    def _cut(self, sighting: DetectedObject, proposals: Proposals) -> Outcome:
        probability = sighting.views.probability
        preset = _ALONE if probability is None else _WITH_CLASSIFIER
        return run_em(
            sighting.excerpt.pixels,
            proposals,
            Terms(
                preset.shape * self.shape_weight,
                preset.colour * self.colour_weight,
                preset.prior * self.smoothness,
                preset.contrast * self.smoothness,
            ),
            n_samples=self.n_samples,
            n_iterations=self.n_iterations,
            rng=np.random.default_rng(self.seed_),
            evidence=0.0 if probability is None else logit(probability.clip(SUREST, 1 - SUREST)),
            boundaries=sighting.views.boundaries,
        )

    def _network_settings(self) -> dict[str, Any]:
        return {"backbone": self.backbone, "device": self.device, "cache": self.cache}

    def _check_backbone(self) -> None:
        if self.backbone is not None and isinstance(self.appearance_, NICRF):
            self.appearance_.set_params(**self._network_settings())._check_backbone()

    def _check_parameters(self) -> None:
        require(self.backbone is None or self.unaries == "pixels", "colours take no backbone")
        check_ranges(self, _RANGES)
        require(self.shapes in ("parts", "exemplars"), 'shapes must be "parts" or "exemplars"')
        require(self.unaries in ("pixels", "colours"), 'unaries must be "pixels" or "colours"')
        finite = isinstance(self.threshold, Real) and np.isfinite(self.threshold)
        require(finite or self.threshold is None, "threshold must be a number or None")

    def _check_fitted_state(self) -> None:
        kinds = InputFormat, Locator, ShapeModel, NICRF | BEL | None, float, int
        for name, kind in zip(self._FITTED, kinds, strict=True):
            require(is_of_kind(getattr(self, name), kind), f"bad {name}")
        require(np.isfinite(self.clutter_score_) and self.seed_ >= 0, "bad threshold or seed")
        require(self.input_format_.n_channels in (1, 3), "it is not for grey or RGB images")
        if isinstance(self.appearance_, NICRF):
            require(self.appearance_.refinement_ is not None, "bad pixel classifier")
            channels = self.appearance_.input_format_.n_channels
            require(channels == 3, "its pixel classifier is not for RGB")  # `as_rgb` widens grey.
