"""A histogram of colours, as a model of how an object or its background looks."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage


@dataclass(frozen=True, eq=False)
class ColourModel:
    """The probability of each cell of the RGB cube. Grey is taken as R = G = B.

    Attributes
    ----------
    probabilities : (bins, bins, bins) float32 array
        All positive, with a sum of 1.

    Examples
    --------
    >>> image = np.array([[[200, 0, 0], [190, 9, 0], [0, 0, 200]]], np.uint8)
    >>> red, blue = ColourModel.fit(image[0, :1]), ColourModel.fit(image[0, 2:])
    >>> (red.cost(image) < blue.cost(image)).tolist()
    [[True, True, False]]
    """

    probabilities: np.ndarray = field(repr=False)

    def __post_init__(self) -> None:
        cube = self.probabilities
        if cube.ndim != 3 or len(set(cube.shape)) > 1 or not ((cube > 0) & (cube <= 1)).all():
            raise ValueError("a colour model must be a cube of positive probabilities")

    @classmethod
    def fit(
        cls,
        colours: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        bins: int = 16,
        smoothing: float = 0.6,
        floor: float = 0.05,
    ) -> "ColourModel":
        """Count colours. With none, every colour is equally likely.

        Parameters
        ----------
        colours : (..., 3) or (..., 1) uint8 array
        weights : (...) array, optional
            How much each colour counts, such as a mask.
        bins : int, default 16
            Cells along each axis.
        smoothing : float, default 0.6
            The σ of a blur of the counts, in cells.
        floor : float, default 0.05
            The share of the probability that all cells get equally, for unseen colours.

        Returns
        -------
        ColourModel
        """
        if not (1 <= bins <= 256 and smoothing >= 0 and 0 < floor <= 1):
            raise ValueError("bins must be in [1, 256], smoothing 0 or more, and floor in (0, 1]")
        cells = _cells(colours, bins := int(bins))
        shares = np.ones(cells.shape) if weights is None else np.asarray(weights, float)
        if shares.shape != cells.shape or not (np.isfinite(shares) & (shares >= 0)).all():
            raise ValueError(f"weights must be finite, 0 or more, and of shape {cells.shape}")
        counts = np.bincount(cells.ravel(), shares.ravel(), bins**3).astype(float)
        counts = ndimage.gaussian_filter(counts.reshape((bins,) * 3), smoothing)
        counts = (1 - floor) * counts / (counts.sum() or 1) + floor / counts.size
        return cls((counts / counts.sum()).astype(np.float32))

    def cost(self, colours: ArrayLike) -> np.ndarray:
        """Return the negative log probability of each colour.

        Parameters
        ----------
        colours : (..., 3) or (..., 1) uint8 array

        Returns
        -------
        (...) float32 array
        """
        return -np.log(self.probabilities).ravel()[_cells(colours, len(self.probabilities))]


def _cells(colours: ArrayLike, bins: int) -> np.ndarray:
    array = np.asarray(colours)
    if array.dtype != np.uint8 or array.shape[-1:] not in ((1,), (3,)):
        raise ValueError(
            f"colours must be uint8 with a last axis of 3 or 1, not {array.dtype} {array.shape}"
        )
    levels = np.broadcast_to(array.astype(np.int32) * bins >> 8, (*array.shape[:-1], 3))
    return (levels[..., 0] * bins + levels[..., 1]) * bins + levels[..., 2]
