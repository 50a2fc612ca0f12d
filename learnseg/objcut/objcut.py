"""OBJ CUT: segment an object of a known class by graph cuts under a shape prior.

A graph cut on colour and contrast alone prefers blobs. OBJ CUT adds a term that favours labellings
near an instance of the class's shape. The pose of that instance is unknown, so the energy is
minimised by expectation maximisation::

    E(labels, pose) = sum over pixels     of  colour likelihood + distance to the pose's outline
                    + sum over neighbours of  label prior + contrast

`obj_cut` is that algorithm. The shape model is a layered pictorial structure (`structure`), learnt
from masks (`dissection`) or video (`video_figures`), or a set of whole outlines (`exemplars`).

Two steps are our own. Every configuration, `ObjCut.paper()` too, first finds the object's box
(`detection`). The default then adds BEL's boundaries and the pixel classifier of an embedded NICRF
to the energy (`appearance`). These maps are the `Views` that `obj_cut` takes.

References
----------
M. P. Kumar, P. H. S. Torr and A. Zisserman. OBJ CUT. CVPR, 2005.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, logit
from sklearn.utils import check_random_state

from learnseg._checks import check_ranges, require
from learnseg.edges import BEL
from learnseg.features.geometry import Box
from learnseg.features.views import in_three_channels
from learnseg.fingerprints import Fingerprints
from learnseg.grouping.colours import ColourModel
from learnseg.inference.smoothing import contrast_cut, pair_weights
from learnseg.io.cache import CacheLike
from learnseg.io.storage import is_of_kind
from learnseg.nicrf import NICRF
from learnseg.objcut.appearance import Appearance, BoundaryAppearance, NoAppearance, PixelAppearance
from learnseg.objcut.augmentation import augment_figures
from learnseg.objcut.detection import DetectedObject, Locator, best_box, extract_roi, negative_score
from learnseg.objcut.dissection import aligned_objects
from learnseg.objcut.exemplars import Exemplars
from learnseg.objcut.parts import Figure
from learnseg.objcut.roots import NegativeSampler, RootTemplate
from learnseg.objcut.shapes import Shape, ShapeModel, Views
from learnseg.objcut.structure import PictorialStructure
from learnseg.objcut.video_figures import figures_from_videos, watched_frames
from learnseg.persistence import Saveable
from learnseg.pixels import InputFormat
from learnseg.segmenters.base import Patch, Segmenter
from learnseg.segmenters.objects import (
    TrainingObject,
    fingerprints_of,
    tight_windows,
    training_objects,
)
from learnseg.segmenters.windows import check_window

_EPSILON = 1e-3  # No probability comes nearer than this to 0 or 1.
_DISTANCE_UNIT = 0.04  # As a share of the square root of the shape's area.
_DEEPEST, _FARTHEST = 3.0, 8.0  # The shape term is truncated at these distances inside and outside.
_HISTOGRAM_PIXELS = np.s_[::3, ::3]
_BOUNDARY_WEIGHT = 4.0
# With fewer individuals, a pixel classifier learns them by heart and fails on others of the class.
_FEWEST_INDIVIDUALS = 8
_MOST_AUGMENTED = 600
_RANGES = {
    "n_samples": (Integral, 1, 1000),
    "n_iterations": (Integral, 1, 50),
    "shape_weight": (Real, 0, 1000),
    "colour_weight": (Real, 0, 1000),
    "smoothness": (Real, 0, 1000),
    "n_copies": (Integral, 16, 50_000),
    "n_rounds": (Integral, 1, 2000),
}


def obj_cut(
    pixels: np.ndarray,
    shape_model: ShapeModel,
    views: Views,
    weights: "EnergyWeights",
    n_samples: int,
    n_iterations: int,
    rng: np.random.Generator,
) -> "Labelling":
    """Segment the object in an (H, W, 3) uint8 image. The parameters are described in `ObjCut`."""
    # 1. Match the shape model to the image, which gives a set of putative poses.
    proposals = shape_model.propose(pixels, views)

    # 2. Build the terms that do not depend on the pose: label prior and contrast.
    pairwise = pair_weights(pixels, weights.prior, weights.contrast)
    classifier: np.ndarray | float = 0.0
    if views.boundaries is not None:
        pairwise *= np.exp(-_BOUNDARY_WEIGHT * views.boundaries)
    if views.probability is not None:
        classifier = logit(views.probability.clip(_EPSILON, 1 - _EPSILON))

    labels: np.ndarray | None = None
    energies = []
    for _ in range(n_iterations):
        # 3. E-step: sample poses, given the image and the last labelling.
        samples = (
            proposals.sample(n_samples, rng, labels) if n_samples > 1 else [proposals.best(labels)]
        )
        # 4. M-step: only the unaries depend on the pose, so one graph cut on their weighted mean
        #    minimises the expected energy.
        log_odds = classifier + _expected_unaries(pixels, samples, weights, labels)
        cut = contrast_cut(log_odds, pairwise)
        energies.append(float(cut.energy))
        previous, labels = labels, cut.labels.astype(bool)
        if not labels.any() or (previous is not None and np.array_equal(previous, labels)):
            break
    assert labels is not None
    return Labelling(labels, log_odds, samples, energies)


def _expected_unaries(
    pixels: np.ndarray,
    samples: Sequence[Shape],
    weights: "EnergyWeights",
    labels: np.ndarray | None = None,
) -> np.ndarray:
    """The object's log-odds from shape and colour, averaged over the sampled poses.

    A pose's shape term is linear in the signed distance to its outline. Its colour term compares
    RGB histograms of the pixels inside and outside it, leaving out those where `labels` disagree.
    """
    shape, colours = np.zeros(pixels.shape[:2], np.float32), pixels[_HISTOGRAM_PIXELS]
    log_ratios = []
    for sample in samples:
        unit = _DISTANCE_UNIT * np.sqrt(np.count_nonzero(sample.mask) + 1, dtype=np.float32)
        distance = (sample.distance / unit).clip(-_DEEPEST, _FARTHEST)
        shape -= np.float32(sample.weight) * distance
        # Pixels near the outline count less, since they may be on the wrong side of it.
        votes = [(0.5 + sign * distance[_HISTOGRAM_PIXELS] / 2).clip(0, 1) ** 2 for sign in (-1, 1)]
        if labels is not None:
            votes = [votes[0] * labels[_HISTOGRAM_PIXELS], votes[1] * ~labels[_HISTOGRAM_PIXELS]]
        figure, ground = (ColourModel.fit(colours, vote).probabilities for vote in votes)
        log_ratios.append(sample.weight * np.log(figure / ground))
    # The ratios are summed bin by bin, so that the pixels are looked up only once.
    ratio = np.sum(log_ratios, axis=0)
    colour = ratio.max() - ColourModel(np.exp(ratio - ratio.max())).cost(pixels)
    return weights.shape * shape + weights.colour * colour


@dataclass(frozen=True)
class EnergyWeights:
    """The weights of the shape term, the colour likelihood, the label prior and the contrast."""

    shape: float
    colour: float
    prior: float
    contrast: float


@dataclass(frozen=True, eq=False)
class Labelling:
    """The last cut, the unary log-odds and sampled poses behind it, and every cut's energy."""

    labels: np.ndarray
    log_odds: np.ndarray
    samples: list[Shape]
    energies: list[float]

    @property
    def probabilities(self) -> np.ndarray:
        """The mean of the label and the unary probability: above 0.5 exactly on the object."""
        return (self.labels + expit(self.log_odds).clip(_EPSILON, 1 - _EPSILON)) / 2


@dataclass(frozen=True, eq=False)
class ObjectAnalysis:
    """What `ObjCut.analyze` finds in one image. With no object, all but `score` is empty.

    Attributes
    ----------
    mask : (H, W) bool array
    score : float
        The detection score. The object is taken to be present above the model's `threshold`.
    samples : list of Shape
        The distinct poses of the last E-step, heaviest first, in the image's coordinates.
    weights : (n,) array
        The samples' weights, which sum to 1.
    part_map : (H, W) int16 array
        The heaviest sample's nearest part at each pixel of the mask, and -1 elsewhere.
    energies : (n_iterations,) array
        The energy of each cut. Samples change between cuts, so it need not fall.

    Examples
    --------
    >>> import learnseg
    >>> found = learnseg.load("horse").analyze(np.zeros((40, 60, 3), np.uint8))
    >>> bool(found.mask.any()), found.samples
    (False, [])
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

    `shapes`, `unaries`, `n_copies`, `n_rounds`, `random_state` and the presence of a `backbone`
    decide the training. After a change to one of them, a model must be fitted again before it
    segments. The other parameters take effect at once.

    Parameters
    ----------
    shapes : {"parts", "exemplars"}, default "parts"
        A layered pictorial structure, or whole outlines, which suit rigid classes.
    unaries : {"pixels", "colours"}, default "pixels"
        Whether BEL's boundaries and a pixel classifier join the colour histograms. The classifier
        is left out if training shows fewer than 8 photographs and there is no backbone.
    n_samples : int, default 10
        The poses that each E-step draws; 1 takes the most probable.
    n_iterations : int, default 2
        The most rounds of EM. It stops early if a cut changes nothing or leaves no object.
    shape_weight, colour_weight, smoothness : float, default 1.0
        Factors on the preset weights of the shape term, the histograms and the pairwise terms.
    threshold : float or None, default 0.0
        The detection score above which the object is present. None takes it to be in every image.
    n_copies : int, default 2000
        The pixel classifier's training crops. `fit_video` also makes a quarter as many augmented
        figures, up to 600. `fit` refuses another value if it trains no classifier.
    n_rounds : int, default 400
        The trees in the pixel classifier's largest stage. Without one, another value is refused.
    backbone : str, Backbone or callable, optional
        A frozen network for the pixel classifier, as in `NICRF`.
    device : str, default "cpu"
        Where the backbone runs.
    cache : path or FeatureCache, optional
        Where the backbone's features are kept.
    random_state : int, RandomState or None, default 0
    n_jobs : int or None, default -1
        Threads; -1 is every core. The result does not depend on it.

    Attributes
    ----------
    locator_ : Locator
        The detector of whole objects.
    shapes_ : ShapeModel
    unaries_ : Appearance
        What gives boundaries and pixel probabilities.
    appearance_ : NICRF, BEL or None
        The estimator inside `unaries_`.
    clutter_score_ : float
        A score that images without the object seldom exceed. It is subtracted from detections'.
    seed_ : int
        The seed of the E-step, so that an image always gives the same mask.

    References
    ----------
    M. P. Kumar, P. H. S. Torr and A. Zisserman. OBJ CUT. CVPR, 2005.

    Examples
    --------
    >>> mask = np.pad(np.tri(40, dtype=bool), 15)
    >>> image = np.where(mask[..., None], (200, 60, 40), (40, 120, 40)).astype(np.uint8)
    >>> model = ObjCut.paper(shapes="exemplars").fit([image], [mask])
    >>> model.score([image[:, ::-1]], [mask[:, ::-1]]) > 0.9
    True
    """

    stored_name = "ObjCut"
    stored_version = 2
    fitted_attributes: ClassVar[tuple[str, ...]] = (
        *("input_format_", "locator_", "shapes_", "unaries_"),
        *("clutter_score_", "seed_"),
    )
    shapes_: ShapeModel
    unaries_: Appearance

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
        """Return the published method, untrained: parts, RGB histograms and contrast.

        Parameters
        ----------
        **overrides
            Changes to ``unaries="colours", n_samples=20, n_iterations=3`` and the other defaults.

        Returns
        -------
        ObjCut
        """
        return cls(unaries="colours", n_samples=20, n_iterations=3).set_params(**overrides)

    def analyze(self, image: Any, window: Any = None) -> ObjectAnalysis:
        """Return the mask with the detection score, the sampled poses and the parts.

        Parameters
        ----------
        image : (H, W) or (H, W, 3) array
        window : (x0, y0, x1, y1), optional
            Where to search. By default the whole image.

        Returns
        -------
        ObjectAnalysis
        """
        pixels = self.prepare_image(image)
        size = pixels.shape[:2]
        score, found = self._detect(pixels, check_window(window, size))
        if found is None:
            parts = np.full(size, -1, np.int16)
            return ObjectAnalysis(parts >= 0, score, [], np.empty(0), parts, np.empty(0))
        result = self._cut(found)
        mask = found.patch(result.probabilities).whole_mask(size)
        parts = found.part_map(result.samples[0], mask)
        samples = [found.shape_in_image(sample) for sample in result.samples]
        weights = np.array([sample.weight for sample in samples])
        return ObjectAnalysis(mask, score, samples, weights, parts, np.array(result.energies))

    def predict_patch(self, pixels: np.ndarray, window: Box) -> Patch:
        found = self._detect(pixels, window)[1]
        if found is None:
            return Patch(0, 0, np.zeros((1, 1), np.float32))
        return found.patch(self._cut(found).probabilities)

    def _detect(self, pixels: np.ndarray, window: Box) -> tuple[float, DetectedObject | None]:
        best = best_box(pixels, window, self.locator_, self.unaries_)
        score = best.score - self.clutter_score_ if best else -np.inf
        if best is None or (self.threshold is not None and score <= self.threshold):
            return score, None
        return score, extract_roi(pixels, window, best.box)

    def _cut(self, found: DetectedObject) -> Labelling:
        views = self.unaries_.predict(found.pixels, found.box)
        # The other terms weigh less beside a pixel classifier's log-odds.
        preset = (0.5, 1.0, 0.5, 4.0) if views.probability is None else (0.1, 0.15, 0.1, 1.0)
        factors = self.shape_weight, self.colour_weight, self.smoothness, self.smoothness
        weights = EnergyWeights(*(a * b for a, b in zip(preset, factors, strict=True)))
        rng = np.random.default_rng(self.seed_)
        return obj_cut(
            found.pixels, self.shapes_, views, weights, self.n_samples, self.n_iterations, rng
        )

    def fit(self, inputs: Sequence[Any], masks: Sequence[Any]) -> Self:
        """Learn a class from its masks. Objects may face either way, and parts need no labels.

        Parameters
        ----------
        inputs : sequence of images or (image, window) pairs
            Grey or RGB. A window only says which of a mask's objects is meant.
        masks : sequence of (H, W) arrays
            Up to 600 objects are used.

        Returns
        -------
        ObjCut
            This estimator, fitted.
        """
        self.check_parameters()
        objects, input_format = training_objects(inputs, masks)
        _check_channels(input_format)
        variant = self._appearance_variant(len({one.group for one in objects}))
        self._fit(aligned_objects(objects), None, variant, input_format)
        self.seen_ = fingerprints_of(objects)
        return self

    def fit_video(self, clips: Sequence[Any], *, names: Sequence[str] | None = None) -> Self:
        """Learn a class from videos of it in motion, with no labels.

        Parts come from rigid motion, and layers from which part occludes which. The model also sees
        copies with other proportions, poses, coats and backgrounds: a quarter of `n_copies`.

        Parameters
        ----------
        clips : sequence
            Each is a `Clip` or a sequence of frames, in which one object moves against the scene.
            The first decides the parts, so it should be the clearest.
        names : sequence of str, optional
            What errors call the clips.

        Returns
        -------
        ObjCut
            This estimator, fitted.
        """
        self.check_parameters()
        n_augmented = min(self.n_copies // 4, _MOST_AUGMENTED)
        variant = self._appearance_variant(n_augmented, used=("n_copies",))
        clips = list(clips) if isinstance(clips, Iterator) else clips
        real = figures_from_videos(clips, names=names, n_jobs=self.n_jobs)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        # About one real figure is kept for eight augmented ones.
        step = -(-8 * len(real) // n_augmented)
        figures = [*real[::step], *augment_figures(real, n_augmented, rng)]
        objects = [
            TrainingObject(one.image, tight_windows(one.mask)[0], one.mask, index)
            for index, one in enumerate(figures)
        ]
        self._fit(objects, figures, variant, InputFormat(3, None))
        self.seen_ = Fingerprints.of(watched_frames(clips))
        return self

    def _fit(
        self,
        objects: list[TrainingObject],
        figures: Sequence[Figure] | None,
        variant: type[Appearance],
        input_format: InputFormat,
    ) -> None:
        """Learn the shape model, the detector, the appearance, and the detection threshold."""
        seed = int(check_random_state(self.random_state).randint(2**31))
        shapes, root = self._fit_shapes(objects, figures, seed)
        negatives = NegativeSampler(objects)
        locator = Locator.learn(root, objects, negatives, seed, self.n_jobs)
        unaries = variant.fit(
            objects,
            n_samples=self.n_copies,
            n_rounds=self.n_rounds,
            random_state=seed,
            n_jobs=self.n_jobs,
            **self._backbone_settings(),
        )
        score = negative_score(objects, negatives, locator, unaries, seed, self.n_jobs)
        self.shapes_, self.locator_, self.unaries_ = shapes, locator, unaries
        self.clutter_score_, self.seed_, self.input_format_ = score, seed, input_format

    def _fit_shapes(
        self, objects: list[TrainingObject], figures: Sequence[Figure] | None, seed: int
    ) -> tuple[ShapeModel, RootTemplate]:
        images, masks = [one.pixels for one in objects], [one.mask for one in objects]
        if self.shapes == "exemplars":
            root = RootTemplate.learn(images, masks, np.random.default_rng(seed))
            return Exemplars.from_masks(masks), root
        if figures is None:
            structure = PictorialStructure.from_masks(images, masks, seed)
        else:
            structure = PictorialStructure.from_figures(figures, seed)
        return structure, structure.root

    def _appearance_variant(self, n_individuals: int, used: Sequence[str] = ()) -> type[Appearance]:
        """Choose the variant, and refuse the parameters that neither it nor the caller uses."""
        variant: type[Appearance] = PixelAppearance
        reason = ""
        if self.unaries == "colours":
            variant, reason = NoAppearance, 'unaries="colours"'
        elif n_individuals < _FEWEST_INDIVIDUALS and self.backbone is None:
            variant = BoundaryAppearance
            reason = f"fewer than {_FEWEST_INDIVIDUALS} photographs or augmented figures"
        for name in sorted(set(PixelAppearance.parameters) - {*variant.parameters, *used}):
            require(
                getattr(self, name) == getattr(ObjCut(), name),
                f"{name} does not apply: no pixel classifier is trained with {reason}",
            )
        return variant

    @property
    def appearance_(self) -> NICRF | BEL | None:
        """The embedded pixel classifier; or else the boundary detector, if there is one."""
        return self.unaries_.model

    def prepare_image(self, image: Any) -> np.ndarray:
        self.check_parameters()
        pixels = in_three_channels(super().prepare_image(image))
        self.check_unchanged()
        self.check_functions()
        return pixels

    def adjustable_parameters(self) -> set[str]:
        training = {"shapes", "unaries", "n_copies", "n_rounds", "random_state"}
        if self.pretrained != self._uses_backbone():
            training.add("backbone")
        return set(self.get_params()) - training

    def _uses_backbone(self) -> bool:
        return getattr(self.appearance_, "pretrained", False)

    def _backbone_settings(self) -> dict[str, Any]:
        return {"backbone": self.backbone, "device": self.device, "cache": self.cache}

    def check_functions(self) -> None:
        if self._uses_backbone():
            self.unaries_.model.set_params(**self._backbone_settings()).check_functions()

    def check_parameters(self) -> None:
        check_ranges(self, _RANGES)
        require(self.shapes in ("parts", "exemplars"), 'shapes must be "parts" or "exemplars"')
        require(self.unaries in ("pixels", "colours"), 'unaries must be "pixels" or "colours"')
        finite = isinstance(self.threshold, Real) and np.isfinite(self.threshold)
        require(finite or self.threshold is None, "threshold must be a number or None")
        if self.pretrained:
            require(self.unaries == "pixels", "colours take no backbone")
        else:
            require(self.device == "cpu", "device applies only to a backbone")
            require(self.cache is None, "cache applies only to a backbone")

    def check_fitted_state(self) -> None:
        kinds = InputFormat, Locator, ShapeModel, Appearance, float, int
        for name, kind in zip(ObjCut.fitted_attributes, kinds, strict=True):
            require(is_of_kind(getattr(self, name), kind), f"bad {name}")
        require(self.seed_ >= 0, "bad seed_")
        require(self.pretrained == self._uses_backbone(), "the backbone does not fit the model")
        _check_channels(self.input_format_)

    @classmethod
    def migrate(
        cls, parameters: dict[str, Any], state: dict[str, Any] | None, version: int
    ) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """Version 1 stored a bare `appearance_`, and parameters that might contradict the state."""
        if state is None:
            return parameters, state
        model = state.pop("appearance_", None)
        require(is_of_kind(model, NICRF | BEL | None), "bad appearance_")
        variants = {NICRF: PixelAppearance, BEL: BoundaryAppearance, type(None): NoAppearance}
        parameters |= {
            "shapes": "exemplars" if isinstance(state.get("shapes_"), Exemplars) else "parts",
            "unaries": "colours" if model is None else "pixels",
        }
        if not (isinstance(model, NICRF) and model.pretrained):
            parameters["backbone"] = None
        state["unaries_"] = variants[type(model)](model)
        return parameters, state


def _check_channels(input_format: InputFormat) -> None:
    count = input_format.n_channels
    require(count in (1, 3), f"ObjCut needs grey or RGB images, not {count} channels")
