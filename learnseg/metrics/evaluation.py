"""The Berkeley benchmark from end to end.

Martin, Fowlkes and Malik, "Learning to detect natural image boundaries using local brightness,
color, and texture cues", 2004; Arbeláez et al., "Contour detection and hierarchical image
segmentation", 2011.
"""

from functools import partial
from typing import Any

from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.metrics.counts import BoundaryCounts, count_matches, is_segmentation_list
from learnseg.metrics.image_sets import Source, line_up
from learnseg.metrics.predictions import MapTraits, as_soft_map, map_traits, warn_about_maps
from learnseg.metrics.protocols import Protocol, Thresholds, resolve_protocol
from learnseg.metrics.scores import BoundaryScores, pool_counts


def evaluate_boundaries(
    predictions: Source,
    truths: Source,
    *,
    protocol: str | Protocol = "bsds",
    tolerance: float | None = None,
    thresholds: Thresholds | None = None,
    ignore: Source | None = None,
    suppress: bool = False,
    target: str = "auto",
    n_jobs: int | None = -1,
) -> BoundaryScores:
    """Score boundary maps with the Berkeley benchmark.

    Parameters
    ----------
    predictions : sequence or folder
        For each image a map (floats in [0, 1], bool, uint8 or uint16) or a list of segmentations.
        A folder holds grey images, or ``ucm2`` or ``segs`` files.
    truths : sequence or folder
        For each image a label, or a list with one an annotator. A folder holds images or
        ``groundTruth`` files, paired with the predictions by stem.
    protocol : {"bsds", "nyud"} or Protocol
        Gives the tolerance (0.0075 or 0.011) and the 99 thresholds.
    tolerance : float, optional
        The greatest distance between matched pixels, as a share of the image's diagonal.
    thresholds : int or sequence of float, optional
        A count N stands for k / (N + 1), k = 1, ..., N.
    ignore : sequence or folder, optional
        For each image None, or a mask of pixels that count neither as predicted nor as true.
    suppress : bool
        Apply non-maximum suppression first, for maps that were never thinned.
    target : {"auto", "lines", "outline", "regions"}
        What the truth shows: lines, which are thinned if thick; masks; or segmentations. "auto"
        is "lines", but refuses truth that looks like anything else.
    n_jobs : int
        The number of threads; -1 for every core. It does not change the result.

    Returns
    -------
    BoundaryScores

    Warns
    -----
    BoundaryMapWarning
        If the maps look unthinned, inverted or wrongly scaled.

    Examples
    --------
    >>> import numpy as np
    >>> truth = np.zeros((200, 200), bool)
    >>> truth[100] = True
    >>> prediction = np.zeros((200, 200))
    >>> prediction[101, :100] = 0.9  # Half of the line, one pixel off.
    >>> scores = evaluate_boundaries([prediction], [truth])
    >>> scores.ods_recall, scores.ods_precision, round(scores.ods, 3)
    (0.5, 1.0, 0.667)
    """
    settings = resolve_protocol(
        protocol, tolerance=tolerance, thresholds=thresholds, suppress=suppress
    )
    images = line_up(predictions, truths, ignore, target)
    total = len(images.names)
    count = partial(_count_image, protocol=settings, target=images.target)
    work = thread_map(partial(images.apply, count), range(total), n_jobs)
    counts, traits = zip(*track(work, "Matching boundaries", total), strict=True)
    if thresholds is not None and traits[0] is None:
        raise ValueError("segmentations take the place of thresholds, so give no thresholds")
    if not any(image.truth.any() for image in counts):
        raise ValueError("the truth marks no boundary in any image, so there is no recall")
    warn_about_maps(
        {origin: trait for origin, trait in zip(images.origins, traits, strict=True) if trait},
        settings.suppress,
    )
    return pool_counts(counts, names=images.names)


def _count_image(
    stored: Any, truth: Any, **settings: Any
) -> tuple[BoundaryCounts, MapTraits | None]:
    if is_segmentation_list(stored):
        return count_matches(stored, truth, **settings), None
    prediction = as_soft_map(stored)
    return count_matches(prediction, truth, **settings), map_traits(stored, prediction)
