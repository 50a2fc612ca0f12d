"""The base of the segmenters that can find their own objects."""

from collections.abc import Sequence
from functools import reduce
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import logit
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import check_sequence, require
from learnseg._lazy import LazySequence
from learnseg.features.geometry import Box
from learnseg.finding.examples import Examples
from learnseg.finding.finder import Finder, FoundObject, split_backgrounds
from learnseg.fingerprints import Fingerprints
from learnseg.segmenters.base import Patch, Segmenter
from learnseg.segmenters.objects import TrainingObject, images_of, training_objects


class FindingSegmenter(Segmenter):
    """A `Segmenter` that can also find the objects of its class, with no windows.

    `NICRF` and `ObjCut` are such. A subclass of your own writes `predict_patch` and `fit` as for
    any segmenter, and ends its `fit` with `fit_finder`.

    Attributes
    ----------
    finder_ : Finder or None
        The sliding-window detector, if one was learned.

    Examples
    --------
    >>> import learnseg
    >>> mask = np.pad(np.tri(40, dtype=bool), 20)
    >>> image = mask * np.uint8(200)
    >>> model = learnseg.NICRF.paper(n_cells=512, n_samples=60, n_rounds=5)
    >>> best = model.fit([(image, (20, 20, 60, 60))], [mask]).find(image)[0]
    >>> bool(best.mask[mask].mean() > 0.8)
    True
    """

    finder_: Finder | None = None

    def find(self, image: Any, min_score: float | None = None) -> list[FoundObject]:
        """Return every object of the class in one image, best first.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
        min_score : float, optional
            Between 0 and 1. By default the model's own threshold, which is 0.5. A lower one finds
            more objects and more mistakes, and takes longer.

        Returns
        -------
        list of FoundObject
            Each has a `window`, a `score` and a `mask`. There are at most 500.

        Raises
        ------
        ValueError
            If the model has no finder. An `ObjCut` without one returns its best object instead.
        """
        if min_score is not None:
            require(0 < check_scalar(min_score, "min_score", Real) < 1, _BAD_SCORE)
        pixels = self.prepare_image(image)
        return self._find(pixels, None if min_score is None else float(logit(min_score)))

    def fit_finder(
        self,
        inputs: Sequence[Any],
        masks: Sequence[Any],
        backgrounds: Sequence[Any] | None = None,
        *,
        effort: float = 1.0,
    ) -> Self:
        """Learn to find the objects, or learn it again.

        `NICRF`'s masks in given windows stay the same. `ObjCut` searches them with the new finder.

        Parameters
        ----------
        inputs : sequence of images or (image, window) pairs
        masks : sequence of (H, W) arrays
            Each input's object. Of instance ids, it is the one that best fits the window.
        backgrounds : sequence of images, optional
            Images that hold no object of the class, and are like those that will be searched. Of
            28 or more, a third are kept back to set the threshold: 4% of these may pass it.
        effort : float, default 1.0
            Scales the numbers of training copies and scenes, and so the time; up to 4.

        Returns
        -------
        self
        """
        check_is_fitted(self, "input_format_")
        require(0 < check_scalar(effort, "effort", Real) <= 4, "effort must be over 0 and up to 4")
        require(vars(self).get("needs_window_", True), _WHOLE_IMAGES)
        inputs = check_sequence(inputs, "inputs")
        objects, _ = training_objects(inputs, masks, self.input_format_)
        images = () if backgrounds is None else check_sequence(backgrounds, "backgrounds")
        empty = LazySequence(lambda index: self.prepare_image(images[index]), range(len(images)))
        seed = int(check_random_state(getattr(self, "random_state", 0)).randint(2**31))
        self.finder_ = self._learn_finder(objects, effort, seed, empty)
        self.seen_: Fingerprints = with_images(
            getattr(self, "seen_", None), images_of(inputs), images
        )
        return self

    def _learn_finder(
        self,
        objects: Sequence[TrainingObject],
        effort: float,
        seed: int,
        backgrounds: Sequence[np.ndarray] = (),
    ) -> Finder:
        learned, kept_back = split_backgrounds(backgrounds)
        finder = Finder.fit(Examples(objects, learned), effort, seed, self.n_jobs)
        return finder.calibrated(objects, kept_back, self._cut_out, self.n_jobs)

    def _cut_out(self, pixels: np.ndarray, box: Box) -> Patch:
        """The object that the finder has put a box around."""
        return self.predict_patch(pixels, box)

    def _find(self, pixels: np.ndarray, floor: float | None) -> list[FoundObject]:
        if self.finder_ is None:
            raise ValueError(_NO_FINDER)
        return self.finder_.find(pixels, self._cut_out, floor or 0.0)

    def _patch(self, pixels: np.ndarray, window: Any) -> Patch:
        if window is not None or self.finder_ is None:
            return super()._patch(pixels, window)
        return Patch(0, 0, joint_probabilities(self._find(pixels, None), pixels.shape))

    def _check_finder(self) -> None:
        require(isinstance(self.finder_, Finder | None), "bad finder_")
        require(isinstance(self.needs_window_, bool), "bad needs_window_")


def with_images(seen: Fingerprints | None, *sets: Sequence[Any]) -> Fingerprints:
    """Add sets of images to those on which a model's score would be too high."""
    new = map(Fingerprints.of, filter(len, sets))
    return reduce(Fingerprints.joined, new, seen) if seen else reduce(Fingerprints.joined, new)


def joint_probabilities(found: Sequence[FoundObject], shape: tuple[int, ...]) -> np.ndarray:
    """Return each pixel's probability of belonging to any of an image's objects."""
    joint = np.zeros(shape[:2], np.float32)
    for patch in (one.patch for one in found):
        np.maximum(joint[patch.place], patch.values, out=joint[patch.place])
    return joint


_BAD_SCORE = "min_score must be over 0 and under 1"
_NO_FINDER = (
    "this model has not learned to find objects; give it windows, or let it learn with "
    "fit_finder(inputs, masks)"
)
_WHOLE_IMAGES = (
    "this model learned from whole images, so it cannot cut out a detector's boxes; "
    "fit it on (image, window) pairs"
)
