"""A class for every pixel, learned from a few masks or strokes.

`SemanticSegmenter.fit` lists the steps of training, and `_in_tiles` those of prediction.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from types import NoneType
from typing import Any, Self

import cv2
import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import (
    check_image,
    check_ranges,
    check_sequence,
    is_lazy,
    masking_nan,
    paired,
    require,
    require_table,
)
from learnseg._parallel import one_blas_thread, thread_count, thread_each, thread_map
from learnseg.backbones.view import Encoder, learn_encoder
from learnseg.fingerprints import Fingerprints, check_score
from learnseg.io.cache import CacheLike, as_cache
from learnseg.labels.classes import Classes, read_classes
from learnseg.metrics.classes import headline_iou
from learnseg.persistence import Saveable
from learnseg.pixels.blocks import (
    WHOLE_VIEWS,
    for_blocks,
    lazy_limits,
    map_tiles,
    map_whole,
    measure_sample,
)
from learnseg.pixels.custom_views import CustomView, ViewFunction, name_views
from learnseg.pixels.input_format import InputFormat
from learnseg.pixels.perceptron import Perceptron
from learnseg.pixels.tiles import Tile, tiles
from learnseg.pixels.training import hold_some
from learnseg.semantic.copies import (
    CODE_OCTAVE,
    UNLABELLED,
    Field,
    count_classes,
    known_labels,
)
from learnseg.semantic.exposure import MOST_PLANES, Exposure, Meter, sample_bands, select_bands
from learnseg.semantic.lighting import Swatches, choose_lighting, find_bearing
from learnseg.semantic.recipe import RECIPES, Bearing, Colours
from learnseg.semantic.stages import best_class, class_scores, fit_stages, softmax
from learnseg.semantic.strokes import are_strokes, complete_strokes, warn_of_a_page

logger = logging.getLogger("learnseg")

MOST_CLASSES = 50
# Beside a backbone, masks gain from longer training, and the network is slow in any case.
_BACKBONE_EFFORT = 2.5
_IMAGES_MEASURED = 32
_CODES = 32  # From each of a backbone's layers.
# A backbone's codes for a few tiles can be learned by heart, so it also sees their mirror images.
_MIRRORS, _MOST_MIRRORED = ((0,), (1,), (0, 1)), 24
_TRAINING_TILES = 576, 96  # The side of a core, and its halo.


class SemanticSegmenter(Saveable):
    """Gives each pixel one of 2 to 50 classes, which it learns from a few masks or strokes.

    Parameters
    ----------
    unlabelled : number, colour or None, default None
        The value of the pixels that nobody labelled, such as 0 around strokes. By default every
        value but void is a class.
    views : sequence of callable, default ()
        Functions of your own, whose planes are read beside the image. Each gets the whole image as
        uint8, `(H, W)` if grey and otherwise `(H, W, C)`, and returns an `(H, W)` or `(H, W, K)`
        array. Pass them again to `learnseg.load`.
    effort : float, default 1
        Scales the time that training takes; from 0.01 to 20.
    backbone : str, path, callable or Backbone, optional
        A frozen network whose features are read too; see `learnseg.backbones.Backbone`.
    device : str, default "cpu"
        Where torch runs it.
    cache : path or FeatureCache, optional
        Keeps the backbone's maps on disk, and those of a view that has a `version` attribute.
    random_state : int, RandomState or None, default 0
    n_jobs : int or None, default -1
        Threads; -1 is every core. The result does not depend on it.

    Attributes
    ----------
    classes_ : (K,) or (K, 3) array
        The labels' values or colours, in rising order.
    legend_ : learnseg.labels.Classes
        The same, with their names and palette.
    reach : int
        A pixel's class depends on the image within about this many pixels, and on its `Exposure`.
    alignment : int
        Blocks of an image agree with the whole if they start on multiples of this.
    recipes : dict
        The fixed settings of training, which experiments replace to measure each part.

    References
    ----------
    Tu, "Auto-context and its application to high-level vision tasks", CVPR 2008.

    Bansal, Chen, Russell, Gupta and Ramanan, "PixelNet", 2017.

    Examples
    --------
    >>> image = np.random.default_rng(0).normal(100, 10, (48, 48))
    >>> image[:, 24:] += 50
    >>> strokes = np.zeros((48, 48), np.uint8)
    >>> strokes[5:40, 10], strokes[5:40, 36] = 3, 7
    >>> model = SemanticSegmenter(unlabelled=0, effort=0.1).fit([image], [strokes])
    >>> model.segment(image)[44, [4, 44]]
    array([3, 7], dtype=uint8)
    """

    stored_name = "SemanticSegmenter"
    fitted_attributes = (
        "legend_",
        "input_format_",
        "meter_",
        "exposure_",
        "mixing_",
        "custom_views_",
        "encoder_",
        "stages_",
    )
    reach = 192
    alignment = 32
    recipes = RECIPES

    def __init__(
        self,
        *,
        unlabelled: Any = None,
        views: Sequence[ViewFunction] = (),
        effort: float = 1.0,
        backbone: Any = None,
        device: str = "cpu",
        cache: CacheLike = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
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
        labels : sequence of (H, W) arrays of values, or (H, W, 3) arrays of colours
            Masks or strokes.
        ignore : sequence, optional
            For each image None, or a mask of the pixels to leave out.

        Returns
        -------
        self
        """
        self.check_parameters()
        self._refuse_unused()
        images, labels = paired(images, labels)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        # A fit that fails leaves this model as it was.
        new = type(self)(**self.get_params(deep=False))

        # 1. Number the classes.
        new.legend_, indices = read_classes(labels, ignore, unlabelled=self.unlabelled)
        _check_class_count(new.legend_)
        warn_of_a_page(indices, new.legend_.names)
        with one_blas_thread():
            # 2. Learn how to turn channels, views and a backbone's maps into planes.
            colours, bearing, from_strokes = new._fit_inputs(images, indices, rng)
            fields = new._labelled_fields(images, indices, rng)
            n_classes, area = len(new.legend_), sum(field.classes.size for field in fields)
            effort = self.effort * (_BACKBONE_EFFORT if new.pretrained and not from_strokes else 1)
            amounts = effort, area, n_classes, colours, bearing
            recipes = {name: one.adapted(*amounts) for name, one in self.recipes.items()}

            # 3. Guess the pixels between strokes.
            if from_strokes:
                logger.info("The labels are strokes, so the pixels between them will be guessed.")
                fields = complete_strokes(fields, n_classes, recipes["strokes"], rng, self.n_jobs)

            # 4. Fit the stages on copies of the images under other conditions.
            recipe = recipes["guesses" if from_strokes else "masks"]
            new.stages_ = fit_stages(fields, n_classes, recipe, rng, self.n_jobs)
        self.seen_ = Fingerprints.of(images, self.n_jobs)
        for name in self.fitted_attributes:
            setattr(self, name, getattr(new, name))
        return self

    def segment(self, image: Any, exposure: Exposure | None = None) -> np.ndarray:
        """Return each pixel's class, in the labels' own values or colours.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
        exposure : Exposure, optional
            For a block of a larger image, the whole image's `measure_exposure`.

        Returns
        -------
        (H, W) or (H, W, 3) array
            For a Dask array, a lazy Dask array.
        """
        check_is_fitted(self)
        values, paint = self.legend_.values, self.legend_.paint
        kind = values.shape[1:], values.dtype.type
        found = self._in_tiles(image, exposure, lambda scores: paint(best_class(scores)), *kind)
        return self.legend_.with_names(found) if isinstance(found, np.ndarray) else found

    def segment_proba(self, image: Any, exposure: Exposure | None = None) -> np.ndarray:
        """Return each pixel's probability of each class. The greatest is that of `segment`.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
        exposure : Exposure, optional
            For a block of a larger image, the whole image's `measure_exposure`.

        Returns
        -------
        (H, W, K) float32 array
            In the order of `classes_`. For a Dask array, a lazy Dask array.
        """

        def probabilities(scores: np.ndarray) -> np.ndarray:
            return np.moveaxis(softmax(scores), 0, 2)

        check_is_fitted(self)
        return self._in_tiles(image, exposure, probabilities, (len(self.legend_),), np.float32)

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
        """Return the intersection over union of the labelled pixels of all images together.

        Parameters
        ----------
        images, labels, ignore
            As for `fit`.
        allow_seen : bool, default False
            Give a score on images that the model learned from with no warning.

        Returns
        -------
        float
            With a background of 0 and one other class, that class's. Otherwise the mean over the
            classes that the labels hold.
        """
        check_is_fitted(self)
        images, labels = paired(images, labels)
        indices = self.legend_.index(labels, ignore, unlabelled=self.unlabelled)
        count = len(self.legend_)
        confusion = np.zeros((count, count), np.int64)
        for number, image in enumerate(images):
            wanted = known_labels(image, indices[number], number)
            found = self._in_tiles(image, None, best_class, (), np.uint8)
            np.add.at(confusion, (wanted[wanted >= 0], found[wanted >= 0]), 1)
        require(confusion.any(), "every pixel is ignored or unlabelled")
        check_score(self, images, allow_seen)
        return headline_iou(confusion, self.legend_)

    def measure_exposure(self, image: Any) -> Exposure:
        """Return all that prediction needs to know of an image as a whole.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
            Only 512 by 512 of its pixels are read, so it may be a Dask array.

        Returns
        -------
        Exposure
        """
        check_is_fitted(self, "exposure_")
        is_array = len(getattr(image, "shape", ())) in (2, 3)
        sample = sample_bands(image if is_array else check_image(image))
        if self.exposure_ is None:
            return self.meter_.measure(self.input_format_.levels(sample, (0, 255)))
        return self.exposure_.in_units(*self.input_format_.limits(masking_nan(sample)))

    @property
    def classes_(self) -> np.ndarray:
        """The labels' values, `(K,)`, or colours, `(K, 3)`, in rising order."""
        return self.legend_.values

    # Prediction

    def _in_tiles(
        self,
        image: Any,
        exposure: Exposure | None,
        finish: Callable[[np.ndarray], np.ndarray],
        depth: tuple[int, ...],
        dtype: type,
        limits: Any = None,
        parts: list[Tile] | None = None,
    ) -> np.ndarray:
        """Return `finish` of each tile's scores, as one array."""
        self.check_parameters()
        self.check_unchanged()
        if is_lazy(image):
            return for_blocks(self, image)._in_blocks(image, exposure, finish, depth, dtype)
        pixels, exposure = self._matched(image), exposure or self.measure_exposure(image)
        planes, parts = self._view_planes(pixels), parts or self._tiles(pixels.shape)
        picture = self.input_format_.prepare(pixels, limits) if self.encoder_ else pixels
        result: np.ndarray = np.empty((*pixels.shape[:2], *depth), dtype)
        threads = thread_count(self.n_jobs)
        at_once = min(threads, len(parts), 2)

        def fill(tile: Tile) -> None:
            field = self._field(pixels[tile.extent], exposure, [p[tile.extent] for p in planes])
            if self.encoder_:
                network = self.encoder_.open(self.backbone, self.device, self.cache)
                part = picture[tile.extent]
                codes = self.encoder_.codes(network.maps(part, threads // at_once), part.shape)
                field = _with_codes(field, codes)
            scores = class_scores(self.stages_, field, threads // at_once)
            result[tile.core] = finish(scores[:, *tile.inner])

        with one_blas_thread():
            thread_each(fill, parts, at_once)
        return result

    def _in_blocks(
        self, image: Any, exposure: Any, finish: Any, depth: tuple[int, ...], dtype: type
    ) -> Any:
        """`_in_tiles` for a Dask array: each tile is a block."""

        def classify(
            block: np.ndarray, exposure: Exposure | None = exposure, limits: Any = None
        ) -> np.ndarray:
            one = None if self.views else tiles(block.shape, max(block.shape))
            return self._in_tiles(block, exposure, finish, depth, dtype, limits, one)

        if self.views:
            return map_whole(classify, image, WHOLE_VIEWS, dtype=dtype, depth=depth)
        exposure = exposure or measure_sample(self.measure_exposure, select_bands(image))
        limits = lazy_limits(self.input_format_, image) if self.encoder_ else None
        parts = self._tiles(image.shape)
        return map_tiles(classify, image, parts, [exposure, limits], dtype=dtype, depth=depth)

    def _matched(self, image: Any) -> np.ndarray:
        """The image with the model's channels, and with its gaps filled."""
        pixels = check_image(masking_nan(image))
        if pixels.shape[2] == self.input_format_.n_channels:
            return pixels
        return self.input_format_.levels(pixels, (0, 255))

    def _view_planes(self, pixels: np.ndarray) -> list[np.ndarray]:
        picture = self.input_format_.prepare(pixels) if self.views else pixels
        pairs = zip(self.custom_views_, self.views, strict=True)
        return [view.planes(function, picture, as_cache(self.cache)) for view, function in pairs]

    def _field(self, pixels: np.ndarray, exposure: Exposure, views: list[np.ndarray]) -> Field:
        planes = exposure.planes(pixels, self.mixing_)
        extra = [np.moveaxis(view, 2, 0) / np.float32(64) - 2 for view in views]
        planes = np.concatenate([planes, *extra]) if extra else planes
        return Field(planes, sum(map(len, extra)), np.zeros((0, 0), np.int16))

    def _tiles(self, shape: tuple[int, ...]) -> list[Tile]:
        core = 1024 if self.backbone is None else 384
        return tiles(shape, core, self.reach, self.alignment)

    # Training

    def _fit_inputs(
        self, images: Sequence[Any], indices: Sequence[np.ndarray], rng: np.random.Generator
    ) -> tuple[Colours, Bearing, bool]:
        """Also return what colours and orientation tell, and whether the labels are strokes."""
        # Only views and a backbone get the image in 8 bits.
        self.input_format_ = InputFormat.of(images, quiet=not (self.views or self.pretrained))
        swatches, some, stroked = [], [], []
        for number in rng.permutation(len(images)).tolist():
            image = images[number]
            classes = known_labels(image, indices[number], number)
            if classes.max() >= 0:
                levels = self.input_format_.levels(self._matched(image))
                # Many bands are often calibrated, and of a lone scene only its parts can show it.
                is_scene = len(images) == 1 and levels.shape[2] > 3
                parts = tiles(classes.shape, max(classes.shape) // (2 if is_scene else 1) + 1, 0, 1)
                cores = (part.core for part in parts if classes[part.core].max() >= 0)
                swatches += [Swatches.draw(levels[core], classes[core], rng) for core in cores]
                stroked.append((are_strokes(classes), np.count_nonzero(classes >= 0)))
                some.append(number)
            if len(some) == _IMAGES_MEASURED:
                break
        require(some, "no labelled pixel lies where the images have data")
        self.meter_, self.exposure_, self.mixing_, colours = choose_lighting(swatches, rng)
        pictures = [self.input_format_.prepare(masking_nan(images[i])) for i in some if self.views]
        self.custom_views_ = tuple(
            CustomView.fit(name, function, pictures, as_cache(self.cache))
            for name, function in name_views(self.views).items()
        )
        votes, weights = np.array(stroked).T
        return colours, find_bearing(swatches), bool(np.average(votes, weights=weights) > 0.5)

    def _labelled_fields(
        self, images: Sequence[Any], indices: Sequence[np.ndarray], rng: np.random.Generator
    ) -> list[Field]:
        """The tiles that hold labels. If they would fill too much memory, a choice of them."""

        def cut() -> Iterator[Field]:
            for number, image in enumerate(images):
                classes = known_labels(image, indices[number], number)
                pixels, exposure = self._matched(image), self.measure_exposure(image)
                planes = self._view_planes(pixels)
                picture = self.input_format_.prepare(pixels) if self.pretrained else None
                for tile in tiles(pixels.shape, *_TRAINING_TILES):
                    own = np.minimum(classes[tile.extent], UNLABELLED)
                    own[tile.inner] = classes[tile.core]
                    if own.max() >= 0:
                        views = [plane[tile.extent] for plane in planes]
                        field = self._field(pixels[tile.extent], exposure, views)
                        # Until they are encoded, the codes are the backbone's input.
                        codes = None if picture is None else picture[tile.extent].copy()
                        yield replace(field, classes=own, codes=codes)

        fields, self.encoder_ = hold_some(cut(), rng), None
        counts = sum(count_classes(field.classes, len(self.legend_)) for field in fields)
        counts = np.broadcast_to(counts, len(self.legend_))
        for name, count in zip(self.legend_.names, counts, strict=True):
            require(count, f"the class {name} has no labelled pixel where the images have data")
        if not self.pretrained:
            return fields
        pictures: list[Any] = [field.codes for field in fields]
        self.encoder_, codes_of = learn_encoder(
            self.backbone, pictures, self.device, self.cache, rng, self.n_jobs, late=True
        )
        encoder = self.encoder_
        network = encoder.open(self.backbone, self.device, self.cache)

        def encode(index: int) -> Field:
            mirrored = []
            for axes in _MIRRORS if len(fields) <= _MOST_MIRRORED else ():
                picture = np.flip(pictures[index], axes).copy()
                mirrored.append(np.flip(encoder.codes(network.maps(picture), picture.shape), axes))
            return _with_codes(fields[index], codes_of(index), *mirrored)

        return list(thread_map(encode, range(len(fields)), self.n_jobs))

    # Parameters and model files

    def check_parameters(self) -> None:
        """Raise ValueError for a parameter of the wrong kind or out of range, or of no use."""
        check_ranges(self, {"effort": (Real, 0.01, 20)})
        require(isinstance(self.views, list | tuple), "views must be a list of functions")

    def _refuse_unused(self) -> None:
        require(all(map(callable, self.views)), "each of views must be a function of the image")
        if not self.pretrained:
            require(self.device == "cpu", "device does not apply: there is no backbone")
            keeps = self.cache is None or any(hasattr(one, "version") for one in self.views)
            require(keeps, "cache does not apply: there is no backbone, nor a view with a version")

    def adjustable_parameters(self) -> set[str]:
        """Return the parameters that take effect on this fitted model."""
        movable = self.encoder_ and self.encoder_.accepts(self.backbone)
        # `unlabelled` describes the labels that `score` is given.
        return {"n_jobs", "cache", "unlabelled", *(("backbone", "device") if movable else ())}

    def check_fitted_state(self) -> None:
        """Raise ValueError if the attributes that a file gave do not go together."""
        require(isinstance(self.legend_, Classes), "bad classes")
        _check_class_count(self.legend_)
        require(isinstance(self.input_format_, InputFormat), "bad input format")
        n_channels = self.input_format_.n_channels
        require_table("mixing", self.mixing_, (min(n_channels, MOST_PLANES), n_channels), float)
        require(isinstance(self.meter_, Meter), "bad meter")
        require(n_channels == (3 if self.meter_.is_rgb else len(self.meter_.most)), "bad meter")
        require(self.exposure_ is None or len(self.exposure_.centre) == n_channels, "bad exposure")
        require(all(isinstance(one, CustomView) for one in self.custom_views_), "bad views")
        require(len(self.custom_views_) == len(self.views), "its views are not named")
        require(isinstance(self.encoder_, Encoder if self.pretrained else NoneType), "bad backbone")
        require(self.stages_ and all(isinstance(s, Perceptron) for s in self.stages_), "bad stages")
        require({len(s.biases[-1]) for s in self.stages_} == {len(self.legend_)}, "bad stages")

    def attach(self, supplied: Mapping[str, Any]) -> set[str]:
        """Take back the functions that a file cannot hold."""
        used = super().attach(supplied)
        # `check_functions` judges them by their behaviour.
        vars(self).get("_fitted_with", {}).pop("views", None)
        return used

    def check_functions(self) -> None:
        """Raise ValueError unless the views and the backbone behave as they did in training."""
        for view, function in zip(self.custom_views_, self.views, strict=True):
            view.check(function)
        if self.encoder_:
            self.encoder_.open(self.backbone, self.device)


def _check_class_count(legend: Classes) -> None:
    require(len(legend), "every pixel is ignored or unlabelled")
    require(len(legend) > 1, f"the labels hold a single class, {legend.names[0]}; mark another too")
    require(
        len(legend) <= MOST_CLASSES,
        f"the labels hold {len(legend)} classes, over the limit of {MOST_CLASSES}; "
        "if they number objects, use InstanceSegmenter",
    )


def _with_codes(field: Field, *codes: np.ndarray) -> Field:
    """Add an encoder's codes, and then any of mirror images."""
    own, *mirrored = (_on_octave(field, one) for one in codes)
    return replace(field, codes=own, mirrored_codes=tuple(mirrored))


def _on_octave(field: Field, codes: np.ndarray) -> np.ndarray:
    """Move codes whose cells tile the image to the grid of their octave."""
    cell, shape = 2**CODE_OCTAVE, np.array(field.planes.shape[:0:-1])
    scale = codes.shape[1::-1] / shape
    matrix, size = np.c_[np.diag(cell * scale), (scale - 1) / 2], (-(-shape // cell)).tolist()
    planes = np.moveaxis(codes[..., :_CODES].reshape(*codes.shape[:2], -1), 2, 0).astype(
        "f4", order="C"
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = [
        cv2.warpAffine(one, matrix, size, None, flags, cv2.BORDER_REPLICATE) for one in planes
    ]
    return np.array(warped)
