"""Touching objects and closed cells, learned from a few labelled images.

A pixel model tells the background, objects' cores and rims, and the contacts between objects. A
watershed cuts the foreground into fragments, and a second model merges those into objects.
`InstanceSegmenter.fit` lists the steps of training.
"""

import logging
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Self

import cv2
import numpy as np
from scipy import ndimage
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import (
    check_image,
    check_sequence,
    is_lazy,
    masking_nan,
    missing_pixels,
    paired,
    require,
)
from learnseg._lazy import LazySequence
from learnseg._parallel import one_blas_thread
from learnseg.features.geometry import zoomed
from learnseg.fingerprints import Fingerprints, check_score
from learnseg.instances.crowding import crowd
from learnseg.instances.merging import Merger, fit_merger
from learnseg.instances.zones import BACKGROUND, N_ZONES, cell_zones, object_zones
from learnseg.io.cache import CacheLike
from learnseg.io.legend import VOID, with_void
from learnseg.labels.objects import OBJECT_TARGETS, read_objects
from learnseg.metrics.instances import count_instances, pool_instances, stack_counts
from learnseg.persistence import Saveable
from learnseg.pixels.blocks import number_objects
from learnseg.pixels.custom_views import ViewFunction
from learnseg.pixels.tiles import busiest_extent
from learnseg.semantic.copies import known_labels
from learnseg.semantic.segmenter import SemanticSegmenter

logger = logging.getLogger("learnseg")

# At most so many images get a crowded copy, and as many are mapped for the merger.
_MOST_COPIED = 16
# The merger also sees a part of each at these sizes.
_ZOOMS, _ZOOMED_SIDE = (0.7, 1.5, 2.2), 400
# It sees membranes fade under noise, as a share of the image's deviation, its grain, and blur.
_SPOILINGS = ((0.5, 1.2, 0.3), (0.8, 0.3, 1.5))
# The pixel model sees objects at half to twice their size. A membrane keeps its width.
_LOG_ZOOM = {"objects": 0.7, "membranes": 0.25}
# These are the pixel model's, and may change after fit.
_OF_THE_MACHINE = ("backbone", "device", "cache", "n_jobs")


class InstanceSegmenter(Saveable):
    """Finds and numbers objects that may touch, or the cells between membranes.

    It chooses every threshold itself, on maps from models that did not see the image's labels.

    Parameters
    ----------
    target : {"auto", "objects", "membranes"}, default "auto"
        What the labels show. Objects are ids, colours or the pieces of a mask, on a background.
        Membranes are lines around cells, or the gaps between their ids, and then every pixel of a
        result is in a cell.
    unlabelled : number, colour or None, default None
        The value of the pixels that nobody labelled. Elsewhere, every object must be marked.
    views : sequence of callable, default ()
    effort : float, default 1
    backbone : str, path, callable or Backbone, optional
    device : str, default "cpu"
    cache : path or FeatureCache, optional
        These five are the pixel model's; see `SemanticSegmenter`.
    random_state : int, RandomState or None, default 0
    n_jobs : int or None, default -1
        Threads; -1 is every core. The result does not depend on it.

    Attributes
    ----------
    target_ : {"objects", "membranes"}
    zones_ : SemanticSegmenter
        The pixel model. Its classes are 0 background, 1 core, 2 rim and 3 contact.
    merger_ : learnseg.instances.merging.Merger

    References
    ----------
    Caicedo et al., "Evaluation of deep learning strategies for nucleus segmentation in fluorescence
    images", Cytometry A, 2019.

    Nunez-Iglesias, Kennedy, Parag, Shi and Chklovskii, "Machine learning of hierarchical clustering
    to segment 2D and 3D images", PLoS ONE, 2013.

    Examples
    --------
    >>> from learnseg.datasets import make_cells
    >>> images, ids = make_cells(3, 96, random_state=0)
    >>> model = InstanceSegmenter(effort=0.05).fit(images[:2], ids[:2])
    >>> cells = model.segment(images[2])
    >>> cells.shape, cells.dtype
    ((96, 96), dtype('int32'))
    """

    stored_name = "InstanceSegmenter"
    fitted_attributes = ("target_", "zones_", "merger_")

    def __init__(
        self,
        *,
        target: str = "auto",
        unlabelled: Any = None,
        views: Sequence[ViewFunction] = (),
        effort: float = 1.0,
        backbone: Any = None,
        device: str = "cpu",
        cache: CacheLike = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.target = target
        self.unlabelled = unlabelled
        self.views = views
        self.effort = effort
        self.backbone = backbone
        self.device = device
        self.cache = cache
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self, images: Sequence[Any], labels: Sequence[Any], ignore: Sequence[Any] | None = None
    ) -> Self:
        """Learn from images and their labels. The logger "learnseg" says what it decides.

        Parameters
        ----------
        images : sequence of (H, W) or (H, W, C) arrays
            Of any type. Pixels that are NaN or masked are left out.
        labels : sequence
            For each image its ids, a mask, a list with one mask an object, or its membranes.
        ignore : sequence, optional
            For each image None, or a mask of the pixels to leave out.

        Returns
        -------
        self
        """
        self.check_parameters()
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))

        # 1. Number the objects.
        images, ids, target = self._read(images, labels, ignore, self.target)
        logger.info("The labels are taken as %s.", OBJECT_TARGETS[target])
        marked = [index for index, one in enumerate(ids) if one.max() > 0]
        require(marked, "the labels hold no object")

        # 2. Learn the zones of pixels, also on copies in which more objects touch.
        zones = self._main_zones(images, ids, target, rng)

        # 3. Map each half of the images with a model of the other half.
        maps: list[tuple[np.ndarray, np.ndarray]] = []
        one, other = _halves(images, ids, marked, rng)
        for seen, unseen in (one, other), (other, one):
            model = self._fit_zones(*seen, target, self.effort / 5, rng) or zones
            for image, wanted in islice(zip(*unseen, strict=True), _MOST_COPIED // 2):
                maps += _held_out_maps(model, image, wanted, target, rng)

        # 4. Learn to merge fragments on those maps, which are as imperfect as a new image's.
        with one_blas_thread():
            merger = fit_merger(maps, rng)
        self.target_, self.zones_, self.merger_ = target, zones, merger
        self.seen_ = Fingerprints.of(images, self.n_jobs)
        return self

    def refit_zones(
        self, images: Sequence[Any], labels: Sequence[Any], ignore: Sequence[Any] | None = None
    ) -> Self:
        """After a correction of the labels, learn the pixel model again and keep the merging.

        Parameters
        ----------
        images, labels, ignore
            As for `fit`, which takes several times as long.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        self.check_unchanged()
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        images, ids, target = self._read(images, labels, ignore, self.target_)
        self.zones_ = self._main_zones(images, ids, target, rng)
        return self

    def segment(self, image: Any) -> np.ndarray:
        """Return the objects of an image.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array

        Returns
        -------
        (H, W) int32 array
            Each object is connected, and their ids run from 1 without gaps, so the greatest is
            their count. The background and pixels without data are 0. A Dask array gives a lazy
            one, whose ids are distinct but have gaps.
        """
        zones, separate = self.segment_proba(image), partial(_separate, self.merger_)
        return number_objects(separate, zones) if is_lazy(image) else separate(zones)

    def segment_proba(self, image: Any) -> np.ndarray:
        """Return the maps that `segment` makes its objects from.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array

        Returns
        -------
        (H, W, 4) float32 array
            Each pixel's probability of being background, an object's core, its rim, or a contact
            between two objects. A membrane is a contact, and all of a cell is core.
        """
        check_is_fitted(self)
        self.check_unchanged()
        model = self._with_machine()
        found: Any = model.segment_proba(image)
        complete = partial(_all_zones, model.classes_)
        if not is_lazy(image):
            return complete(found, image)
        blocks = image.reshape(*image.shape[:2], -1).rechunk((*found.chunks[:2], -1))
        return found.map_blocks(complete, blocks, chunks=(*found.chunks[:2], N_ZONES), dtype="f4")

    def predict(self, images: Sequence[Any]) -> list[np.ndarray]:
        """Return `segment` of each image.

        Parameters
        ----------
        images : sequence of (H, W) or (H, W, C) arrays

        Returns
        -------
        list of arrays
        """
        return [self.segment(image) for image in check_sequence(images, "images")]

    def score(
        self,
        images: Sequence[Any],
        labels: Sequence[Any],
        ignore: Sequence[Any] | None = None,
        *,
        allow_seen: bool = False,
    ) -> float:
        """Return F1 of the objects at an IoU of 0.5, as `evaluate_instances` gives it.

        Parameters
        ----------
        images, labels, ignore
            As for `fit`.
        allow_seen : bool, default False
            Give a score on images that the model learned from with no warning.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        images, ids, target = self._read(images, labels, ignore, self.target_)
        pairs = zip(images, ids, strict=True)
        counts = [count_instances(self.segment(image), one, target) for image, one in pairs]
        check_score(self, images, allow_seen)
        return float(pool_instances(stack_counts(counts))["f1"])

    def _read(
        self, images: Any, labels: Any, ignore: Any, target: str
    ) -> tuple[Sequence[Any], Sequence[np.ndarray], str]:
        """The images, their ids with `VOID` where label or data is missing, and the target."""
        images, labels = paired(images, labels)
        ids, target = read_objects(labels, ignore, target, unlabelled=self.unlabelled)
        known = LazySequence(lambda i: known_labels(images[i], ids[i], i), range(len(images)))
        return images, known, target

    def _main_zones(
        self,
        images: Sequence[Any],
        ids: Sequence[np.ndarray],
        target: str,
        rng: np.random.Generator,
    ) -> SemanticSegmenter:
        zones = self._fit_zones(images, ids, target, self.effort, rng)
        if zones is None:
            raise ValueError("the labels hold a single object, and no background")
        return zones

    def _fit_zones(
        self,
        images: Sequence[Any],
        ids: Sequence[np.ndarray],
        target: str,
        effort: float,
        rng: np.random.Generator,
    ) -> SemanticSegmenter | None:
        """A fitted pixel model, or None if the labels have nothing to tell apart."""
        pairs = zip(images, ids, strict=True) if target == "objects" else ()
        copies = [crowd(*_busiest_part(*pair), rng) for pair in islice(pairs, _MOST_COPIED)]
        images = _followed_by(images, [pixels for pixels, _ in copies])
        ids = _followed_by(ids, [crowded for _, crowded in copies])
        zones = LazySequence(cell_zones if target == "membranes" else object_zones, ids)
        if not any(((one >= 0) & (one < one.max())).any() for one in zones):
            return None
        model = self._pixel_model(max(effort, 0.01), int(rng.integers(2**31)))
        zoom = _LOG_ZOOM[target]
        model.recipes = {name: replace(one, zoom=zoom) for name, one in model.recipes.items()}
        return model.fit(images, LazySequence(lambda one: with_void(one, one < 0), zones))

    def _pixel_model(self, effort: float, seed: int) -> SemanticSegmenter:
        shared = {name: getattr(self, name) for name in ("views", *_OF_THE_MACHINE)}
        return SemanticSegmenter(effort=effort, random_state=seed, **shared)

    def _with_machine(self) -> SemanticSegmenter:
        return copy(self.zones_).set_params(**{key: getattr(self, key) for key in _OF_THE_MACHINE})

    # Parameters and model files

    def adjustable_parameters(self) -> set[str]:
        """Return the parameters that take effect on a fitted model."""
        return self._with_machine().adjustable_parameters()

    def check_parameters(self) -> None:
        """Raise ValueError for a parameter of the wrong kind or out of range, or of no use."""
        targets = "auto", *OBJECT_TARGETS
        require(self.target in targets, f"target must be one of {targets}, not {self.target!r}")
        self._pixel_model(self.effort, 0).check_parameters()

    def check_fitted_state(self) -> None:
        """Raise ValueError if the attributes that a file gave do not go together."""
        require(self.target_ in OBJECT_TARGETS and isinstance(self.merger_, Merger), "bad merger")
        require(isinstance(self.zones_, SemanticSegmenter), "bad pixel model")
        require(set(self.zones_.classes_.tolist()) <= set(range(N_ZONES)), "bad zones")


def _separate(merger: Merger, zones: np.ndarray) -> np.ndarray:
    with one_blas_thread():
        return merger.separate(zones)


def _all_zones(learned: np.ndarray, probabilities: np.ndarray, image: Any) -> np.ndarray:
    """Add zeros for the zones that the labels did not have. What has no data is background."""
    zones = probabilities
    if len(learned) < N_ZONES:
        zones = np.zeros((*probabilities.shape[:2], N_ZONES), np.float32)
        zones[..., learned] = probabilities
    if (missing := missing_pixels(image)) is not None:
        return np.where(missing[..., None], np.eye(N_ZONES, dtype="f4")[BACKGROUND], zones)
    return zones


def _halves(
    images: Sequence[Any], ids: Sequence[np.ndarray], marked: list[int], rng: np.random.Generator
) -> list[tuple[Sequence[Any], Sequence[np.ndarray]]]:
    """Deal out the images and their ids, those with objects first."""
    if len(marked) == 1:  # A lone image is cut down the middle of its objects.
        image, whole = images[marked[0]], ids[marked[0]]
        left = np.arange(whole.shape[1]) <= np.median(np.nonzero(whole > 0)[1])
        return [([image], [np.where(side, whole, VOID)]) for side in (left, ~left)]
    order = [*rng.permutation(marked).tolist(), *sorted(set(range(len(ids))) - set(marked))]
    return [
        (LazySequence(images.__getitem__, some), LazySequence(ids.__getitem__, some))
        for some in (order[::2], order[1::2])
    ]


def _followed_by(items: Sequence[Any], more: Sequence[Any]) -> Sequence[Any]:
    count = len(items)
    places = range(count + len(more))
    return LazySequence(lambda at: items[at] if at < count else more[at - count], places)


def _busiest_part(image: Any, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All of an image and its ids, or of a large one the tile that has most objects."""
    extent = busiest_extent(ids > 0)
    return check_image(masking_nan(image))[extent], ids[extent]


def _held_out_maps(
    model: SemanticSegmenter, image: Any, ids: np.ndarray, target: str, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield zones and ids: of the image, of crowded or spoiled copies, and of zoomed parts."""
    exposure, (pixels, ids) = model.measure_exposure(image), _busiest_part(image, ids)
    if target == "membranes":  # A cell may end anywhere in its membrane.
        views = [(pixels, ids := np.where(ids == 0, np.int32(VOID), ids))]
        views += [(_spoiled(pixels, *amounts, rng), ids) for amounts in _SPOILINGS]
    else:
        views = [(pixels, ids), crowd(pixels, ids, rng)]
    for zoom in _ZOOMS if ids.max() > 0 else ():
        side, marked = int(_ZOOMED_SIDE / zoom), np.argwhere(ids > 0)
        corner = np.minimum(rng.choice(marked) - side // 2, np.subtract(ids.shape, side)).clip(0)
        part = tuple(slice(start, start + side) for start in corner)
        picture = np.atleast_3d(zoomed(pixels[part].astype(np.float32), zoom)).astype(pixels.dtype)
        size = picture.shape[1::-1]
        views.append((picture, cv2.resize(ids[part], size, interpolation=cv2.INTER_NEAREST_EXACT)))
    for picture, wanted in views:
        zones = _all_zones(model.classes_, model.segment_proba(picture, exposure), picture)
        yield zones.astype(np.float16), wanted


def _spoiled(
    pixels: np.ndarray, noise: float, grain: float, sigma: float, rng: np.random.Generator
) -> np.ndarray:
    values = ndimage.gaussian_filter(pixels.astype(np.float32), (sigma, sigma, 0))
    grains = ndimage.gaussian_filter(rng.standard_normal(pixels.shape, "f4"), (grain, grain, 0))
    values += noise * pixels.std(axis=(0, 1)) * grains / np.sqrt(np.mean(grains**2))
    return values.clip(pixels.min(), pixels.max()).astype(pixels.dtype)
