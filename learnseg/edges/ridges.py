"""Turn a classifier's verdicts into a soft map, whose crests are the lines."""

from functools import partial

import cv2
import numpy as np

from learnseg._parallel import together
from learnseg.features.filters import blur
from learnseg.grouping.hierarchy import BSDS_SHAPE, FULL_SHARE, closed_borders


def ridges_from_candidates(
    verdicts: np.ndarray,
    closure: float,
    step: int,
    frame: tuple[int, ...] = BSDS_SHAPE,
    n_jobs: int = 1,
) -> np.ndarray:
    """Blur verdicts that are zero off the candidates, and mix in the closed borders they imply.

    The borders are found on every `step`-th pixel. A region is small, and its border weaker, in
    relation to the image, but to no more of it than the shape `frame`.
    """
    # Dividing by the density makes a slanted line as high as a straight one, which fills a third.
    density, ridges = together(
        partial(_density, verdicts), partial(blur, verdicts, 1), n_jobs=n_jobs
    )
    ridges /= density
    if not closure:
        return ridges
    sigma = step**-0.75
    sampled = ridges[::step, ::step].clip(0, 1)
    area = min(sampled.size, len(range(0, frame[0], step)) * len(range(0, frame[1], step)))
    borders = blur(closed_borders(sampled, FULL_SHARE * area, n_jobs), sigma)
    # A border lies at its pixel's lower right corner.
    enlarging = np.array([[step, 0, step // 2], [0, step, step // 2]], float)
    if step > 1:
        borders = cv2.warpAffine(borders, enlarging, ridges.shape[::-1])
    return cv2.addWeighted(ridges, 1 - closure, borders, closure * np.sqrt(2 * np.pi) * sigma, 0)


def _density(verdicts: np.ndarray) -> np.ndarray:
    density = blur((verdicts > 0).astype(np.float32), 1)
    return np.maximum(density, np.float32(0.33), out=density)


def ridges_from_pixels(verdicts: np.ndarray, exact: bool) -> np.ndarray:
    """Blur verdicts on every pixel. `exact` ones are about that very pixel, not a line nearby."""
    ridges = blur(verdicts, 1)
    if not exact:
        return ridges
    # An annotator's line could be on any of about five pixels across the ridge.
    missed = 1 - ridges
    return 1 - missed * np.square(np.square(missed))
