"""The energy that seeds and ObjCut share: unary log-odds, a label prior and a contrast term."""

import numpy as np
from numpy.typing import ArrayLike

from learnseg.inference import EIGHT_NEIGHBOURS, Energy, Result, contrast_weights, graph_cut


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

    Examples
    --------
    >>> colour_cut([[0, 0, 9, 9]], [[-5, 0.1, -0.1, 5]], prior=1, contrast=2).labels.tolist()
    [[0, 0, 1, 1]]
    """
    return graph_cut(cut_energy(log_odds, pair_weights(image, prior, contrast)))


def pair_weights(image: ArrayLike, prior: float, contrast: float) -> np.ndarray:
    """Return the (4, H, W) Potts weights of `colour_cut`, to keep for several cuts of one image."""
    if not (0 <= prior < np.inf and 0 <= contrast < np.inf):
        raise ValueError(f"prior and contrast must be finite and 0 or more: {prior}, {contrast}")
    lengths = np.linalg.norm(EIGHT_NEIGHBOURS, axis=1).astype(np.float32)
    return prior / lengths[:, None, None] + contrast * contrast_weights(image)


def cut_energy(log_odds: ArrayLike, weights: np.ndarray) -> Energy:
    """Return the energy of `colour_cut`, given its `pair_weights`."""
    odds = np.asarray(log_odds, float)
    if odds.shape != weights.shape[1:]:
        raise ValueError(f"log_odds has shape {odds.shape}, but the image {weights.shape[1:]}")
    return Energy.grid(np.stack([odds, -odds], axis=2).clip(0), EIGHT_NEIGHBOURS, potts=weights)
