"""Multiscale Pb and gPb, with learned weights.

Arbeláez, Maire, Fowlkes and Malik, "Contour detection and hierarchical image segmentation", IEEE
TPAMI 2011. Each cue is an `(8, H, W)` float32 array, with a plane for each orientation.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from numbers import Integral
from typing import Any, ClassVar, Self

import cv2
import numpy as np
import scipy
from scipy import special
from sklearn.utils import check_scalar

from learnseg._checks import require
from learnseg._parallel import thread_count, thread_each, thread_map
from learnseg._progress import track
from learnseg.edges.detector import LearnedDetector
from learnseg.edges.training import LabelledImages
from learnseg.features.filters import blur, derivatives
from learnseg.features.gradients import Slopes
from learnseg.features.half_discs import half_discs, histogram_gradients, normal_angles, value_bins
from learnseg.features.suppression import suppress
from learnseg.features.textons import texton_map
from learnseg.features.views import brightness
from learnseg.grouping import intervening_contours, spectral_embedding
from learnseg.grouping.hierarchy import FULL_SHARE, FULL_SIZE, watershed_hierarchy
from learnseg.io import as_cache
from learnseg.io.cache import CacheLike
from learnseg.labels import AREA_TARGETS
from learnseg.pixels import Example
from learnseg.pixels.tiles import map_in_tiles
from learnseg.pixels.training import cut_into_tiles, hold_some

_NORMALS = normal_angles(8).astype(np.float32)
# Lightness, a, b and textons.
_RADII = ((3, 5, 10), (5, 10, 20), (5, 10, 20), (5, 10, 20))
_N_LOCAL_CUES = 12

_BINS = 25
_SOFTNESS = (2.0, 1.0, 1.0)
_TEXTONS = 32
_CONTOUR_GAIN = 1.8
_COLOUR_GAIN = 2.0  # Photographs use a small part of the range of a and b.

_SIZE_POWER = 0.03
_TOLERANCE = 2.0
_SAMPLES_A_TILE = 5000


def _multiscale_pb(planes: np.ndarray, weights: np.ndarray, n_jobs: int) -> np.ndarray:
    """Return mPb of an image's `_cue_planes`."""
    # 1. Cut a disc around each pixel in two, at eight orientations and three radii, and compare
    #    the halves' histograms of lightness, colour and textons. Add up these cues with weights.
    (oriented,) = _weighted_sums(planes, [weights], n_jobs)
    # 2. Take each pixel's best orientation.
    return _strength(oriented, weights)


def _global_pb(
    planes: np.ndarray, local_weights: np.ndarray, weights: np.ndarray, n_vectors: int, n_jobs: int
) -> np.ndarray:
    """Return gPb of an image's `_cue_planes`."""
    # 1. Add up the local cues twice: for mPb, and with gPb's own weights.
    local, oriented = _weighted_sums(planes, [local_weights, weights], n_jobs)
    # 2. Link nearby pixels unless an mPb contour runs between them. The eigenvectors of that graph
    #    change across the salient contours, so their slopes are one more cue.
    oriented += weights[-2] * _spectral_cue(_strength(local, local_weights), n_vectors, n_jobs)
    # 3. Take each pixel's best orientation.
    return _strength(oriented, weights)


class MultiscalePb(LearnedDetector):
    """A weighted sum of half-disc gradients of lightness, colour and texture at three scales.

    `learnseg.load("pb")` has the weights learned from BSDS500.

    Parameters
    ----------
    target : {"auto", "lines", "outline", "regions"}, default "auto"
        What the labels mean.
    working_size : "auto", int or None, default "auto"
        Detection shrinks a much larger image to this many pixels, and draws its lines at full size.
        "auto" is the size of BSDS500's images for the shipped models. For a model that you train
        it is None, which keeps every image's own scale.
    cache : folder or FeatureCache, optional
        Keeps the cues of training images.
    n_jobs : int or None, default -1
        Threads; -1 is every core.

    Attributes
    ----------
    weights_ : (13,) array
        For lightness, a, b and textons, each from fine to coarse; then the bias.

    References
    ----------
    Arbeláez, Maire, Fowlkes and Malik, "Contour detection and hierarchical image segmentation",
    IEEE TPAMI 2011.

    Examples
    --------
    >>> from learnseg.datasets import make_shapes
    >>> images, labels = make_shapes(2, 64, random_state=0)
    >>> MultiscalePb().fit(images, labels).detect(images[0]).shape
    (64, 64)
    """

    stored_name = "MultiscalePb"
    fitted_attributes: ClassVar[tuple[str, ...]] = ("target_", "input_format_", "weights_")

    def __init__(
        self,
        *,
        target: str = "auto",
        working_size: int | str | None = "auto",
        cache: CacheLike = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.target = target
        self.working_size = working_size
        self.cache = cache
        self.n_jobs = n_jobs

    def fit(  # type: ignore[override]
        self, images: Sequence[Any], labels: Sequence[Any], ignore: Sequence[Any] | None = None
    ) -> Self:
        """Learn the weights by logistic regression; the arguments are those of `BEL.fit`."""
        self.check_parameters()
        data = LabelledImages.of(images, labels, ignore, self.target)
        require(data.target not in AREA_TARGETS, 'Pb finds lines; for masks, pass target="outline"')
        tiles = (t for one in data.examples(_TOLERANCE, self.n_jobs) for t in cut_into_tiles(one))
        self._learn(hold_some(tiles, np.random.default_rng(0)))
        self._record_fit(data)
        return self

    def _learn(self, examples: list[Example]) -> None:
        self.weights_ = self._regress(examples)

    def _regress(self, examples: list[Example], **spectral: Any) -> np.ndarray:
        cache = as_cache(self.cache)

        def labelled_samples(example: Example) -> tuple[np.ndarray, np.ndarray]:
            compute = partial(_sample_cues, example.image, **spectral)
            found = cache.fetch(example.image, "pb", spectral, compute) if cache else compute()
            usable = np.flatnonzero(example.labelled.ravel()[found["sites"]])
            usable = usable[:: len(usable) // _SAMPLES_A_TILE + 1]
            return found["cues"][usable], example.targets["marks"].ravel()[found["sites"][usable]]

        samples = track(thread_map(labelled_samples, examples, self.n_jobs), "Pb", len(examples))
        cues, targets = (np.concatenate(part, dtype=float) for part in zip(*samples, strict=True))
        require(targets.any(), "the labels must mark some edges of the images")
        return _logistic_weights(cues, targets)

    def check_fitted_state(self) -> None:
        """Raise ValueError if the weights that a file gave are unusable."""
        super().check_fitted_state()
        _check_weights(self.weights_, _N_LOCAL_CUES)

    def soft_map(self, image: Any, n_jobs: int | None) -> np.ndarray:
        """Return the strength of each pixel's best orientation."""
        planes = _cue_planes(self._prepare(image), n_jobs)
        return map_in_tiles(self._soft_tile, planes, n_jobs).clip(0, 1)

    def _soft_tile(self, planes: np.ndarray, n_jobs: int) -> np.ndarray:
        return _multiscale_pb(planes, self.weights_, n_jobs)


class GPb(MultiscalePb):
    """Multiscale Pb, plus the slopes of the eigenvectors that its contours give.

    `learnseg.load("gpb")` has the weights learned from BSDS500.

    Parameters
    ----------
    n_vectors : int, default 16
        The number of eigenvectors.
    regions : bool, default True
        `detect` gives the closed borders of a watershed hierarchy, rather than the map's crests.
    target : {"auto", "lines", "outline", "regions"}, default "auto"
        What the labels mean.
    working_size : "auto", int or None, default "auto"
        Detection shrinks a much larger image to this many pixels, and draws its lines at full size.
        "auto" is the size of BSDS500's images for the shipped models. For a model that you train
        it is None, which keeps every image's own scale.
    cache : folder or FeatureCache, optional
        Keeps the cues of training images.
    n_jobs : int or None, default -1
        Threads; -1 is every core.

    Attributes
    ----------
    weights_ : (13,) array
        Those of the multiscale Pb that gives the eigenvectors.
    global_weights_ : (14,) array
        For the same cues, the spectral cue and the bias.

    References
    ----------
    Arbeláez, Maire, Fowlkes and Malik, "Contour detection and hierarchical image segmentation",
    IEEE TPAMI 2011.

    Examples
    --------
    >>> import learnseg
    >>> from skimage import data
    >>> learnseg.load("gpb").detect(data.chelsea()[:64, :64]).shape
    (64, 64)
    """

    stored_name = "GPb"
    fitted_attributes = (*MultiscalePb.fitted_attributes, "global_weights_")

    def __init__(
        self,
        *,
        n_vectors: int = 16,
        regions: bool = True,
        target: str = "auto",
        working_size: int | str | None = "auto",
        cache: CacheLike = None,
        n_jobs: int | None = -1,
    ) -> None:
        super().__init__(target=target, working_size=working_size, cache=cache, n_jobs=n_jobs)
        self.n_vectors = n_vectors
        self.regions = regions

    def _learn(self, examples: list[Example]) -> None:
        super()._learn(examples)
        self.global_weights_ = self._regress(
            examples, weights=self.weights_, n_vectors=self.n_vectors
        )

    def check_parameters(self) -> None:
        """Raise ValueError for a parameter out of range."""
        super().check_parameters()
        check_scalar(self.n_vectors, "n_vectors", Integral, min_val=1, max_val=64)

    def check_fitted_state(self) -> None:
        """Raise ValueError if the weights that a file gave are unusable."""
        super().check_fitted_state()
        _check_weights(self.global_weights_, _N_LOCAL_CUES + 1)

    def _soft_tile(self, planes: np.ndarray, n_jobs: int) -> np.ndarray:
        return _global_pb(planes, self.weights_, self.global_weights_, self.n_vectors, n_jobs)

    def adjustable_parameters(self) -> set[str]:
        return super().adjustable_parameters() | {"n_vectors", "regions"}

    def thin_map(self, image: Any, soft: np.ndarray) -> np.ndarray:
        """Return the borders of the map's watershed regions, or without `regions` its crests."""
        crests = super().thin_map(image, soft)
        if not self.regions:
            return crests
        # A border that only runs up to a strong line lies on its flank, but not on its crest.
        borders = (soft + cv2.dilate(crests, np.ones((3, 3), np.uint8))) / 2
        full_size = min(FULL_SHARE * soft.size, FULL_SIZE)
        return watershed_hierarchy(blur(soft, 0.9), borders, full_size, _SIZE_POWER).boundaries


def _weighted_sums(planes: np.ndarray, weights: list[np.ndarray], n_jobs: int) -> list[np.ndarray]:
    """The parabola fit is linear, so cues of one radius are added up before it."""
    shape = len(weights), len(_NORMALS), *planes.shape[:2]
    by_radius = {radius: np.zeros(shape, np.float32) for radii in _RADII for radius in radii}
    for index, (radius, cue) in enumerate(_local_cues(planes, n_jobs)):
        for total, some in zip(by_radius[radius], weights, strict=True):
            for plane, part in zip(total, cue, strict=True):  # One by one, they stay in the cache.
                plane += some[index] * part
    totals = np.zeros(shape, np.float32)

    def fit(turn: int) -> None:
        for radius, sums in by_radius.items():
            for total, some in zip(totals, sums, strict=True):
                total[turn] += _fit_parabola(some[turn], radius, turn)

    thread_each(fit, range(len(_NORMALS)), n_jobs)
    return list(totals)


def _cue_planes(pixels: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
    """Return a uint8 image's lightness, a, b and textons, which all its tiles must share."""
    grey = brightness(pixels)
    rgb = pixels if pixels.shape[2] == 3 else cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    lightness, *colours = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab))
    stretched = (cv2.addWeighted(c, _COLOUR_GAIN, c, 0, 128 * (1 - _COLOUR_GAIN)) for c in colours)
    return np.dstack([lightness, *stretched, texton_map(grey, _TEXTONS, 0.7, n_jobs)])


def _local_cues(planes: np.ndarray, n_jobs: int | None) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the radius and the half-disc gradients of each cue, before fitting."""
    bins = *(value_bins(_BINS, softness) for softness in _SOFTNESS), np.eye(_TEXTONS)
    cues = zip(cv2.split(planes), bins, _RADII, strict=True)
    # Two cues are under way at once, so that neither the caller nor a last strip idles a thread.
    at_once = min(thread_count(n_jobs), 2)

    def gradients(cue: tuple[np.ndarray, np.ndarray, int]) -> tuple[int, np.ndarray]:
        plane, members, radius = cue
        threads = -(-thread_count(n_jobs) // at_once)
        return radius, histogram_gradients(plane, members, half_discs(radius), threads)

    return thread_map(gradients, ((p, b, r) for p, b, radii in cues for r in radii), at_once)


def _fit_parabola(plane: np.ndarray, radius: int, turn: int) -> np.ndarray:
    """Replace each value with a parabola's, fitted across the edge, which joins double peaks."""
    return cv2.filter2D(plane, -1, _parabola_filters(max(radius // 2, 3))[turn])


@cache
def _parabola_filters(radius: int) -> list[np.ndarray]:
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    filters = []
    for cosine, sine in zip(np.cos(_NORMALS), np.sin(_NORMALS), strict=True):
        across, along = x * cosine + y * sine, y * cosine - x * sine
        inside = np.hypot(across / radius, along / max(radius / 4, 1.5)) <= 1.001
        weights = np.zeros(x.shape, np.float32)
        weights[inside] = np.linalg.pinv(np.vander(across[inside], 3))[-1]
        filters.append(weights)
    return filters


def _spectral_cue(local: np.ndarray, n_vectors: int, n_jobs: int | None) -> np.ndarray:
    """Add up the oriented slopes of a soft map's eigenvectors, each over its eigenvalue's root."""
    boundaries = np.minimum(_CONTOUR_GAIN * suppress(local, fade=0), 1)
    cue = np.zeros((len(_NORMALS), *boundaries.shape), np.float32)
    if min(boundaries.shape) < 2 or boundaries.max() < 0.01:
        return cue
    values, vectors = spectral_embedding(intervening_contours(boundaries), n_vectors + 1, n_jobs)

    def slopes_of(index: int) -> Slopes:
        spread = np.sqrt(values[index] + 1e-6) * max(np.ptp(vectors[index]), 1e-12)
        return derivatives(vectors[index] * np.float32(0.01 / spread), 1.0)

    def add_up(turn: int) -> None:
        cosine, sine = np.cos(_NORMALS[turn]), np.sin(_NORMALS[turn])
        for across, down in slopes:
            cue[turn] += np.abs(cv2.addWeighted(across, cosine, down, sine, 0))

    slopes = thread_each(slopes_of, range(1, len(values)), n_jobs)
    thread_each(add_up, range(len(cue)), n_jobs)
    return np.sqrt(cue, out=cue)


def _strength(oriented: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The best orientation's sum of cues in [0, 1]; about ½ at the regression's even odds."""
    return np.tanh(oriented.max(axis=0).clip(0) / (-2 * weights[-1]))


def _sample_cues(
    pixels: np.ndarray, weights: np.ndarray | None = None, n_vectors: int = 0
) -> dict[str, np.ndarray]:
    """Read each cue on the crests of their sum, at its best orientation. Weights add gPb's cue."""
    cues = [
        np.array([_fit_parabola(plane, radius, turn) for turn, plane in enumerate(cue)])
        for radius, cue in _local_cues(_cue_planes(pixels), 1)
    ]
    shares = np.ones(_N_LOCAL_CUES, np.float32) if weights is None else weights[:-1]
    total: Any = sum(share * cue for share, cue in zip(shares, cues, strict=True))
    if weights is not None:
        cues.append(_spectral_cue(_strength(total, weights), n_vectors, 1))
    crests = suppress(total.max(axis=0), fade=0) > 0
    rows, columns = crests.nonzero()
    best = total[:, rows, columns].argmax(axis=0)
    values = np.column_stack([cue[best, rows, columns] for cue in cues])
    return {"sites": np.flatnonzero(crests), "cues": values}


def _logistic_weights(cues: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """No weight may be negative, so that more contrast never means less boundary."""
    design = np.column_stack([cues, np.ones(len(cues))])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores, ridge = design @ weights, 0.05 * weights
        value = ((1 - targets) * scores - special.log_expit(scores)).sum() + ridge @ weights / 2
        return value / len(cues), ((special.expit(scores) - targets) @ design + ridge) / len(cues)

    bounds = [*[(0, None)] * cues.shape[1], (None, -0.5)]
    found = scipy.optimize.minimize(
        loss, np.append(np.ones(cues.shape[1]), -4), jac=True, bounds=bounds, tol=1e-9
    )
    return found.x.astype(np.float32)


def _check_weights(weights: np.ndarray, n_cues: int) -> None:
    fits = weights.shape == (n_cues + 1,) and weights.dtype == np.float32
    require(fits and np.isfinite(weights).all() and weights[-1] < 0, "bad weights")
