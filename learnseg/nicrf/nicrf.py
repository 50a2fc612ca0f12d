"""Nonparametric inhomogeneous CRFs, which segment an object of a known class in its window.

B. Yang, C. Huang and R. Nevatia, "Segmentation of objects in a detection window by Nonparametric
Inhomogeneous CRFs", Computer Vision and Image Understanding 115(11), 2011.

Every window is stretched to one grid, so that a cell of it always shows about the same part of the
object. The CRF labels the cells as object or background. It is inhomogeneous because each cell and
each pair of nearby cells has a term of its own, and nonparametric because the terms are tables.

|            | Published, `NICRF.paper()`           | Default, `NICRF()`                          |
|------------|--------------------------------------|---------------------------------------------|
| Unaries    | Boosted edgelets for each cell       | A shape prior and the pixel classifier      |
| Pairs      | Joint label counts against contrast  | The same                                    |
| Bad window | Local search, with a CRF in each     | One move, made by the unaries               |
| Outline    | The marginals, enlarged              | Classified again at twice the resolution    |

`segment_window` lists the steps of segmenting, and `NICRF.fit` those of learning. The unaries are
in edgelets.py and pixel_unaries.py; the pairs, weights and inference are in crf.py.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Integral, Real
from operator import attrgetter
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from learnseg._checks import check_ranges, check_sequence, require, require_table
from learnseg.features.geometry import Box, as_box
from learnseg.finding import FindingSegmenter
from learnseg.inference import Result
from learnseg.io.cache import CacheLike
from learnseg.nicrf.crf import NEIGHBOURHOODS, PairTables, TermWeights, learn_weights, solve
from learnseg.nicrf.edgelets import EdgeletUnaries
from learnseg.nicrf.pixel_unaries import PixelUnaries
from learnseg.nicrf.unaries import Settings, Training, Unaries, UnaryMap, relative_box
from learnseg.persistence import Saveable
from learnseg.pixels.classifier import Stage
from learnseg.pixels.input_format import InputFormat
from learnseg.segmenters.base import Patch
from learnseg.segmenters.objects import fingerprints_of, have_windows, training_objects
from learnseg.segmenters.windows import CanonicalWindow, shifted_and_scaled


def segment_window(model: "NICRF", pixels: np.ndarray, window: Box) -> tuple[Patch, "Candidate"]:
    """Return the object's probabilities near a window, and the labelling that they come from."""
    settings = model._settings()

    def label(window: Box) -> Candidate:
        # 1. Stretch the window to the grid, and give each cell its log-odds of being the object.
        unary = model.unaries_.predict(pixels, window, settings)
        # 2. Look up the costs of each pair's four labellings, by its place and its contrast.
        pair_costs = model.pairs_.look_up(unary.image)
        # 3. Weigh the terms, and find the marginals by loopy belief propagation.
        result = solve(unary.log_odds, pair_costs, model.weights_, model.n_iterations)
        return Candidate(unary, model.weights_.log_odds(unary.log_odds), result)

    # 4. A detector's window is seldom exact: label nearby ones too, and keep the likeliest.
    n_steps = 0 if model.unaries_.moves_window else model.search_steps
    best = _local_search(label, window, n_steps, model.frame_, model.usual_box_)

    # 5. Bring the marginals back to the image's pixels. The default refines the outline on the way.
    assert best.result.marginals is not None
    return best.unary.to_patch(best.result.marginals[..., 1], pixels, model.refinement_), best


_UNARIES: dict[str, type[Unaries]] = {"pixels": PixelUnaries, "edgelets": EdgeletUnaries}
_RANGES = {
    "n_cells": (Integral, 256, 16384),
    "n_samples": (Integral, 16, 50_000),
    "jitter": (Real, 0, 2),
    "n_rounds": (Integral, 1, 2000),
    "n_levels": (Integral, 1, 64),
    "distance_decay": (Real, 0, 8),
    "n_iterations": (Integral, 0, 200),
    "search_steps": (Integral, 0, 10),
}


class NICRF(FindingSegmenter, Saveable):
    """Segment objects of one class with a CRF whose terms are learned for each place in a window.

    `NICRF()` is the accurate configuration, and `NICRF.paper()` the published method. A parameter
    that the others leave without effect must keep its default. `n_iterations`, `search_steps` and
    `look_again` can be changed after `fit`; a change to any that it reads needs another `fit`.

    Parameters
    ----------
    unaries : {"pixels", "edgelets"}, default "pixels"
        The shared pixel classifier, with a refined outline; or a boosted classifier of edgelets
        for each cell.
    start : {"object", None}, default "object"
        Whether pixel unaries start from the map of the shipped `object`, which the model then
        embeds. None learns from your masks alone, which may suit images that are not photographs.
    n_cells : int, default 10000
        About how many cells the grid has, to which windows and their margins are stretched.
    n_samples : int, default 1200
        How many training crops are made from the objects. Pixel unaries make at most 30 of each.
    jitter : float, default 1.0
        The largest error of a training window; 1 is a detector's.
    edgelets : {"adaptive", "fixed"}, default "adaptive"
        Whether edgelets grow during boosting, or are picked from random lines and arcs. Only for
        edgelet unaries.
    n_rounds : int, default 400
        The edgelets that each cell's unary reads, or the trees of the pixel classifier's largest
        stage. Under 1,800 crops a stage has fewer, but at least 10.
    neighbours : {0, 4, 8, 12, 20}, default 8
        The pairs of each cell. With 0 the unaries decide alone.
    inhomogeneous : bool, default True
        Each pair has its own table, rather than one for all pairs at an offset.
    monotonic : bool, default True
        The probability that two labels differ may not fall as contrast rises.
    n_levels : int, default 6
        The levels of contrast in each pair's table.
    distance_decay : float, default 1.0
        A pair's weight falls with its distance to this power; 0 weighs all alike. Only for
        edgelet unaries with 8 neighbours or more.
    n_iterations : int, default 6
        The most iterations of belief propagation.
    search_steps : int, default 2
        The most moves of the window; 0 keeps the given one. Pixel unaries move it once, and refuse
        more than the default. If they were fitted with 0, they cannot move it.
    look_again : bool, default False
        Whether pixel unaries start over in a window that they have moved far. In loose windows
        that takes about a third longer, and helps most when the objects vary, as for `object`.
    finder : bool, default True
        Whether a model that is trained on windows also learns to `find` its objects. Without that
        it refuses an image with no window. Under 1,200 `n_samples`, the finder gets fewer too.
    backbone : str, path, callable or Backbone, optional
        A frozen network whose features are one more view; see `learnseg.backbones.Backbone`. Only
        for pixel unaries.
    device : str, default "cpu"
        Where torch runs the backbone.
    cache : path or FeatureCache, optional
        Keeps the backbone's outputs.
    random_state : int, RandomState or None, default 0
        Seeds the training crops and the boosting.
    n_jobs : int or None, default -1
        The number of threads; -1 for every core. It does not change the result.

    Attributes
    ----------
    frame_ : CanonicalWindow
        The grid, with its `shape` and margins.
    usual_box_ : (2, 2) array
        The usual (x, y) corners of the training objects, as shares of the grid.
    unaries_ : PixelUnaries or EdgeletUnaries
    pairs_ : PairTables
    weights_ : TermWeights
    refinement_ : Stage or None
        The classifier of the outline, which only pixel unaries have.

    References
    ----------
    B. Yang, C. Huang and R. Nevatia, "Segmentation of objects in a detection window by
    Nonparametric Inhomogeneous CRFs", Computer Vision and Image Understanding 115(11), 2011.

    Examples
    --------
    >>> mask = np.zeros((40, 40), bool)
    >>> mask[8:32, 14:26] = True
    >>> image, window = mask * np.uint8(200), (14, 8, 26, 32)
    >>> model = NICRF.paper(n_cells=512, n_samples=100, n_rounds=10)
    >>> model.fit([(image, window)], [mask]).score([(image, window)], [mask]) > 0.85
    True
    """

    stored_name = "NICRF"
    stored_version = 3
    fitted_attributes = (
        *("input_format_", "frame_", "usual_box_"),
        *("unaries_", "pairs_", "weights_", "refinement_"),
    )

    def __init__(
        self,
        *,
        unaries: str = "pixels",
        start: str | None = "object",
        n_cells: int = 10_000,
        n_samples: int = 1200,
        jitter: float = 1.0,
        edgelets: str = "adaptive",
        n_rounds: int = 400,
        neighbours: int = 8,
        inhomogeneous: bool = True,
        monotonic: bool = True,
        n_levels: int = 6,
        distance_decay: float = 1.0,
        n_iterations: int = 6,
        search_steps: int = 2,
        look_again: bool = False,
        finder: bool = True,
        backbone: Any = None,
        device: str = "cpu",
        cache: CacheLike = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.unaries = unaries
        self.start = start
        self.n_cells = n_cells
        self.n_samples = n_samples
        self.jitter = jitter
        self.edgelets = edgelets
        self.n_rounds = n_rounds
        self.neighbours = neighbours
        self.inhomogeneous = inhomogeneous
        self.monotonic = monotonic
        self.n_levels = n_levels
        self.distance_decay = distance_decay
        self.n_iterations = n_iterations
        self.search_steps = search_steps
        self.look_again = look_again
        self.finder = finder
        self.backbone = backbone
        self.device = device
        self.cache = cache
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """Return the published method: adaptive edgelets, joint tables and a local search.

        Parameters
        ----------
        **overrides
            Any of the class's parameters. Here `n_cells` is 3072, `n_samples` 9216, `n_rounds` 200
            and `neighbours` 12.

        Returns
        -------
        NICRF
            Not yet fitted.
        """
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
            Each input's object. Of instance ids, it is the one that best fits the window.

        Returns
        -------
        self
        """
        self.check_parameters()
        inputs = check_sequence(inputs, "inputs")
        objects, input_format = training_objects(inputs, masks)
        seed = int(check_random_state(self.random_state).randint(2**31))

        # 1. Crop each object many times, in windows that err, and learn the unaries on the crops.
        unaries, training = _UNARIES[self.unaries].fit(objects, self._settings(), seed)
        self._fit_field(unaries, training)
        self.input_format_, self.seen_ = input_format, fingerprints_of(objects)
        self.needs_window_, self.finder_ = have_windows(inputs), None
        if self.needs_window_ and self.finder:
            effort = min(self.n_samples / _DEFAULTS["n_samples"], 1)
            self.finder_ = self._learn_finder(objects, effort, seed)
        return self

    def _fit_field(self, unaries: Unaries, training: Training) -> None:
        # 2. Count each pair's labels against its contrast, in the same crops.
        def count(crops: np.ndarray, masks: np.ndarray) -> PairTables:
            options = self.neighbours, self.inhomogeneous, self.monotonic, self.n_levels
            return PairTables.fit(crops, masks, *options)

        pairs = count(*training.crops())
        # 3. Learn how to weigh the terms, on objects that neither kind of term has seen.
        weights = TermWeights.preset(self.neighbours, self.distance_decay)
        if self.neighbours:
            tables = count(*training.held_out.others)
            weights = learn_weights(
                weights, training.held_out, tables, self.n_iterations, self.n_jobs
            )
        # 4. The default then learns to refine the outline.
        refinement = training.fit_refinement(pairs, weights)

        self.frame_, self.usual_box_, self.unaries_ = unaries.grid, training.usual_box, unaries
        self.pairs_, self.weights_, self.refinement_ = pairs, weights, refinement

    def analyze(self, image: Any, window: Any = None) -> "WindowAnalysis":
        """Return the mask of one window, with all that led to it.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
        window : (x0, y0, x1, y1), optional
            A model that learned from whole images needs none.

        Returns
        -------
        WindowAnalysis
        """
        pixels = self.prepare_image(image)
        patch, best = segment_window(self, pixels, self._window(window, pixels.shape))
        maps = patch.whole_mask(pixels.shape), patch.whole_map(pixels.shape), best.log_odds
        return WindowAnalysis(*maps, best.unary.window, best.likelihood, best.result)

    def prepare_image(self, image: Any) -> np.ndarray:
        pixels = super().prepare_image(image)
        self.check_parameters()  # They may have been set since `fit`.
        self.check_unchanged()
        return pixels

    def adjustable_parameters(self) -> set[str]:
        names = {"n_iterations", "search_steps", "look_again", "n_jobs", "device", "cache"}
        has_view = getattr(self.unaries_, "view", None) is not None
        return names | {"backbone"} if has_view else names

    def predict_patch(self, pixels: np.ndarray, window: Box) -> Patch:
        return segment_window(self, pixels, window)[0]

    def _settings(self) -> Settings:
        return Settings(*(getattr(self, field.name) for field in fields(Settings)))

    def check_functions(self) -> None:
        self.unaries_.open_backbone(self._settings())

    def check_parameters(self) -> None:
        check_ranges(self, _RANGES)
        for name in "inhomogeneous", "monotonic", "look_again", "finder":
            check_scalar(getattr(self, name), name, (bool, np.bool_))
        require(self.unaries in tuple(_UNARIES), 'unaries must be "pixels" or "edgelets"')
        require(self.start in ("object", None), 'start must be "object" or None')
        require(self.edgelets in ("adaptive", "fixed"), 'edgelets must be "adaptive" or "fixed"')
        known = isinstance(self.neighbours, Integral) and self.neighbours in NEIGHBOURHOODS
        require(known, f"neighbours must be one of {NEIGHBOURHOODS}")
        for name, reason in _without_effect(self.get_params(deep=False)).items():
            value = getattr(self, name)
            require(value == _DEFAULTS[name], f"{name}={value!r} has no effect {reason}")

    def check_fitted_state(self) -> None:
        self._check_finder()
        kinds: list[Any] = [InputFormat, CanonicalWindow, np.ndarray, tuple(_UNARIES.values())]
        kinds += [PairTables, TermWeights, Stage | None]
        for name, kind in zip(self.fitted_attributes, kinds, strict=True):
            require(isinstance(getattr(self, name), kind), f"bad {name}")
        require_table("usual_box_", self.usual_box_, (2, 2), float, 0, 1)
        require((np.diff(self.usual_box_, axis=0) > 1e-4).all(), "usual_box_ is empty")
        self.unaries_.check(self.input_format_.n_channels, self.refinement_, self._settings())
        sized = self.frame_ == self.unaries_.grid and self.frame_.shape == self.pairs_.shape
        require(sized, "the terms do not fit the grid")
        counts = len(self.weights_.unaries), len(self.weights_.pairs)
        require(counts == (1, len(self.pairs_.offsets)), "the weights do not fit the terms")

    @classmethod
    def migrate(
        cls, parameters: dict[str, Any], state: dict[str, Any] | None, version: int
    ) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """Before version 3 there was no `start`.

        Version 1 ignored some parameters. They get the values that its results stood for.
        """
        parameters = _DEFAULTS | {"start": None} | parameters
        if state is not None and version == 1:
            unaries = state["unaries_"]
            parameters["unaries"] = {kind: name for name, kind in _UNARIES.items()}[type(unaries)]
            parameters["neighbours"] = 2 * len(state["pairs_"].offsets)
            if unaries.moves_window and bool(unaries.pull) != bool(parameters["search_steps"]):
                parameters["search_steps"] = _DEFAULTS["search_steps"] if unaries.pull else 0
        return parameters | {name: _DEFAULTS[name] for name in _without_effect(parameters)}, state


_DEFAULTS = NICRF().get_params()


def _without_effect(parameters: dict[str, Any]) -> dict[str, str]:
    """The parameters that the others leave without effect, each with the reason."""
    pixels, neighbours = parameters["unaries"] == "pixels", parameters["neighbours"]
    long_search = parameters["search_steps"] > _DEFAULTS["search_steps"]
    of_tables = "inhomogeneous", "monotonic", "n_levels"
    rules = [
        (neighbours < 8, ["distance_decay"], "with fewer than 8 neighbours"),
        (neighbours == 0, [*of_tables, "n_iterations"], "with neighbours=0"),
        (parameters["n_levels"] == 1, ["monotonic"], "with one level of contrast"),
        (pixels, ["edgelets", "distance_decay"], 'with unaries="pixels"; see NICRF.paper()'),
        (pixels and long_search, ["search_steps"], 'with unaries="pixels", which move once'),
        (not pixels, ["start", "look_again", "backbone"], 'with unaries="edgelets"'),
        (not parameters["search_steps"], ["look_again"], "with search_steps=0"),
        (parameters["backbone"] is None, ["device", "cache"], "without a backbone"),
    ]
    return {name: reason for applies, names, reason in rules if applies for name in names}


@dataclass(frozen=True, eq=False)
class WindowAnalysis:
    """Everything that `NICRF` finds in one window.

    Attributes
    ----------
    mask : (H, W) bool array
        As `segment` gives it.
    marginals : (H, W) float32 array
        As `segment_proba` gives them.
    unary : float32 array of the grid's shape
        The log-odds before any pair has a say.
    window : (x0, y0, x1, y1)
        Where the given window was moved to.
    likelihood : float
        The labels' log-probability under the unaries, for each cell of the object. The local
        search keeps the window with the highest.
    inference : learnseg.inference.Result
        Belief propagation's labels and marginals on the grid, and whether it converged.

    Examples
    --------
    >>> import learnseg, skimage.data
    >>> found = learnseg.load("pedestrian").analyze(skimage.data.camera(), (2, 60, 330, 510))
    >>> np.array_equal(found.mask, found.marginals > 0.5)
    True
    """

    mask: np.ndarray
    marginals: np.ndarray
    unary: np.ndarray
    window: Box
    likelihood: float
    inference: Result


@dataclass(frozen=True, eq=False)
class Candidate:
    """One window's unaries, their weighted log-odds, and belief propagation's result."""

    unary: UnaryMap
    log_odds: np.ndarray
    result: Result

    @cached_property
    def likelihood(self) -> float:
        """The labels' log-probability under the unaries, for each cell of the object.

        Energies of different crops cannot be compared, and a plain sum favours finding nothing.
        """
        labels = self.result.labels
        if not labels.any():
            return -np.inf
        against = np.where(labels, -self.log_odds, self.log_odds)
        costs = np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))
        return -float(costs.sum() / labels.sum())


# Shifts as shares of the window's width and height, and the log of a change of scale.
_STEPS = np.array([0.08, 0.04, 0.08])
_MOVES = np.vstack([np.diag(_STEPS), -np.diag(_STEPS)])
# What a move must gain in likelihood. Without this, good windows drift.
_MOVE_COST = 0.08
# Refitting moves no side of the given window by more than this share of its size.
_REACH = 0.25


def _local_search(
    label: Callable[[Box], Candidate],
    window: Box,
    n_steps: int,
    grid: CanonicalWindow,
    usual_box: np.ndarray,
) -> Candidate:
    """Each step tries the window that fits the best mask so far, then shifts and scales of it."""
    best, likelihood = label(window), attrgetter("likelihood")
    reach = _REACH * np.tile(np.subtract(window[2:], window[:2]), 2)
    for _ in range(n_steps):
        fitted = np.clip(_refitted(best, grid, usual_box), window - reach, window + reach)
        centre = max(best, label(as_box(fitted)), key=likelihood)
        nearby = (shifted_and_scaled(centre.unary.window, m[:2], np.exp(m[2])) for m in _MOVES)
        rival = max(map(label, nearby), key=likelihood)
        winner = rival if rival.likelihood - _MOVE_COST > centre.likelihood else centre
        if winner is best:
            break
        best = winner
    return best


def _refitted(candidate: Candidate, grid: CanonicalWindow, usual_box: np.ndarray) -> Box:
    """The window in which the candidate's mask would lie where the training objects do."""
    low, high = np.reshape(grid.extent(candidate.unary.window), (2, 2))
    found = low + relative_box(candidate.result.labels) * (high - low)
    size = (found[1] - found[0]) / (usual_box[1] - usual_box[0])
    window = (np.reshape(candidate.unary.window, (2, 2)) - low) / (high - low)
    return as_box(found[0] + (window - usual_box[0]) * size)
