"""The contrast-dependent MRF of an image: unary log-odds, a label prior and a contrast term."""

import numpy as np
from numpy.typing import ArrayLike

from learnseg.inference import Result
from learnseg.inference.smoothing import contrast_cut, pair_weights


def colour_cut(image: ArrayLike, log_odds: ArrayLike, prior: float, contrast: float) -> Result:
    """Label each pixel as object (1) or background (0) by one graph cut.

    Parameters
    ----------
    image : array of shape (H, W) or (H, W, C)
    log_odds : array of shape (H, W)
        What the label 0 costs more than the label 1. +inf and −inf fix a pixel's label.
    prior : float
        The cost of different labels at adjacent pixels, whatever their colours.
    contrast : float
        Their further cost if they have one colour. It fades across the image's edges.

    Returns
    -------
    Result
        In its energy, a pixel pays |log_odds| for its less likely label, and nothing for the other.

    References
    ----------
    M. P. Kumar, P. H. S. Torr and A. Zisserman, "OBJ CUT", CVPR 2005.

    Examples
    --------
    >>> colour_cut([[0, 0, 9, 9]], [[-5, 0.1, -0.1, 5]], prior=1, contrast=2).labels.tolist()
    [[0, 0, 1, 1]]
    """
    odds, weights = np.asarray(log_odds, float), pair_weights(image, prior, contrast)
    if odds.shape != weights.shape[1:]:
        raise ValueError(f"log_odds has shape {odds.shape}, but the image {weights.shape[1:]}")
    return contrast_cut(odds, weights)
