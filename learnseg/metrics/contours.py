"""Two measures of how well a mask's contour fits: boundary IoU, and DAVIS's F."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from learnseg.metrics.counts import check_shapes

BAND_WIDTH, DAVIS_TOLERANCE = 0.02, 0.008  # As shares of the image's diagonal.


def boundary_iou(prediction: ArrayLike, truth: ArrayLike, *, width: float = BAND_WIDTH) -> float:
    """Return the IoU of the two masks' bands: their pixels near their own contours.

    Parameters
    ----------
    prediction, truth : (H, W) arrays of bool
    width : float, default 0.02
        The bands' width, as a share of the image's diagonal. The paper uses 0.005 on Cityscapes.

    Returns
    -------
    float
        1 if both masks are empty.

    References
    ----------
    Cheng, Girshick, Dollár, Berg and Kirillov, "Boundary IoU: improving object-centric image
    segmentation evaluation", CVPR, 2021.

    Examples
    --------
    >>> square = np.pad(np.ones((30, 30), bool), 10)
    >>> round(boundary_iou(np.roll(square, 1, axis=0), square), 3)
    0.333
    """
    if not 0 < width < 1:
        raise ValueError(f"width is a share of the image's diagonal, such as 0.02; got {width}")
    shared, union = band_counts(*_two_masks(prediction, truth), width=width)
    return shared / union if union else 1.0


def band_counts(
    found: NDArray, true: NDArray, counted: NDArray | bool = True, width: float = BAND_WIDTH
) -> tuple[int, int]:
    """The intersection and union of the bands. The image's edge is a contour too."""
    side = 2 * max(round(width * math.hypot(*true.shape)), 1) + 1
    square = np.ones((side, side), np.uint8)
    first, second = (
        mask & counted & (cv2.erode(mask.astype(np.uint8), square, borderValue=[0]) == 0)
        for mask in (found, true)
    )
    return int(np.count_nonzero(first & second)), int(np.count_nonzero(first | second))


def davis_f(prediction: ArrayLike, truth: ArrayLike) -> float:
    """Return DAVIS's contour accuracy F of two masks.

    A contour pixel is matched if the other contour is within 0.008 of the image's diagonal,
    rounded up. The matching is not one to one.

    Parameters
    ----------
    prediction, truth : (H, W) arrays of bool

    Returns
    -------
    float
        1 if neither mask has a contour.

    References
    ----------
    Perazzi et al., "A benchmark dataset and evaluation methodology for video object segmentation",
    CVPR, 2016.

    Examples
    --------
    >>> square = np.pad(np.ones((30, 30), bool), 10)
    >>> davis_f(np.roll(square, 1, axis=0), square)
    1.0
    """
    found, true = map(_contour, _two_masks(prediction, truth))
    if not (found.any() and true.any()):
        return float(found.any() == true.any())
    radius = math.ceil(DAVIS_TOLERANCE * math.hypot(*true.shape))
    x, y, width, height = cv2.boundingRect(found | true)
    found, true = found[y : y + height, x : x + width], true[y : y + height, x : x + width]
    disc = (np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius).view(
        np.uint8
    )
    precision, recall = (
        np.count_nonzero(np.logical_and(one, cv2.dilate(other, disc))) / np.count_nonzero(one)
        for one, other in ((found, true), (true, found))
    )
    return float(2 * precision * recall / (precision + recall)) if precision else 0.0


def _contour(mask: NDArray) -> NDArray[np.uint8]:
    """The pixels whose 2×2 block, with them at top left, holds both values."""
    block, values = np.ones((2, 2), np.uint8), mask.astype(np.uint8)
    contour: NDArray = cv2.morphologyEx(values, cv2.MORPH_GRADIENT, block, anchor=(0, 0))
    return contour


def _two_masks(prediction: ArrayLike, truth: ArrayLike) -> tuple[NDArray, NDArray]:
    found, true = np.asarray(prediction), np.asarray(truth)
    check_shapes(found, true)
    if any(mask.dtype.kind == "f" and (mask % 1 != 0).any() for mask in (found, true)):
        raise ValueError("a mask holds fractions; cut it at a threshold first")
    return found != 0, true != 0
