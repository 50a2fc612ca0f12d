"""What `ObjCut.analyze` returns, in the image's own coordinates."""

from dataclasses import dataclass

import numpy as np

from learnseg.objcut.detection import DetectedObject
from learnseg.objcut.energy import Labelling
from learnseg.objcut.shapes import Shape


@dataclass(frozen=True, eq=False)
class ObjectAnalysis:
    """What `ObjCut.analyze` finds in one image. With no object, all but `score` is empty.

    Attributes
    ----------
    mask : (H, W) bool array
    score : float
        The detection score. The object is taken to be present above the model's `threshold`.
    samples : list of Shape
        The distinct poses of the last E-step, heaviest first, in the image's coordinates.
    weights : (n,) array
        The samples' weights, which sum to 1.
    part_map : (H, W) int16 array
        The heaviest sample's nearest part at each pixel of the mask, and -1 elsewhere.
    energies : (n_iterations,) array
        The energy of each cut. Samples change between cuts, so it need not fall.

    Examples
    --------
    >>> import learnseg
    >>> found = learnseg.load("horse").analyze(np.zeros((40, 60, 3), np.uint8))
    >>> bool(found.mask.any()), found.samples
    (False, [])
    """

    mask: np.ndarray
    score: float
    samples: list[Shape]
    weights: np.ndarray
    part_map: np.ndarray
    energies: np.ndarray


def nothing_found(size: tuple[int, ...], score: float) -> ObjectAnalysis:
    parts = np.full(size, -1, np.int16)
    return ObjectAnalysis(parts >= 0, score, [], np.empty(0), parts, np.empty(0))


def analysis_of(found: DetectedObject, cut: Labelling, score: float) -> ObjectAnalysis:
    """Take the cut of a region of interest, and its poses, back to the image."""
    mask = found.patch(cut.probabilities).whole_mask(found.image.shape[:2])
    parts = found.part_map(cut.samples[0], mask)
    samples = [found.shape_in_image(sample) for sample in cut.samples]
    weights = np.array([sample.weight for sample in samples])
    return ObjectAnalysis(mask, score, samples, weights, parts, np.array(cut.energies))
