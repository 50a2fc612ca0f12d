"""Multiscale Pb and gPb (Arbeláez, Maire, Fowlkes and Malik, 2011), with learned weights."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import cv2
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from learnseg._consistency import require
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.edges.detector import Detector
from learnseg.edges.examples import TrainingSet, line_up
from learnseg.edges.pb_cues import N_LOCAL_CUES, sample_cues, spectral_cue, strength, weighted_sums
from learnseg.features import suppress
from learnseg.features.gradients import blur
from learnseg.grouping.hierarchy import watershed_hierarchy
from learnseg.io import as_cache
from learnseg.io.feature_cache import CacheLike
from learnseg.labels import AREA_TARGETS, TARGETS, resolve_target
from learnseg.pixels import Example, InputFormat
from learnseg.pixels.examples import cut_into_tiles, hold_some
from learnseg.pixels.saveable import Saveable
from learnseg.pixels.tiles import map_in_tiles

_SIZE_POWER = 0.03
_TOLERANCE = 2.0
_SAMPLES_A_TILE = 5000

Samples = dict[str, np.ndarray]


class MultiscalePb(Detector, Saveable):
    """A weighted sum of half-disc gradients of lightness, colour and texture at three scales.

    `learnseg.load("pb")` has the weights learned from BSDS500.

    Parameters
    ----------
    target : {"auto", "lines", "outline", "regions"}
        What the labels mean.
    cache : folder or FeatureCache, optional
        Keeps the cues of training images.
    n_jobs : int or None

    Attributes
    ----------
    weights_ : (13,) array
        For lightness, a, b and textons, each from fine to coarse; then the bias.

    Examples
    --------
    >>> from learnseg.datasets import make_shapes
    >>> images, labels = make_shapes(2, 64, random_state=0)
    >>> MultiscalePb().fit(images, labels).detect(images[0]).shape
    (64, 64)
    """

    _FITTED: ClassVar[tuple[str, ...]] = ("target_", "input_format_", "weights_")

    def __init__(
        self, *, target: str = "auto", cache: CacheLike = None, n_jobs: int | None = -1
    ) -> None:
        self.target = target
        self.cache = cache
        self.n_jobs = n_jobs

    def fit(
        self, images: Sequence[Any], labels: Sequence[Any], ignore: Sequence[Any] | None = None
    ) -> Self:
        """Learn the weights by logistic regression; the arguments are those of `BEL.fit`."""
        self._check_parameters()
        images, labels, ignore = line_up(images, labels, ignore)
        target = resolve_target(labels, self.target)
        require(target not in AREA_TARGETS, 'Pb finds lines; for masks, pass target="outline"')
        data = TrainingSet(images, labels, ignore, target, InputFormat.of(images))
        tiles = (t for one in data.examples(_TOLERANCE, self.n_jobs) for t in cut_into_tiles(one))
        self._learn(hold_some(tiles, np.random.default_rng(0)))
        self.target_, self.input_format_ = target, data.input_format
        return self

    def _learn(self, examples: list[Example]) -> None:
        self.weights_ = self._regress(examples, sample_cues)

    def _regress(self, examples: list[Example], sampler: Callable[..., Samples]) -> np.ndarray:
        cache = as_cache(self.cache)

        def labelled_samples(example: Example) -> tuple[np.ndarray, np.ndarray]:
            compute = partial(sampler, example.image)
            found = cache.fetch(example.image, "pb", [sampler], compute) if cache else compute()
            usable = np.flatnonzero(example.labelled.ravel()[found["sites"]])
            usable = usable[:: len(usable) // _SAMPLES_A_TILE + 1]
            return found["cues"][usable], example.targets["marks"].ravel()[found["sites"][usable]]

        samples = track(thread_map(labelled_samples, examples, self.n_jobs), "Pb", len(examples))
        cues, targets = (np.concatenate(part, dtype=float) for part in zip(*samples, strict=True))
        require(targets.any(), "the labels must mark some edges of the images")
        return _logistic_weights(cues, targets)

    def _check_fitted_state(self) -> None:
        require(
            self.target_ in TARGETS and isinstance(self.input_format_, InputFormat), "bad state"
        )
        _check_weights(self.weights_, N_LOCAL_CUES)

    def _scored_target(self) -> str:
        return self.target_

    def _soft(self, image: Any, n_jobs: int | None) -> np.ndarray:
        check_is_fitted(self)
        self._check_parameters()
        return map_in_tiles(self._soft_tile, self.input_format_.prepare(image), n_jobs).clip(0, 1)

    def _soft_tile(self, pixels: np.ndarray, n_jobs: int) -> np.ndarray:
        (oriented,) = weighted_sums(pixels, [self.weights_], n_jobs)
        return strength(oriented, self.weights_)

    def _thinned(self, image: Any, soft: np.ndarray) -> np.ndarray:
        return suppress(soft, fade=2)


class GPb(MultiscalePb):
    """Multiscale Pb, plus the slopes of the eigenvectors that its contours give.

    `learnseg.load("gpb")` has the weights learned from BSDS500.

    Parameters
    ----------
    n_vectors : int
    regions : bool
        `detect` gives the closed borders of a watershed hierarchy, rather than the map's crests.
    target, cache, n_jobs
        As for `MultiscalePb`.

    Attributes
    ----------
    weights_ : (13,) array
        Those of the multiscale Pb that gives the eigenvectors.
    global_weights_ : (14,) array
        For the same cues, the spectral cue and the bias.
    """

    _FITTED = (*MultiscalePb._FITTED, "global_weights_")

    def __init__(
        self,
        *,
        n_vectors: int = 16,
        regions: bool = True,
        target: str = "auto",
        cache: CacheLike = None,
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(target=target, cache=cache, n_jobs=n_jobs)
        self.n_vectors = n_vectors
        self.regions = regions

    def _learn(self, examples: list[Example]) -> None:
        super()._learn(examples)
        sampler = partial(sample_cues, weights=self.weights_, n_vectors=self.n_vectors)
        self.global_weights_ = self._regress(examples, sampler)

    def _check_parameters(self) -> None:
        check_scalar(self.n_vectors, "n_vectors", Integral, min_val=1, max_val=64)

    def _check_fitted_state(self) -> None:
        super()._check_fitted_state()
        _check_weights(self.global_weights_, N_LOCAL_CUES + 1)

    def _soft_tile(self, pixels: np.ndarray, n_jobs: int) -> np.ndarray:
        weights = self.global_weights_
        local, oriented = weighted_sums(pixels, [self.weights_, weights], n_jobs)
        oriented += weights[-2] * spectral_cue(
            strength(local, self.weights_), self.n_vectors, n_jobs
        )
        return strength(oriented, weights)

    def _thinned(self, image: Any, soft: np.ndarray) -> np.ndarray:
        crests = super()._thinned(image, soft)
        if not self.regions:
            return crests
        # A border that only runs up to a strong line lies on its flank, but not on its crest.
        borders = (soft + cv2.dilate(crests, np.ones((3, 3), np.uint8))) / 2
        return watershed_hierarchy(blur(soft, 0.9), borders, _SIZE_POWER).boundaries


def _logistic_weights(cues: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """No weight may be negative, so that more contrast never means less boundary."""
    design = np.column_stack([cues, np.ones(len(cues))])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores, ridge = design @ weights, 0.05 * weights
        value = ((1 - targets) * scores - log_expit(scores)).sum() + ridge @ weights / 2
        return value / len(cues), ((expit(scores) - targets) @ design + ridge) / len(cues)

    bounds = [*[(0, None)] * cues.shape[1], (None, -0.5)]
    found = minimize(loss, np.append(np.ones(cues.shape[1]), -4), jac=True, bounds=bounds, tol=1e-9)
    return found.x.astype(np.float32)


def _check_weights(weights: np.ndarray, n_cues: int) -> None:
    fits = weights.shape == (n_cues + 1,) and weights.dtype == np.float32
    require(fits and np.isfinite(weights).all() and weights[-1] < 0, "bad weights")
