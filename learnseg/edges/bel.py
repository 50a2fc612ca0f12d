"""Boosted edge learning, and our extensions of it.

Dollár, Tu and Belongie, "Supervised learning of edges and object boundaries", CVPR 2006.

BEL decides whether a pixel lies on a boundary from the patch around it. It is told nothing about
edges: boosting picks, from thousands of Haar features of many views of the image, those that
predict the labels. `_boundary_map` lists the steps of detection, `BEL.fit` those of training, and
`stages.plan_stages` the architecture. `planning` prepares a fit, and `parameters` has the checks.

The paper has one stage, which classifies every pixel from upright features with a probabilistic
boosting tree. Our default classifies only the maxima of the gradient, turns the features with the
edge, uses gradient boosting, and adds a stage that sees the first one's map. With `start`, that
first stage is a small network.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import require
from learnseg._lazy import LazySequence
from learnseg.backbones import BackboneView, learn_view
from learnseg.boosting.pools import OneClassError
from learnseg.edges.detector import LearnedDetector
from learnseg.edges.parameters import (
    CUES,
    DRAWN_FEATURES,
    HELD_FEATURES,
    check_values,
    refuse_unused,
)
from learnseg.edges.planning import choose_sites, make_examples, plan_designs
from learnseg.edges.ridges import ridges_from_candidates, ridges_from_pixels
from learnseg.edges.training import LabelledImages, holdout_score
from learnseg.features.geometry import zoomed
from learnseg.io.cache import CacheLike, as_cache
from learnseg.labels import AREA_TARGETS, describe_target
from learnseg.persistence import read_estimator
from learnseg.pixels.blocks import WHOLE_VIEWS, lazy_limits, map_tiles
from learnseg.pixels.boosters import TableModel
from learnseg.pixels.classifier import PixelClassifier
from learnseg.pixels.contexts import ExternalFeatures
from learnseg.pixels.custom_views import (
    CustomView,
    ViewFunction,
    append_views,
    name_views,
    split_views,
)
from learnseg.pixels.importances import plot_features, view_importances
from learnseg.pixels.network import BoundaryNetwork
from learnseg.pixels.tiles import Tile, map_in_tiles, tiles, wide_tiles
from learnseg.pixels.training import train_classifier


def _boundary_map(bel: "BEL", tile: np.ndarray, n_jobs: int) -> np.ndarray:
    """Return the soft map of a uint8 image or a tile of one. `detect` then thins it."""
    cache, scales = as_cache(bel.cache), bel._scales()
    maps = []
    for scale in scales:
        # 1. Views are planes that each bring out one cue: brightness, colour, gradients and so on.
        #    The user's own and a backbone's are given; built-in ones are computed as they are read.
        image, given = split_views(zoomed(tile, scale), bel.custom_views_)
        if bel.view_:
            network = bel.view_.open(bel.backbone, bel.device, cache, bel.backbone_zoom)
            given |= bel.view_.tokens(network, image, n_jobs).given

        # 2. Each stage chooses its sites: every pixel, or the maxima of the gradient. It compares
        #    the means of boxes around each site, in the views and in the earlier stages' maps.
        #    Its booster turns these Haar features into the probability of a boundary there.
        found = bel.classifier_.probabilities(image, n_jobs, cache, given)

        # 3. The probabilities are blurred into ridges, whose crests are the lines.
        if bel.sites_ == "candidates":
            found = ridges_from_candidates(found, bel.closure, bel.closure_step, n_jobs=n_jobs)
        elif bel.target_ not in AREA_TARGETS:
            found = ridges_from_pixels(found, exact=bel.tolerance < 1)

        # 4. A small network, which makes other mistakes than the stages, may have a share.
        if bel.blend:
            rough = bel.blended_network_.rough_probabilities(image)
            found = cv2.addWeighted(found, 1 - bel.blend, rough, bel.blend, 0)
        maps.append(found if scale == 1 else cv2.resize(found, tile.shape[1::-1]))

    # 5. The scales are averaged.
    return maps[0] if len(maps) == 1 else np.mean(maps, axis=0)


logger = logging.getLogger("learnseg")

SHIPPED = Path(__file__).parents[1] / "shipped"

_VIEWS = ("grey", "colour", "gradients", "slopes", "spots", "histograms", "hues")
_FAR_CONTEXTS = (*CUES, "appearance")  # These depend on pixels at any distance.
_OUTLINE_SCALES = (0.75, 1.0, 1.3)


class BEL(LearnedDetector):
    """A detector of whatever its training labels mark.

    `BEL()` is the accurate configuration, `BEL.fast()` the quick one and `BEL.paper()` the
    published method. `fit` refuses a parameter that cannot apply, unless its value is that of one
    of these three. On a fitted model, `scales`, `working_size`, `closure`, `closure_step`,
    `backbone`, `backbone_zoom`, `device`, `n_jobs` and `cache` take effect at once, as does `blend`
    if it was above 0. Any other change needs another `fit`.

    Parameters
    ----------
    target : {"auto", "lines", "areas", "outline", "regions", "scribbles"}, default "auto"
        What the labels mean.
    views : sequence of str or callable, default all built-in ones but "gabor" and "canny"
        Names from `learnseg.features.VIEWS`, and functions of your own. A function gets the whole
        image as uint8, `(H, W)` if grey and otherwise `(H, W, C)`. It returns an `(H, W)` or
        `(H, W, K)` array of any real dtype and range. Pass it again to `learnseg.load`.
    sites : {"auto", "candidates", "all"}, default "auto"
        Classify maxima of the gradient, or every pixel. "auto" checks the labels.
    features : {"steered", "light", "upright"}, default "steered"
        Haar features that turn with the edge, the same from half as many boxes, or a random pool
        of upright ones.
    patch_size : int, default 50
        The side of the patch that upright features lie in.
    n_features : int, optional
        The size of the upright pool; 200,000 by default. Gradient boosting and scikit-learn's
        classifiers hold every feature of their samples, so they take 2,000, and no more.
    n_stages : int, default 2
        Each stage after the first also sees the map before it. From two up, classifying every
        pixel adds a stage at half resolution, and outlines add two that find the objects.
    cues : sequence of {"regions", "coarse-regions", "colours"}, default all three
        What else later stages learn about a candidate: the regions that it parts in a fine and a
        coarse hierarchy, and how rarely its two colours meet.
    settled : float, default 0.04
        Later stages skip the candidates whose probability is under this, and other sites under a
        quarter of it.
    booster : {"xgboost", "tree", "cascade", "adaboost"} or classifier, default "xgboost"
        A name gives settings that suit the amount of data. An instance, from `learnseg.boosting`
        or scikit-learn, is cloned for each stage. `save` cannot store scikit-learn's.
    booster_params : dict, optional
        Overrides the settings of a booster given by name.
    tolerance : float, default 2
        A candidate this many pixels from a labelled line is positive; other sites, at most one.
    augment : int, default 2
        The number of copies of each image: zoomed ones when sites are candidates, and for areas
        darker and brighter ones.
    closure : float, default 0.35
        The share of the map that comes from closed region borders, when sites are candidates.
    closure_step : {1, 2}, default 1
        Find those borders on every pixel, or more quickly on every second one.
    scales : sequence of float, optional
        Detection averages the maps of the image at these zooms. By default there are three for
        outlines learned from zoomed copies, and otherwise one.
    working_size : "auto", int or None, default "auto"
        Detection shrinks a much larger image to this many pixels, and draws its lines at full size.
        "auto" is the size of BSDS500's images for the shipped models. For a model that you train
        it is None, which keeps every image's own scale.
    holdout : float, default 0.1
        The share of the images on which a trial model is scored for `holdout_score_`; 0 skips the
        trial. The model itself learns from every label.
    start : {"edges", "edges-deep-fast"}, optional
        The first stage is that shipped model's network, which the model embeds. It suits lines in
        photographs. An edge that the network all but rules out is never classified.
    blend : float, default 0
        The share of the map that comes from the network of `edges`, which the model then embeds and
        the stages never see. Beside a backbone, 0.3 suits lines in photographs.
    backbone : str, path, callable or Backbone, optional
        A frozen network whose features are one more view; see `learnseg.backbones.Backbone`.
    backbone_zoom : float, optional
        Detection runs the backbone at this zoom, and not at the one that it was trained with. Its
        time grows with the square of the zoom.
    device : str, default "cpu"
        Where torch runs it.
    random_state : int, RandomState or None, default 0
    n_jobs : int or None, default -1
        Threads; -1 is every core. The result does not depend on it.
    cache : path or FeatureCache, optional
        Keeps the views of each image on disk, for later fits and detection. A function of your own
        is kept only if it has a `version` attribute, which you change whenever the function does.

    Attributes
    ----------
    target_ : str
    sites_ : {"candidates", "all"}
    view_importances_ : dict
    holdout_score_ : float or None
        The trial model's ODS, or pixel F1 for areas. None with under 8 unrelated images.
    seen_ : Fingerprints
        Of the training images.

    References
    ----------
    Dollár, Tu and Belongie, "Supervised learning of edges and object boundaries", CVPR 2006.

    Examples
    --------
    >>> from learnseg.datasets import make_shapes
    >>> images, labels = make_shapes(4, 64, random_state=0)
    >>> def saturation(image):
    ...     return np.ptp(image, axis=2)
    >>> bel = BEL.fast(views=("grey", saturation)).fit(images, labels)
    >>> bel.target_, bel.sites_, bel.detect(images[0]).shape
    ('lines', 'candidates', (64, 64))
    >>> sorted(bel.view_importances_)
    ['grey', 'saturation']
    """

    stored_name = "BEL"
    stored_version = 2
    fitted_attributes = (
        "target_",
        "input_format_",
        "classifier_",
        "holdout_score_",
        "view_",
        "custom_views_",
        "blended_network_",
    )

    def __init__(
        self,
        *,
        target: str = "auto",
        views: Sequence[str | ViewFunction] = _VIEWS,
        sites: str = "auto",
        features: str = "steered",
        patch_size: int = 50,
        n_features: int | None = None,
        n_stages: int = 2,
        cues: Sequence[str] = CUES,
        settled: float = 0.04,
        booster: Any = "xgboost",
        booster_params: Mapping[str, Any] | None = None,
        tolerance: float = 2.0,
        augment: int = 2,
        closure: float = 0.35,
        closure_step: int = 1,
        scales: Sequence[float] | None = None,
        working_size: int | str | None = "auto",
        holdout: float = 0.1,
        start: str | None = None,
        blend: float = 0.0,
        backbone: Any = None,
        backbone_zoom: float | None = None,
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
        self.working_size = working_size
        self.holdout = holdout
        self.start = start
        self.blend = blend
        self.backbone = backbone
        self.backbone_zoom = backbone_zoom
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.cache = cache

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """Return the published method: upright Haar features at every pixel, and one boosting tree.

        Parameters
        ----------
        **overrides
            Any parameters of `BEL`.
        """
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
        """Return the quick configuration, with fewer features and trees.

        Parameters
        ----------
        **overrides
            Any parameters of `BEL`.
        """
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

    def fit(  # type: ignore[override]
        self, images: Sequence[Any], labels: Sequence[Any], ignore: Sequence[Any] | None = None
    ) -> Self:
        """Learn from images and their labels. The logger "learnseg" says what it decides.

        Parameters
        ----------
        images : sequence of (H, W) or (H, W, C) arrays
        labels : sequence
            For each image an `(H, W)` array, or a list with one for each annotator.
        ignore : sequence, optional
            For each image None, or a mask of the pixels to leave out.

        Returns
        -------
        self
        """
        self.check_parameters()

        # 1. Find out what the labels mean and where they lie.
        data = LabelledImages.of(images, labels, ignore, self.target)
        logger.info(describe_target(data.target))
        on_candidates = choose_sites(self, data)
        refuse_unused(self, data.target, on_candidates)
        seed = check_random_state(self.random_state).randint(2**31)

        # Learn from every label. A copy then learns from some images, to be scored on others.
        self._learn(data, on_candidates, seed)
        trial = partial(copy(self)._learn, on_candidates=on_candidates, seed=seed)
        self.holdout_score_ = holdout_score(trial, data, self.holdout, seed, self.n_jobs)
        return self

    def _learn(self, data: LabelledImages, on_candidates: bool, seed: int) -> Self:
        cache = as_cache(self.cache)

        # 2. Learn the range of each of the user's views.
        pixels = LazySequence(lambda index: data.read(index)[0], range(len(data)))
        functions = name_views(self.views).items()
        custom = tuple(CustomView.fit(name, one, pixels, cache) for name, one in functions)

        # 3. Make the examples: tiles and zoomed copies, with the answer wanted at each pixel.
        rng = np.random.default_rng(seed)
        examples = make_examples(self, data, custom, on_candidates, rng)

        # 4. Reduce a backbone's features to one more view.
        view = None
        if self.backbone is not None:
            view, tokens = learn_view(self.backbone, examples, self.device, cache, rng, self.n_jobs)
            pairs = zip(examples, tokens, strict=True)
            examples = [replace(one, given={**one.given, **own.given}) for one, own in pairs]

        # 5. Boost each stage in turn. It keeps only the features that its booster chose.
        given = _contexts(custom, view)
        plan = list(plan_designs(self, data, examples, given, on_candidates, seed))
        start = shipped_network(self.start) if self.start else None
        try:
            classifier = train_classifier(examples, plan, rng, self.n_jobs, cache, start)
        except OneClassError as error:
            sites = "edge candidates" if on_candidates else "labelled pixels"
            raise ValueError(f"the labels must mark some of the {sites}, but not all") from error

        self.classifier_, self.view_, self.custom_views_ = classifier, view, custom
        self.blended_network_: Any = shipped_network("edges") if self.blend else None
        self._record_fit(data)
        return self

    def soft_map(self, image: Any, n_jobs: int | None) -> np.ndarray:
        """Return the probability of a boundary, or for areas of the inside, at each pixel."""
        pixels, functions = self._prepare(image), filter(callable, self.views)
        pixels = append_views(pixels, self.custom_views_, functions, as_cache(self.cache))
        soft = map_in_tiles(partial(_boundary_map, self), pixels, n_jobs, self.tiles(pixels.shape))
        return soft.clip(0, 1, out=soft)

    def _lazy_map(self, image: Any, thin: bool, reason: str = "") -> Any:
        """`soft_map` and `thin_map` on the same tiles of a Dask array."""
        self._check_ready()
        if self.custom_views_:
            reason = WHOLE_VIEWS
        elif self.working_zoom(image.shape) < 1:
            reason = "this model shrinks photographs; use working_size=None or --native-scale"
        if reason:
            return super()._lazy_map(image, thin, reason)

        def soft_tile(block: np.ndarray, limits: Any) -> np.ndarray:
            return _boundary_map(self, self.input_format_.prepare(block, limits), 1)

        def finish(soft: np.ndarray) -> np.ndarray:
            return self.thin_map(None, soft.clip(0, 1)) if thin else soft.clip(0, 1)

        limits = lazy_limits(self.input_format_, image)
        return map_tiles(soft_tile, image, self.tiles(image.shape), [limits], blend=finish)

    def tiles(self, shape: tuple[int, ...]) -> list[Tile]:
        """Return the tiles in which an image of `shape` is detected."""
        read = (one for stage in self.classifier_.stages for one in stage.design.features.contexts)
        # A backbone's features and upright ones take too much memory for a wide tile.
        is_light = self.view_ is None and self.features != "upright"
        looks_far = any(one in _FAR_CONTEXTS for one in read)
        return wide_tiles(shape) if is_light and looks_far else tiles(shape)

    def thin_map(self, image: Any, soft: np.ndarray) -> np.ndarray:
        """Return the crests of a map of lines, and a map of areas as it is."""
        return soft if self.target_ in AREA_TARGETS else super().thin_map(image, soft)

    @property
    def pretrained(self) -> bool:
        """Whether the model has a backbone, or a network that learned from one."""
        return super().pretrained or self.start == "edges-deep-fast"

    @property
    def sites_(self) -> str:
        """Which pixels the last stage classifies: "candidates" or "all"."""
        on_candidates = self.classifier_.stages[-1].design.siting == "candidates"
        return "candidates" if on_candidates else "all"

    @property
    def view_importances_(self) -> dict[str, float]:
        """Each view's share in the model's decisions, largest first; the shares add up to one.

        A function goes by its name, and a backbone by "backbone". A share is the variance that the
        splits on that view add to the scores of all stages, if each split halved its samples. For
        a scikit-learn classifier, it is what shuffling each feature does to the probabilities.
        """
        check_is_fitted(self)
        return view_importances(self.classifier_.stages)

    def plot_features(self, n_features: int = 12, stage: int = 0, ax: Any = None) -> Any:
        """Draw the Haar features that the model uses most.

        Each panel shows a feature's boxes around the site, which is the cross. Red boxes are
        compared with blue ones; of several red ones alone, the least or greatest mean counts. For
        steered features the edge is vertical, with its brighter side on the right. The title gives
        the view, the feature's share and the panel's width.

        Parameters
        ----------
        n_features : int, default 12
        stage : int, default 0
            The first stage reads only views. Later ones also read the maps before them.
        ax : matplotlib Axes, optional
            By default those of a new figure.

        Returns
        -------
        matplotlib Axes

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import learnseg
        >>> ax = learnseg.load("edges-fast").plot_features(8, ax=Figure().subplots())
        >>> len(ax.texts)
        8
        """
        check_is_fitted(self)
        stages = self.classifier_.stages
        check_scalar(stage, "stage", Integral, min_val=-len(stages), max_val=len(stages) - 1)
        return plot_features(stages[stage], n_features, ax)

    # Parameters

    def check_parameters(self) -> None:
        """Raise ValueError for a parameter of the wrong kind or out of range."""
        super().check_parameters()
        check_values(self)

    @staticmethod
    def _presets() -> tuple["BEL", ...]:
        return BEL(), BEL.fast(), BEL.paper()

    def adjustable_parameters(self) -> set[str]:
        names = super().adjustable_parameters() | {"scales"}
        if self.sites_ == "candidates":
            names |= {"closure", "closure_step"}
        if self.blended_network_:
            names.add("blend")
        if self.view_:
            names.add("backbone_zoom")
        if self.view_ and self.view_.accepts(self.backbone):
            names |= {"backbone", "device"}
        return names

    def _scales(self) -> Sequence[float]:
        zoomed_outlines = self.target_ == "outline" and self.sites_ == "candidates" and self.augment
        return self.scales or (_OUTLINE_SCALES if zoomed_outlines else (1.0,))

    # Model files

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `learnseg.load` reads.

        The file holds no code. Pass view functions to `load` again, and use pickle for a model
        with a scikit-learn classifier.

        Parameters
        ----------
        path : str or path
        """
        check_is_fitted(self)
        for model in (stage.model for stage in self.classifier_.stages):
            if isinstance(model, TableModel):
                raise TypeError(
                    f"a model file cannot hold a {type(model.classifier).__name__}, only the "
                    "boosters of learnseg.boosting. Nothing was written; pickle this model instead."
                )
        super().save(path)

    @classmethod
    def migrate(cls, parameters: dict[str, Any], state: Any, version: int) -> tuple[dict, Any]:
        """Read version 1, which had no view functions and kept an `n_features` that it ignored."""
        size, upright = parameters.get("n_features", 0), parameters.get("features") == "upright"
        capped = upright and parameters.get("booster") == "xgboost" and size > HELD_FEATURES
        if capped or not upright or size == DRAWN_FEATURES:
            parameters["n_features"] = None
        return parameters, state and {**state, "custom_views_": ()}

    def check_fitted_state(self) -> None:
        """Raise ValueError if the attributes that a file gave do not go together."""
        super().check_fitted_state()
        require(isinstance(self.view_, BackboneView | None), "bad backbone")
        require(isinstance(self.classifier_, PixelClassifier), "bad classifier")
        require(all(isinstance(one, CustomView) for one in self.custom_views_), "bad views")
        require(self.backbone is not None or self.view_ is None, "its backbone is not named")
        require(bool(self.start) == bool(self.classifier_.start), "its network is not named")
        require(isinstance(self.blended_network_, BoundaryNetwork | None), "bad network")
        require(self.blended_network_ or not self.blend, "it has no network to blend")
        given = _contexts(self.custom_views_, self.view_)
        for stage in self.classifier_.stages:
            stage.check_inputs(self.input_format_.n_channels, given)

    def attach(self, supplied: Mapping[str, Any]) -> set[str]:
        """Take back the functions that a file cannot hold; views of the same names in any order."""
        if names := [view.name for view in self.custom_views_]:
            views = supplied.get("views") or ()
            given = name_views([views] if callable(views) else views)
            require(
                len(given) == len(names),
                f"the model needs its view functions, {', '.join(names)}, but got "
                f"{', '.join(given) or 'none'}; use load(path, views=[{', '.join(names)}])",
            )
            order = names if set(names) == set(given) else given
            supplied = {**supplied, "views": [given[name] for name in order]}
        return super().attach(supplied)

    def check_functions(self) -> None:
        """Raise ValueError unless the views and the backbone behave as they did in training."""
        for view, function in zip(self.custom_views_, filter(callable, self.views), strict=True):
            view.check(function)
        if self.view_:
            self.view_.open(self.backbone, self.device)


def shipped_network(name: str) -> BoundaryNetwork:
    """Return the network of a shipped detector."""
    return read_estimator(SHIPPED / f"{name}.h5").classifier_.start


def _contexts(custom: Sequence[CustomView], view: BackboneView | None) -> list[ExternalFeatures]:
    return [one.context for one in (*custom, view) if one]
