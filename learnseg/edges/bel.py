"""Boosted edge learning (Dollár, Tu and Belongie, 2006), and our extensions of it.

From a classifier's verdicts on pixels to smooth ridges whose crests are the lines.
"""

import logging
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Self

import cv2
import numpy as np
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import require
from learnseg.backbones import BackboneView
from learnseg.edges.detector import Detector
from learnseg.edges.training import Holdout, LabelledImages, line_up, train_stages
from learnseg.features import suppress
from learnseg.features.filters import blur
from learnseg.features.geometry import zoomed
from learnseg.grouping import segment_regions
from learnseg.io.cache import CacheLike, as_cache
from learnseg.labels import AREA_TARGETS, TARGETS, describe_target, resolve_target
from learnseg.pixels import InputFormat, Saveable
from learnseg.pixels.boosters import BOOSTERS
from learnseg.pixels.classifier import PixelClassifier
from learnseg.pixels.tiles import map_in_tiles

logger = logging.getLogger("learnseg")

_CUES = ("regions", "coarse-regions", "colours")
_OUTLINE_SCALES = (0.75, 1.0, 1.3)


class BEL(Detector, Saveable):
    """A detector of whatever its training labels mark.

    `BEL()` is the accurate configuration, `BEL.fast()` the quick one and `BEL.paper()` the
    published method.

    Parameters
    ----------
    target : {"auto", "lines", "areas", "outline", "regions", "scribbles"}
        What the labels mean.
    views : sequence of str
        Names from `learnseg.features.VIEWS`.
    sites : {"auto", "candidates", "all"}
        Classify maxima of the gradient, or every pixel. "auto" checks the labels.
    features : {"steered", "light", "upright"}
        Haar features that turn with the edge, the same from half as many boxes, or a random pool
        of upright ones.
    patch_size, n_features : int
        The patch and the size of the upright pool.
    n_stages : int
        Each stage after the first also sees the map before it. From two up, classifying every
        pixel adds a stage at half resolution, and outlines add two that find the objects.
    cues : sequence of {"regions", "coarse-regions", "colours"}
        What else later stages learn about a candidate: the regions that it parts in a fine and a
        coarse hierarchy, and how rarely its two colours meet.
    settled : float
        Later stages skip the candidates whose probability is under this, and other sites under a
        quarter of it.
    booster : {"xgboost", "tree", "cascade", "adaboost"}
    booster_params : dict, optional
        Overrides the booster's settings, which otherwise follow the amount of data.
    tolerance : float
        A candidate this many pixels from a labelled line is positive; other sites, at most one.
    augment : int
        The number of zoomed copies of each image, when sites are candidates.
    closure : float
        The share of the map that comes from closed region borders, when sites are candidates.
    closure_step : {1, 2}
        Find those borders on every pixel, or more quickly on every second one.
    scales : sequence of float, optional
        Detection averages the maps of the image at these zooms. By default there are three for
        outlines learned from zoomed copies, and otherwise one.
    holdout : float
        The share of the labels kept back from training for `holdout_score_`; 0 for none.
    backbone : str, path, callable or Backbone, optional
        A frozen network whose features are one more view; see `learnseg.backbones.Backbone`.
    device : str
        Where torch runs it.
    random_state : int, RandomState or None
    n_jobs : int or None
        Threads; -1 is every core. The result does not depend on it.
    cache : path or FeatureCache, optional
        Keeps the views of each image on disk, for later fits and detection. The result does not
        depend on it either, and model files hold neither.

    Attributes
    ----------
    target_ : str
    sites_ : {"candidates", "all"}
    holdout_score_ : float or None
        ODS, or pixel F1 for areas.

    Examples
    --------
    >>> from learnseg.datasets import make_shapes
    >>> images, labels = make_shapes(4, 64, random_state=0)
    >>> bel = BEL.fast().fit(images, labels)
    >>> bel.target_, bel.sites_, bel.detect(images[0]).shape
    ('lines', 'candidates', (64, 64))
    """

    _FITTED = ("target_", "input_format_", "classifier_", "holdout_score_", "view_")

    def __init__(
        self,
        *,
        target: str = "auto",
        views: Sequence[str] = (
            "grey",
            "colour",
            "gradients",
            "slopes",
            "spots",
            "histograms",
            "hues",
        ),
        sites: str = "auto",
        features: str = "steered",
        patch_size: int = 50,
        n_features: int = 200_000,
        n_stages: int = 2,
        cues: Sequence[str] = _CUES,
        settled: float = 0.04,
        booster: str = "xgboost",
        booster_params: Mapping[str, Any] | None = None,
        tolerance: float = 2.0,
        augment: int = 2,
        closure: float = 0.35,
        closure_step: int = 1,
        scales: Sequence[float] | None = None,
        holdout: float = 0.1,
        backbone: Any = None,
        device: str = "cpu",
        random_state: Any = 0,
        n_jobs: int | None = -1,
        cache: CacheLike = None,
    ) -> None:
        self.target = target
        self.views = views
        self.sites = sites
        self.features = features
        self.patch_size = patch_size
        self.n_features = n_features
        self.n_stages = n_stages
        self.cues = cues
        self.settled = settled
        self.booster = booster
        self.booster_params = booster_params
        self.tolerance = tolerance
        self.augment = augment
        self.closure = closure
        self.closure_step = closure_step
        self.scales = scales
        self.holdout = holdout
        self.backbone = backbone
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.cache = cache

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The published method: upright Haar features at every pixel, and one boosting tree."""
        published = cls(
            views=("grey", "colour", "gradients", "slopes", "gabor", "canny", "histograms"),
            sites="all",
            features="upright",
            n_stages=1,
            cues=(),
            booster="tree",
            tolerance=0.0,
            augment=0,
            closure=0.0,
        )
        return published.set_params(**overrides)

    @classmethod
    def fast(cls, **overrides: Any) -> Self:
        """The quick configuration: fewer views, features and trees."""
        quick = cls(
            features="light",
            cues=(),
            settled=0.09,
            booster_params={"n_trees": 130, "learning_rate": 0.15, "feature_budget": 112},
            closure=0.3,
            closure_step=2,
            scales=(1.0,),
        )
        if overrides.get("booster", "xgboost") != "xgboost":
            quick.booster_params = None
        return quick.set_params(**overrides)

    def fit(
        self, images: Sequence[Any], labels: Sequence[Any], ignore: Sequence[Any] | None = None
    ) -> Self:
        """Learn from images and their labels. The logger "learnseg" says what it decides.

        Parameters
        ----------
        images : sequence of (H, W) or (H, W, C) arrays
        labels : sequence
            For each image an `(H, W)` array, or a list with one an annotator.
        ignore : sequence, optional
            For each image None, or a mask of the pixels to leave out.
        """
        self._check_parameters()
        as_cache(self.cache)  # Refuse a bad one before reading any image.
        images, labels, ignore = line_up(images, labels, ignore)
        target = resolve_target(labels, self.target)
        logger.info(describe_target(target))
        data = LabelledImages(images, labels, ignore, target, InputFormat.of(images))
        seed = check_random_state(self.random_state).randint(2**31)
        holdout = Holdout(data, self.holdout, np.random.default_rng(seed), self.n_jobs)
        self.classifier_, self.view_ = train_stages(self, data, holdout, seed)
        self.target_, self.input_format_ = target, data.input_format
        self.holdout_score_ = holdout.score(self.detect) if self.holdout else None
        return self

    @property
    def sites_(self) -> str:
        on_candidates = self.classifier_.stages[-1].design.siting == "candidates"
        return "candidates" if on_candidates else "all"

    def _check_fitted_state(self) -> None:
        require(self.target_ in TARGETS, "unknown target")
        require(isinstance(self.view_, BackboneView | None), "bad backbone")
        require(isinstance(self.classifier_, PixelClassifier), "bad classifier")
        require(isinstance(self.input_format_, InputFormat), "bad input format")
        require(self.backbone is not None or self.view_ is None, "its backbone is not named")
        given = [self.view_.context] if self.view_ else []
        for stage in self.classifier_.stages:
            stage.check_inputs(self.input_format_.n_channels, given)

    def _check_backbone(self) -> None:
        if self.view_:
            self.view_.open(self.backbone, self.device)

    def _check_parameters(self) -> None:
        for name, choices in {
            "sites": ("auto", "candidates", "all"),
            "booster": BOOSTERS,
            "features": ("steered", "light", "upright"),
        }.items():
            value = getattr(self, name)
            require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}")
        scales = (1.0,) if self.scales is None else self.scales
        for name, items in {"views": self.views, "cues": self.cues, "scales": scales}.items():
            require(isinstance(items, list | tuple), f"{name} must be a list")
        require(set(self.cues) <= set(_CUES), f"cues must be among {', '.join(_CUES)}")
        require(isinstance(self.booster_params, dict | None), "booster_params must be a dict")
        check_scalar(self.n_stages, "n_stages", Integral, min_val=1, max_val=8)
        check_scalar(self.augment, "augment", Integral, min_val=0, max_val=16)
        check_scalar(self.tolerance, "tolerance", Real, min_val=0, max_val=16)
        check_scalar(self.settled, "settled", Real, min_val=0, max_val=0.4)
        check_scalar(self.closure, "closure", Real, min_val=0, max_val=1)
        check_scalar(self.closure_step, "closure_step", Integral, min_val=1, max_val=2)
        check_scalar(self.holdout, "holdout", Real, min_val=0, max_val=0.5)
        require(scales, "scales is empty")
        require(len(scales) <= 16, "there are more than 16 scales")
        for scale in scales:
            check_scalar(scale, "each of scales", Real, min_val=0.125, max_val=2)
        reals = self.tolerance, self.settled, self.closure, self.holdout, *scales
        require(not np.isnan(reals).any(), "a parameter is NaN")

    def _scored_target(self) -> str:
        return self.target_

    def soft_map(self, image: Any, n_jobs: int | None) -> np.ndarray:
        check_is_fitted(self)
        self._check_parameters()
        soft = map_in_tiles(self._soft_tile, self.input_format_.prepare(image), n_jobs)
        return soft.clip(0, 1, out=soft)

    def thin_map(self, image: Any, soft: np.ndarray) -> np.ndarray:
        return soft if self.target_ in AREA_TARGETS else suppress(soft, fade=2)

    def _soft_tile(self, pixels: np.ndarray, n_jobs: int) -> np.ndarray:
        total = np.zeros(pixels.shape[:2], np.float32)
        zoomed_outlines = self.target_ == "outline" and self.sites_ == "candidates" and self.augment
        scales = self.scales or (_OUTLINE_SCALES if zoomed_outlines else (1.0,))
        cache = as_cache(self.cache)
        for scale in scales:
            image, given = zoomed(pixels, scale), {}
            if self.view_:
                network = self.view_.open(self.backbone, self.device, cache)
                given = self.view_.tokens(network, image, n_jobs).given
            found = self.classifier_.probabilities(image, n_jobs, cache, given)
            if self.sites_ == "candidates":
                found = ridges_from_candidates(found, self.closure, self.closure_step)
            elif self.target_ not in AREA_TARGETS:
                found = ridges_from_pixels(found, exact=self.tolerance < 1)
            total += cv2.resize(found, total.shape[::-1])
        return total / np.float32(len(scales))


def ridges_from_candidates(verdicts: np.ndarray, closure: float, step: int) -> np.ndarray:
    """Blur verdicts that are zero off the candidates, and mix in the closed borders they imply.

    The borders are found on every `step`-th pixel.
    """
    # Dividing by the density makes a slanted line as high as a straight one, which fills a third.
    density = blur((verdicts > 0).astype(np.float32), 1)
    ridges = blur(verdicts, 1) / np.maximum(density, np.float32(0.33), out=density)
    if not closure:
        return ridges
    sigma = step**-0.75
    borders = blur(segment_regions(ridges[::step, ::step].clip(0, 1)).boundaries, sigma)
    # A border lies at its pixel's lower right corner.
    enlarging = np.array([[step, 0, step // 2], [0, step, step // 2]], float)
    if step > 1:
        borders = cv2.warpAffine(borders, enlarging, ridges.shape[::-1])
    return cv2.addWeighted(ridges, 1 - closure, borders, closure * np.sqrt(2 * np.pi) * sigma, 0)


def ridges_from_pixels(verdicts: np.ndarray, exact: bool) -> np.ndarray:
    """Blur verdicts on every pixel. `exact` ones are about that very pixel, not a line nearby."""
    ridges = blur(verdicts, 1)
    if not exact:
        return ridges
    # An annotator's line could be on any of about five pixels across the ridge.
    missed = 1 - ridges
    return 1 - missed * np.square(np.square(missed))
