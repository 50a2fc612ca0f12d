"""Training instances whose parts are known."""

from dataclasses import dataclass

import numpy as np

from learnseg._checks import require, require_table


@dataclass(frozen=True)
class Figure:
    """One picture of the object, cut into parts.

    Parts correspond by index across figures, and all figures face the same way.

    Parameters
    ----------
    image : ndarray
        (H, W, 3) uint8 RGB.
    parts : ndarray
        (n_parts, H, W) bool. Masks may overlap where one part hides another. An empty mask is a
        part that this figure lacks.
    layers : ndarray
        (n_parts,) int, from 0. A part hides those of lower layers.

    Examples
    --------
    >>> parts = np.array([[[1, 1, 0, 0]], [[0, 1, 1, 0]]], bool)
    >>> Figure(np.zeros((1, 4, 3), np.uint8), parts, np.array([1, 0])).part_map.tolist()
    [[0, 0, 1, -1]]
    """

    image: np.ndarray
    parts: np.ndarray
    layers: np.ndarray

    def __post_init__(self) -> None:
        require(
            self.image.dtype == np.uint8 and self.image.shape[2:] == (3,),
            "a figure's image must be (H, W, 3) uint8",
        )
        require(
            self.parts.dtype == bool and self.parts.shape[1:] == self.image.shape[:2],
            "a figure's parts must be boolean masks of its image's size",
        )
        require(self.parts.any(), "a figure needs at least one part that is not empty")
        require_table("layers", self.layers, (len(self.parts),), int, 0)

    @property
    def mask(self) -> np.ndarray:
        """(H, W) bool: the whole object."""
        return np.asarray(self.parts.any(axis=0))

    @property
    def part_map(self) -> np.ndarray:
        """(H, W) int16: the part that is seen at each pixel, or -1."""
        seen = np.full(self.parts.shape[1:], -1, np.int16)
        for part in np.argsort(self.layers, kind="stable"):
            seen[self.parts[part]] = part
        return seen

    def mirrored(self) -> "Figure":
        """Return this figure facing the other way."""
        return Figure(self.image[:, ::-1].copy(), self.parts[:, :, ::-1].copy(), self.layers)
