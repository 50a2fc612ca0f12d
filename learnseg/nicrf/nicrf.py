"""Nonparametric inhomogeneous CRFs, which segment an object of a known class in its window."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from learnseg._checks import check_ranges, require, require_table
from learnseg.inference import Result
from learnseg.io.cache import CacheLike
from learnseg.nicrf.crf import NEIGHBOURHOODS, PairTables, TermWeights, solve
from learnseg.nicrf.edgelet_unaries import EdgeletUnaries, draw_samples
from learnseg.nicrf.pixel_unaries import fit_pixel_field, run_pixel_field
from learnseg.nicrf.search import Trial, local_search, normalised_likelihood, relative_box
from learnseg.persistence import Saveable
from learnseg.pixels.classifier import Stage
from learnseg.pixels.input_format import InputFormat
from learnseg.segmenters.base import Patch, Segmenter
from learnseg.segmenters.objects import TrainingObject, training_objects
from learnseg.segmenters.window_classifier import WindowClassifier
from learnseg.segmenters.windows import Box, CanonicalWindow, check_window

_RANGES = {
    "n_cells": (Integral, 256, 16384),
    "n_samples": (Integral, 16, 50_000),
    "jitter": (Real, 0, 2),
    "n_rounds": (Integral, 1, 2000),
    "distance_decay": (Real, 0, 8),
    "n_iterations": (Integral, 0, 200),
    "search_steps": (Integral, 0, 10),
}


@dataclass(frozen=True, eq=False)
class WindowAnalysis:
    """Everything that `NICRF` finds in one window.

    Attributes
    ----------
    mask : (H, W) bool array
    marginals : (H, W) float32 array
        As `segment_proba` gives them.
    unary : float32 array of the frame's shape
        The log-odds before any pair has a say.
    window : (x0, y0, x1, y1)
        The one that the local search chose.
    likelihood : float
        What it was chosen by.
    inference : learnseg.inference.Result
        BP's labels and marginals on the frame, and whether it converged.
    """

    mask: np.ndarray
    marginals: np.ndarray
    unary: np.ndarray
    window: Box
    likelihood: float
    inference: Result


class NICRF(Segmenter, Saveable):
    """Segment objects of one class with a CRF whose terms are learned for each place in a window.

    `NICRF()` is the accurate configuration, and `NICRF.paper()` the published method.

    Parameters
    ----------
    unaries : {"pixels", "edgelets"}
        The shared pixel classifier, with learned term weights and a refined outline; or a
        boosted classifier of edgelets for each pixel, with preset weights.
    n_cells : int
        About how many pixels the frame has, to which windows and their margins are stretched.
    n_samples : int
        How many training crops are made from the objects.
    jitter : float
        The largest error of a training window; 1 is a detector's.
    edgelets : {"adaptive", "fixed"}
        Whether edgelets grow during boosting, or are picked from random lines and arcs.
    n_rounds : int
        The trees of the largest stage, or the edgelets that each pixel's unary reads.
    neighbours : {0, 4, 8, 12, 20}
        The pairs of each pixel. With 0 the unaries decide alone.
    inhomogeneous : bool
        Each pair has its own table, rather than one for all pairs at an offset.
    monotonic : bool
        The probability that two labels differ may not fall as contrast rises.
    distance_decay : float
        A pair's preset weight falls with its distance to this power; 0 weighs all alike.
    n_iterations : int
        The most iterations of belief propagation.
    search_steps : int
        The most moves of the local search; 0 keeps the given window. Pixel unaries move once.
    backbone : str, path, callable or Backbone, optional
        A frozen network whose features are one more view; see `learnseg.backbones.Backbone`.
    device : str
        Where torch runs it.
    cache : path or FeatureCache, optional
        Keeps its outputs.
    random_state : int, RandomState or None
    n_jobs : int or None

    Attributes
    ----------
    frame_ : Frame
    usual_box_ : (2, 2) array
        The mean corners of the training objects, as shares of the frame.
    unaries_ : WindowClassifier or EdgeletUnaries
    pairs_ : PairTables
    weights_ : TermWeights
    refinement_ : Stage or None

    Examples
    --------
    >>> mask = np.zeros((40, 40), bool)
    >>> mask[8:32, 14:26] = True
    >>> image, window = mask * np.uint8(200), (14, 8, 26, 32)
    >>> model = NICRF.paper(n_cells=512, n_samples=100, n_rounds=10)
    >>> model.fit([(image, window)], [mask]).score([(image, window)], [mask]) > 0.85
    True
    """

    _FITTED: ClassVar[tuple[str, ...]] = (
        *("input_format_", "frame_", "usual_box_"),
        *("unaries_", "pairs_", "weights_", "refinement_"),
    )
    unaries_: WindowClassifier | EdgeletUnaries
    refinement_: Stage | None
    frame_: CanonicalWindow
    usual_box_: np.ndarray

    def __init__(
        self,
        *,
        unaries: str = "pixels",
        n_cells: int = 10_000,
        n_samples: int = 2000,
        jitter: float = 1.0,
        edgelets: str = "adaptive",
        n_rounds: int = 400,
        neighbours: int = 8,
        inhomogeneous: bool = True,
        monotonic: bool = True,
        distance_decay: float = 1.0,
        n_iterations: int = 6,
        search_steps: int = 2,
        backbone: Any = None,
        device: str = "cpu",
        cache: CacheLike = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.unaries = unaries
        self.n_cells = n_cells
        self.n_samples = n_samples
        self.jitter = jitter
        self.edgelets = edgelets
        self.n_rounds = n_rounds
        self.neighbours = neighbours
        self.inhomogeneous = inhomogeneous
        self.monotonic = monotonic
        self.distance_decay = distance_decay
        self.n_iterations = n_iterations
        self.search_steps = search_steps
        self.backbone = backbone
        self.device = device
        self.cache = cache
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The published method: adaptive edgelets, preset weights and a local search."""
        published = cls(
            unaries="edgelets", n_cells=3072, n_samples=9216, n_rounds=200, neighbours=12
        )
        return published.set_params(**overrides)

    def fit(self, inputs: Sequence[Any], masks: Sequence[Any]) -> Self:
        """Learn a class from its objects.

        Parameters
        ----------
        inputs : sequence of images or (image, window) pairs
            Windows should be tight. A bare image's window is all of it.
        masks : sequence of (H, W) arrays
        """
        self._check_parameters()
        objects, input_format = training_objects(inputs, masks)
        seed = int(check_random_state(self.random_state).randint(2**31))
        if self.unaries == "pixels":
            fit_pixel_field(self, objects, seed)
        else:
            self._fit_edgelets(objects, seed)
        self.input_format_ = input_format
        return self

    def _fit_edgelets(self, objects: Sequence[TrainingObject], seed: int) -> None:
        frame = CanonicalWindow.around([one.window for one in objects], self.n_cells)
        samples = draw_samples(objects, frame, self.n_samples, self.jitter, seed, self.n_jobs)
        unaries = EdgeletUnaries.learn(
            samples.crops,
            samples.masks,
            n_rounds=self.n_rounds,
            adaptive=self.edgelets == "adaptive",
            seed=seed,
            n_jobs=self.n_jobs,
        )
        boxes = [relative_box(frame.crop(one.mask, one.window) > 0.5) for one in objects]
        self._fit_pairs(samples.crops, samples.masks)
        self.usual_box_ = np.mean(boxes, axis=0)
        self.frame_, self.unaries_, self.refinement_ = frame, unaries, None

    def analyze(self, image: Any, window: Any = None) -> WindowAnalysis:
        """Return the mask of one window with all that led to it; the arguments are `segment`'s."""
        pixels = self.prepare_image(image)
        trial, patch = self._run(pixels, check_window(window, pixels.shape))
        marginals = patch.whole_map(pixels.shape)
        mask, unary = patch.whole_mask(pixels.shape), self.weights_.log_odds(trial.unaries)
        return WindowAnalysis(mask, marginals, unary, trial.window, trial.likelihood, trial.result)

    def _fit_pairs(self, crops: np.ndarray, masks: np.ndarray) -> None:
        self.pairs_ = PairTables.learn(
            crops,
            masks,
            neighbours=self.neighbours,
            inhomogeneous=self.inhomogeneous,
            monotonic=self.monotonic,
        )
        self.weights_ = TermWeights.preset(self.neighbours, self.distance_decay)

    def predict_patch(self, pixels: np.ndarray, window: Box) -> Patch:
        return self._run(pixels, window)[1]

    def _run(self, pixels: np.ndarray, window: Box) -> tuple[Trial, Patch]:
        if isinstance(self.unaries_, WindowClassifier):
            return run_pixel_field(self, pixels, window)
        trial = local_search(partial(self._attempt, pixels), self._refit, window, self.search_steps)
        assert trial.result.marginals is not None
        marginals = trial.result.marginals[..., 1]
        return trial, Patch(*self.frame_.paste(marginals, trial.window, pixels.shape))

    def _refit(self, trial: Trial) -> Box:
        """The window in which the trial's mask would lie where training objects do."""
        low, high = np.reshape(self.frame_.extent(trial.window), (2, 2))
        found = low + relative_box(trial.result.labels) * (high - low)
        size = (found[1] - found[0]) / (self.usual_box_[1] - self.usual_box_[0])
        window = (np.reshape(trial.window, (2, 2)) - low) / (high - low)
        x0, y0, x1, y1 = (found[0] + (window - self.usual_box_[0]) * size).ravel().tolist()
        return x0, y0, x1, y1

    def _attempt(self, pixels: np.ndarray, window: Box) -> Trial:
        assert isinstance(self.unaries_, EdgeletUnaries)
        crop = self.frame_.crop(pixels, window)
        unaries = self.unaries_.log_odds(crop)[None]
        result = solve(unaries, self.pairs_.look_up(crop), self.weights_, self.n_iterations)
        likelihood = normalised_likelihood(self.weights_.log_odds(unaries), result.labels)
        return Trial(window, unaries, result, likelihood)

    def _check_backbone(self) -> None:
        if isinstance(self.unaries_, WindowClassifier) and self.unaries_.view:
            self.unaries_.view.open(self.backbone, self.device)

    def _check_parameters(self) -> None:
        require(self.backbone is None or self.unaries == "pixels", "edgelets take no backbone")
        check_ranges(self, _RANGES)
        for name in "inhomogeneous", "monotonic":
            check_scalar(getattr(self, name), name, (bool, np.bool_))
        require(self.unaries in ("pixels", "edgelets"), 'unaries must be "pixels" or "edgelets"')
        require(self.edgelets in ("adaptive", "fixed"), 'edgelets must be "adaptive" or "fixed"')
        known = isinstance(self.neighbours, Integral) and self.neighbours in NEIGHBOURHOODS
        require(known, f"neighbours must be one of {NEIGHBOURHOODS}")

    def _check_fitted_state(self) -> None:
        unaries = self.unaries_
        pixels = isinstance(unaries, WindowClassifier)
        own, last = (WindowClassifier, Stage) if pixels else (EdgeletUnaries, type(None))
        kinds = InputFormat, CanonicalWindow, np.ndarray, own, PairTables, TermWeights, last
        for name, kind in zip(self._FITTED, kinds, strict=True):
            require(isinstance(getattr(self, name), kind), f"bad {name}")
        require_table("usual_box_", self.usual_box_, (2, 2), float, 0, 1)
        require((np.diff(self.usual_box_, axis=0) > 1e-4).all(), "usual_box_ is empty")
        if isinstance(unaries, WindowClassifier):
            assert self.refinement_ is not None
            unaries.check_stages(self.input_format_.n_channels, self.refinement_)
            require(self.backbone is not None or unaries.view is None, "its backbone is not named")
            shape: tuple[int, ...] = unaries.frame.height // 2, unaries.frame.width // 2
        else:
            shape = unaries.bias.shape
        sized = self.frame_.shape == shape == self.pairs_.shape
        require(sized, "the terms do not fit the frame")
        counts = len(self.weights_.unaries), len(self.weights_.pairs)
        require(counts == (1, len(self.pairs_.offsets)), "the weights do not fit the terms")
