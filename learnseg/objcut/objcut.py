"""OBJ CUT: segment an object of a known class by graph cuts under a shape prior.

A graph cut on colour and contrast alone prefers blobs. OBJ CUT adds a term that favours labellings
near an instance of the class's shape. The pose of that instance is unknown, so the energy is
minimised by expectation maximisation::

    E(labels, pose) = sum over pixels     of  colour likelihood + distance to the pose's outline
                    + sum over neighbours of  label prior + contrast

`obj_cut` is that algorithm, and `energy` has its terms. The shape model is a layered pictorial
structure (`structure`), learnt from masks (`dissection`) or video (`video_figures`), or a set of
whole outlines (`exemplars`). `training` learns it and the energy's weights.

Two steps are our own. Every configuration, `ObjCut.paper()` too, first finds the object's box
(`detection`). The default then adds BEL's boundaries and the pixel classifier of an embedded NICRF
to the energy (`appearance`). These maps are the `Views` that `obj_cut` takes.

References
----------
M. P. Kumar, P. H. S. Torr and A. Zisserman. OBJ CUT. CVPR, 2005.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state

from learnseg._checks import check_ranges, check_sequence, require
from learnseg._lazy import LazySequence
from learnseg.edges import BEL
from learnseg.features.geometry import Box
from learnseg.features.views import in_three_channels
from learnseg.finding import FindingSegmenter, FoundObject
from learnseg.finding.finder import Verified, separated
from learnseg.fingerprints import Fingerprints
from learnseg.io.cache import CacheLike
from learnseg.io.storage import is_of_kind
from learnseg.nicrf import NICRF
from learnseg.objcut.analysis import ObjectAnalysis, analysis_of, nothing_found
from learnseg.objcut.appearance import Appearance, BoundaryAppearance, NoAppearance, PixelAppearance
from learnseg.objcut.detection import (
    DetectedObject,
    Locator,
    best_box,
    best_found,
    extract_roi,
    negative_score,
)
from learnseg.objcut.dissection import aligned_objects
from learnseg.objcut.energy import EnergyWeights, ImageTerms, Labelling
from learnseg.objcut.exemplars import Exemplars
from learnseg.objcut.roots import NegativeSampler
from learnseg.objcut.shapes import ShapeModel, Views
from learnseg.objcut.training import FEWEST_INDIVIDUALS, Examples, held_out_weights
from learnseg.objcut.video_figures import figures_from_videos, in_colour, watched_frames
from learnseg.persistence import Saveable
from learnseg.pixels import InputFormat
from learnseg.segmenters.base import Patch
from learnseg.segmenters.objects import (
    TrainingObject,
    fingerprints_of,
    training_objects,
)
from learnseg.segmenters.windows import check_window

_MOST_AUGMENTED = 600
_MOST_BIAS = 0.5  # A cut without poses keeps this much of the learned bias.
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
    weights: EnergyWeights,
    n_samples: int,
    n_iterations: int,
    rng: np.random.Generator,
) -> Labelling:
    """Segment the object in an (H, W, 3) uint8 image. The parameters are described in `ObjCut`."""
    # 1. Match the shape model to the image, which gives a set of putative poses.
    proposals, terms = shape_model.propose(pixels, views), ImageTerms(pixels, views)
    labels: np.ndarray | None = None
    energies = []
    for _ in range(n_iterations):
        # 2. E-step: sample poses, given the image and the last labelling.
        samples = (
            proposals.sample(n_samples, rng, labels) if n_samples > 1 else [proposals.best(labels)]
        )
        # 3. M-step: only the unaries depend on the pose, so one graph cut on their weighted mean
        #    minimises the expected energy.
        cut = terms.cut(samples, weights, labels)
        energies += cut.energies
        if not cut.labels.any() or (labels is not None and np.array_equal(labels, cut.labels)):
            break
        labels, proposals = cut.labels, proposals.following(samples)
    return replace(cut, energies=energies)


class ObjCut(FindingSegmenter, Saveable):
    """Find the objects of a class, and cut them out under the guidance of a shape model.

    `ObjCut()` is the accurate configuration, and `ObjCut.paper()` the published method. An image
    without the object gives an empty mask. A window, if one is given, restricts the search to
    one object in it. A model that learned from fewer than 8 photographs, from video or with
    colours alone finds one object an image, until `fit_finder` teaches it to find them all.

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
    n_samples : int, default 4
        The poses that each E-step draws; 1 takes the most probable.
    n_iterations : int, default 2
        The most rounds of EM. It stops early if a cut changes nothing or leaves no object.
    shape_weight, colour_weight, smoothness : float, default 1.0
        Factors on the learned weights of the shape term, the histograms and the pairwise terms.
        With the first two at 0 the classifier and the cut decide, and `segment` seeks no pose.
    threshold : float or None, default 0.0
        The detection score above which an object is present; of a finder, the log-odds of `find`'s
        scores. None takes one to be in every image.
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
    finder_ : Finder or None
        The sliding-window detector.
    locator_ : Locator or None
        The detector of one object, which serves if there is no finder.
    shapes_ : ShapeModel
    unaries_ : Appearance
        What gives boundaries and pixel probabilities.
    appearance_ : NICRF, BEL or None
        The estimator inside `unaries_`.
    weights_ : EnergyWeights
        Learned on held-out objects, or preset if there are fewer than 8 photographs.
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
        *("weights_", "clutter_score_", "seed_"),
    )
    locator_: Locator | None
    shapes_: ShapeModel
    unaries_: Appearance

    def __init__(
        self,
        *,
        shapes: str = "parts",
        unaries: str = "pixels",
        n_samples: int = 4,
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
        """Return the best object's mask, with its score, the sampled poses and the parts.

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
        score, found = self._detect(pixels, check_window(window, pixels.shape))
        if found is None:
            return nothing_found(pixels.shape[:2], score)
        return analysis_of(found, self._cut(found, with_poses=True), score)

    def predict_patch(self, pixels: np.ndarray, window: Box) -> Patch:
        found = self._detect(pixels, window)[1]
        if found is None:
            return Patch(0, 0, np.zeros((1, 1), np.float32))
        return found.patch(self._cut(found).probabilities)

    def _detect(self, pixels: np.ndarray, window: Box) -> tuple[float, DetectedObject | None]:
        score, box = self._locate(pixels, window)
        if box is None or (self.threshold is not None and score <= self.threshold):
            return score, None
        return score, extract_roi(pixels, window, box)

    def _locate(self, pixels: np.ndarray, window: Box) -> tuple[float, Box | None]:
        """The best box in or near a window, and its score."""
        best: Any
        if self.finder_ is None:
            assert self.locator_ is not None
            best = best_box(pixels, window, self.locator_, self.shapes_, self.unaries_)
            score = best.score - self.clutter_score_ if best else -np.inf
        else:
            best = best_found(pixels, window, self.finder_, self._cut_out)
            score = best.log_odds if best else -np.inf
        return score, best.box if best else None

    def _find(self, pixels: np.ndarray, floor: float | None) -> list[FoundObject]:
        floor = self.threshold if floor is None else floor
        if self.finder_ is None:
            score, best = self._locate(pixels, check_window(None, pixels.shape))
            if best is None or (floor is not None and score <= floor):
                return []
            return separated([Verified(score, best, self._cut_box(pixels, best))], pixels.shape[:2])
        if floor is None:
            score = self._locate(pixels, check_window(None, pixels.shape))[0]
            floor = min(score - 1e-3, 0) if np.isfinite(score) else 0
        refine = self._cut_box if isinstance(self.appearance_, NICRF) else None
        return self.finder_.find(pixels, self._cut_out, floor, refine)

    def _cut_out(self, pixels: np.ndarray, box: Box) -> Patch:
        """The pixel classifier alone is enough to judge a detection, and much quicker."""
        if isinstance(self.unaries_, PixelAppearance):
            return self.unaries_.glance(in_three_channels(pixels), box)
        return self._cut_box(in_three_channels(pixels), box)

    def _cut_box(self, pixels: np.ndarray, box: Box) -> Patch:
        found = extract_roi(pixels, check_window(None, pixels.shape), box)
        return found.patch(self._cut(found).probabilities)

    def _cut(self, found: DetectedObject, with_poses: bool = False) -> Labelling:
        factors = self.shape_weight, self.colour_weight, self.smoothness
        if not (any(factors) or with_poses) and isinstance(self.unaries_, PixelAppearance):
            # Only the classifier is left, so neither boundaries nor a cut are needed.
            views = Views(probability=self.unaries_.classify(found.pixels, found.box))
            log_odds = ImageTerms(found.pixels, views).classifier
            return Labelling(log_odds > 0, log_odds, [], [])
        views = self.unaries_.predict(found.pixels, found.box)
        weights, rng = self.weights_.times(*factors), np.random.default_rng(self.seed_)
        if not (self.shape_weight or self.colour_weight):
            # No term needs a pose. The learned weights were shared with those that do.
            has_classifier = views.probability is not None
            most = _MOST_BIAS if has_classifier and self.smoothness else 0
            plain = EnergyWeights.plain(has_classifier).times(*factors)
            weights = replace(plain, bias=float(np.clip(weights.bias, -most, most)))
            if not with_poses:
                return ImageTerms(found.pixels, views).cut([], weights)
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
        self._fit(Examples(aligned_objects(objects)), variant, input_format)
        self.seen_ = fingerprints_of(objects)
        return self

    def fit_video(
        self,
        clips: Sequence[Any],
        *,
        n_parts: int = 13,
        names: Sequence[str] | None = None,
        scenes: Sequence[Any] = (),
        relatives: tuple[Sequence[Any], Sequence[Any]] | None = None,
    ) -> Self:
        """Learn a class from videos of it in motion, with no labels.

        Parts come from rigid motion, and layers from which part occludes which. The model also sees
        copies with other proportions, poses, coats and backgrounds: a quarter of `n_copies`.

        Parameters
        ----------
        clips : sequence
            Each is a `Clip` or a sequence of frames, in which one object moves against the scene.
            The first decides the parts, so it should be the clearest.
        n_parts : int, default 13
            The most parts to find by their motion.
        names : sequence of str, optional
            What errors call the clips.
        scenes : sequence of images, optional
            Photographs of any places, before which the copies stand. By default they stand before
            patches of the clips.
        relatives : (inputs, masks), optional
            Marked photographs of a class with a similar build, as `fit` takes them. They teach the
            pixel classifier alone, most of them repainted in the colours of the clips' object.

        Returns
        -------
        ObjCut
            This estimator, fitted.
        """
        self.check_parameters()
        n_augmented = min(self.n_copies // 4, _MOST_AUGMENTED)
        variant = self._appearance_variant(n_augmented, used=("n_copies",))
        require(
            relatives is None or variant is PixelAppearance,
            "relatives do not apply: no pixel classifier is trained",
        )
        related = training_objects(*relatives)[0] if relatives is not None else []
        scenes = [
            in_colour(one) for one in (check_sequence(scenes, "scenes") if len(scenes) else ())
        ]
        clips = list(clips) if isinstance(clips, Iterator) else clips
        real = figures_from_videos(clips, n_parts, names=names, n_jobs=self.n_jobs)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        examples = Examples.from_figures(real, n_augmented, scenes, related, rng)
        self._fit(examples, variant, InputFormat(3, None))
        lent = [*scenes, *(one.pixels for one in related)]
        self.seen_ = Fingerprints.of(_chained(watched_frames(clips), lent))
        return self

    def _fit(
        self, examples: Examples, variant: type[Appearance], input_format: InputFormat
    ) -> None:
        """Learn the shape model, the appearance, the weights, and a finder or a locator."""
        seed = int(check_random_state(self.random_state).randint(2**31))
        objects, has_classifier = examples.objects, variant is PixelAppearance
        fit_appearance = partial(self._fit_appearance, variant, seed)
        shapes, root = examples.learn_shapes(self.shapes, seed)
        unaries = fit_appearance([*objects, *examples.others], 1)
        preset = EnergyWeights.preset(has_classifier)
        weights = held_out_weights(examples, self.shapes, fit_appearance, preset, seed)
        self.shapes_, self.unaries_, self.weights_ = shapes, unaries, weights
        self.seed_, self.input_format_ = seed, input_format
        self.locator_, self.finder_, self.clutter_score_ = None, None, 0.0
        if examples.figures is None and has_classifier:
            self.finder_ = self._learn_finder(objects, min(self.n_copies / 2000, 1), seed)
            return
        negatives = NegativeSampler(objects)
        locator = Locator.learn(root, objects, negatives, seed, self.n_jobs)
        self.locator_ = replace(locator, matches_parts=not has_classifier)
        self.clutter_score_ = negative_score(
            objects, negatives, self.locator_, shapes, unaries, seed, self.n_jobs
        )

    def _fit_appearance(
        self, variant: type[Appearance], seed: int, objects: list[TrainingObject], shrink: int
    ) -> Appearance:
        return variant.fit(
            objects,
            n_samples=max(self.n_copies // shrink, 16),
            n_rounds=-(-self.n_rounds // shrink),
            random_state=seed,
            n_jobs=self.n_jobs,
            **self._backbone_settings(),
        )

    def _appearance_variant(self, n_individuals: int, used: Sequence[str] = ()) -> type[Appearance]:
        """Choose the variant, and refuse the parameters that neither it nor the caller uses."""
        variant: type[Appearance] = PixelAppearance
        reason = ""
        if self.unaries == "colours":
            variant, reason = NoAppearance, 'unaries="colours"'
        elif n_individuals < FEWEST_INDIVIDUALS and self.backbone is None:
            variant = BoundaryAppearance
            reason = f"fewer than {FEWEST_INDIVIDUALS} photographs or augmented figures"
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
        self._check_finder()
        require(self.finder_ or self.locator_, "it has no detector")
        kinds = InputFormat, Locator | None, ShapeModel, Appearance, EnergyWeights, float, int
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
        state["weights_"] = EnergyWeights.plain(isinstance(model, NICRF))
        return parameters, state


def _chained(*sequences: Sequence[Any]) -> Sequence[Any]:
    places = [(one, index) for one in sequences for index in range(len(one))]
    return LazySequence(lambda place: place[0][place[1]], places)


def _check_channels(input_format: InputFormat) -> None:
    count = input_format.n_channels
    require(count in (1, 3), f"ObjCut needs grey or RGB images, not {count} channels")
