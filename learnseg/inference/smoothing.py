"""The contrast-sensitive CRF on pixels: its weights, its marginals and its cut.

Boykov and Jolly, "Interactive graph cuts for optimal boundary and region segmentation of
objects in N-D images", ICCV 2001.
"""

import numpy as np
from numpy.typing import ArrayLike

from learnseg._checks import check_image, full_scale, without_alpha
from learnseg.inference.cuts import graph_cut
from learnseg.inference.energy import Energy, Result, check_offsets, pair_slices
from learnseg.inference.potts_messages import potts_marginals
from learnseg.inference.propagation import belief_propagation

FOUR_NEIGHBOURS = ((0, 1), (1, 0))
EIGHT_NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (1, -1))
_ROUNDING, _TOLERANCE = 1e-3, 0.01


def smooth_probabilities(
    probabilities: ArrayLike,
    image: ArrayLike,
    strength: float = 2.0,
    *,
    offsets: ArrayLike = EIGHT_NEIGHBOURS,
    floor: float = 0.01,
    max_iter: int = 20,
) -> np.ndarray:
    """Smooth a probability map within the image's regions, and not across its edges.

    Parameters
    ----------
    probabilities : array of shape (H, W) or (H, W, L)
        The probability of one class against the rest, or of each of L classes. uint8 and uint16
        are scaled to [0, 1], unless they hold only 0 and 1.
    image : array of shape (H, W) or (H, W, C)
    strength : float, default 2.0
        The cost of different labels at adjacent pixels of one colour.
    offsets : array of shape (n, 2), default EIGHT_NEIGHBOURS
        The neighbourhood.
    floor : float, default 0.01
        Each class gets at least this share of the likeliest one's probability, so that a hard mask
        can be smoothed too. With 0, a probability of 0 forbids its class.
    max_iter : int, default 20
        The most iterations of belief propagation.

    Returns
    -------
    ndarray of the shape of `probabilities`, float32
        The marginals of a CRF with the Potts weights `strength * contrast_weights(image)`.

    References
    ----------
    Boykov and Jolly, "Interactive graph cuts for optimal boundary and region segmentation of
    objects in N-D images", ICCV 2001.

    Examples
    --------
    >>> noisy = np.full((5, 5), 0.8)
    >>> noisy[2, 2] = 0.1
    >>> bool(smooth_probabilities(noisy, np.zeros((5, 5))).min() > 0.9)
    True
    """
    image, given = check_image(image), np.asarray(probabilities)
    if given.ndim not in (2, 3) or given.shape[:2] != image.shape[:2] or given.size == 0:
        raise ValueError(
            f"probabilities must be (H, W) or (H, W, classes) with the image's (H, W) = "
            f"{image.shape[:2]}, but have shape {given.shape}"
        )
    if not 0 <= strength < np.inf:
        raise ValueError(f"strength must be finite and 0 or more, not {strength!r}")
    if not 0 <= floor < 0.5:
        raise ValueError(f"floor must be at least 0 and below 0.5, not {floor!r}")
    classes = np.atleast_3d(_unit_range(given))
    if is_single := classes.shape[2] == 1:
        classes = np.concatenate([1 - classes, classes], axis=2)
    # Relative to the likeliest class, so that many small probabilities keep their order.
    likeliest = classes.max(axis=2, keepdims=True)
    classes = np.where(likeliest > 0, np.maximum(classes, floor * likeliest), 1)
    weights, marginals = strength * contrast_weights(image, offsets), None
    if classes.shape[2] > 2:
        shares = classes / np.where(likeliest > 0, likeliest, 1)
        marginals = potts_marginals(shares, weights, check_offsets(offsets), max_iter, _TOLERANCE)
    if marginals is None:
        with np.errstate(divide="ignore"):
            energy = Energy.grid(-np.log(classes), offsets, potts=weights)
        marginals = belief_propagation(energy, max_iter=max_iter, tolerance=_TOLERANCE).marginals
    assert marginals is not None
    chosen = marginals[..., 1] if is_single else marginals
    return chosen.astype(np.float32, order="C").reshape(given.shape)


def contrast_cut(unary: ArrayLike, weights: np.ndarray) -> Result:
    """Label pixels by a graph cut with Potts weights between eight neighbours.

    `unary` is each label's (H, W, L) costs, or the (H, W) log-odds of label 1 against label 0.
    `weights` are (4, H, W), from `pair_weights` or `contrast_weights`.
    """
    costs = np.asarray(unary)
    if costs.ndim == 2:
        costs = np.stack([costs, -costs.astype(float)], axis=2).clip(0)
    return graph_cut(Energy.grid(costs, EIGHT_NEIGHBOURS, potts=weights))


def contrast_weights(image: ArrayLike, offsets: ArrayLike = EIGHT_NEIGHBOURS) -> np.ndarray:
    """Return Potts weights that are low across the image's edges.

    A pair whose colours differ by d gets exp(-d² / (2 mean d²)) over its length in pixels. The mean
    is over all pairs, so the image's range does not matter.

    Parameters
    ----------
    image : array of shape (H, W) or (H, W, C)
    offsets : array of shape (n, 2), default EIGHT_NEIGHBOURS

    Returns
    -------
    ndarray of shape (n, H, W), float32
        Each pair's weight at its first pixel, and 0 where the pair leaves the image.

    References
    ----------
    Boykov and Jolly, "Interactive graph cuts for optimal boundary and region segmentation of
    objects in N-D images", ICCV 2001.

    Examples
    --------
    >>> contrast_weights([[0, 0, 9]], [(0, 1)]).astype(float).round(2).tolist()
    [[[1.0, 0.37, 0.0]]]
    """
    image, offsets = without_alpha(image), check_offsets(offsets)
    if image.itemsize > 1:  # A hot pixel would make up nearly all of the mean.
        start, end = np.quantile(image, [0.002, 0.998]).tolist()
        image = image.clip(2 * start - end, 2 * end - start) if start < end else image
    low, high = float(image.min()), float(image.max())
    planes = np.empty((image.shape[2], *image.shape[:2]), np.float32)
    for plane, channel in zip(planes, np.moveaxis(image, 2, 0), strict=True):
        plane[:] = np.subtract(channel, low, dtype=np.float64) / (high - low or 1)
    weights = np.zeros((len(offsets), *image.shape[:2]), np.float32)
    pairs = []
    for weight, offset in zip(weights, offsets, strict=True):
        first, second = pair_slices(weight.shape, offset)
        pairs.append(weight[first])
        for plane in planes:
            pairs[-1] += np.square(plane[first] - plane[second])
    mean = float(weights.sum(dtype=np.float64)) / max(1, sum(part.size for part in pairs))
    for part, offset in zip(pairs, offsets.tolist(), strict=True):
        part[:] = np.exp(part / (-2 * mean or 1)) / float(np.hypot(*offset))
    return weights


def pair_weights(image: ArrayLike, prior: float, contrast: float) -> np.ndarray:
    """Return the (4, H, W) Potts weights of a label `prior` plus a `contrast` term.

    The prior is paid whatever two pixels' colours; the contrast term fades across edges.
    """
    if not (0 <= prior < np.inf and 0 <= contrast < np.inf):
        raise ValueError(f"prior and contrast must be finite and 0 or more: {prior}, {contrast}")
    lengths = np.linalg.norm(EIGHT_NEIGHBOURS, axis=1).astype(np.float32)
    return prior / lengths[:, None, None] + contrast * contrast_weights(image)


def _unit_range(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise TypeError(f"probabilities must be real numbers, not {values.dtype}")
    low, high = float(values.min()), float(values.max())
    if np.isnan(high):
        raise ValueError("the probabilities hold NaN")
    if values.dtype.kind == "u" and values.itemsize <= 2 and high > 1:
        return values / full_scale(values.dtype)
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise ValueError(
            f"probabilities must lie in [0, 1], but run from {low:g} to {high:g}; "
            "if they are logits, apply a sigmoid or softmax first"
        )
    return values.astype(np.float64).clip(0, 1)
