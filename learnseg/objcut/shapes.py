"""The interface between EM and a shape model.

A `ShapeModel` finds `Proposals`, the putative poses in an image. EM samples `Shape`s from those.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from learnseg.features.geometry import Box, as_box
from learnseg.objcut.geometry import distance_inside

_SUBPIXEL_BITS = 4
_DEPTH_UNIT = 0.04


class ShapeModel(ABC):
    """A class's shape, which can be found in an image.

    Subclasses implement `propose`, as `PictorialStructure` and `Exemplars` do.

    Examples
    --------
    >>> from learnseg.objcut import Exemplars
    >>> isinstance(Exemplars.from_masks([np.tri(9)]), ShapeModel)
    True
    """

    @abstractmethod
    def propose(self, pixels: np.ndarray, views: "Views | None" = None) -> "Proposals":
        """Find the putative poses in an image.

        Parameters
        ----------
        pixels : (H, W, 3) uint8 array
            An RGB image.
        views : Views, optional

        Returns
        -------
        Proposals
        """

    def support(self, pixels: np.ndarray, box: Box, mirrored: bool) -> float:
        """Return the log likelihood of the shape in a detection's box. By default it is 0.

        Parameters
        ----------
        pixels : (H, W, 3) uint8 array
        box : (x0, y0, x1, y1)
        mirrored : bool
            Whether the object faces away from the model's direction.

        Returns
        -------
        float
        """
        return 0.0


class Proposals(ABC):
    """The putative poses in one image.

    Attributes
    ----------
    score : float
        The detection score. The object is taken to be present when it is above 0.

    Examples
    --------
    >>> import learnseg
    >>> from learnseg.datasets import make_walkers
    >>> image = make_walkers(1, size=(60, 80), n_frames=1)[0].frames[0]
    >>> learnseg.load("horse").shapes_.propose(image).best().mask.shape
    (60, 80)
    """

    score: float

    @abstractmethod
    def best(self, labelling: np.ndarray | None = None) -> "Shape":
        """Return the most probable pose.

        Parameters
        ----------
        labelling : (H, W) bool array, optional
            The current segmentation, on which the poses are conditioned.

        Returns
        -------
        Shape
        """

    @abstractmethod
    def sample(
        self, n: int, rng: np.random.Generator, labelling: np.ndarray | None = None
    ) -> list["Shape"]:
        """Draw poses from the posterior.

        Parameters
        ----------
        n : int
            The number of draws.
        rng : Generator
        labelling : (H, W) bool array, optional
            The current segmentation, on which the poses are conditioned.

        Returns
        -------
        list of Shape
            Repeats are merged. The weights sum to 1, and the heaviest shape is first.
        """

    def following(self, samples: list["Shape"]) -> "Proposals":
        """Return the proposals for EM's next round. By default they are these again.

        Parameters
        ----------
        samples : list of Shape
            What `sample` or `best` gave in this round.

        Returns
        -------
        Proposals
        """
        return self


@dataclass(frozen=True, eq=False)
class Shape:
    """The object in one pose.

    Parameters
    ----------
    size : tuple
        The image's height and width.
    outlines : tuple of ndarray
        A polygon for each part, as (n, 2) x and y in the image.
    layers : ndarray
        A part hides those of lower layers.
    poses : ndarray
        (n_parts, 4): x, y, scale and rotation in radians.
    mirrored : bool, default False
        Whether the object faces away from the model's direction.
    weight : float, default 1.0
        Its share among the samples that it was drawn with.

    Examples
    --------
    >>> square = np.array([[1.0, 1], [2, 1], [2, 2], [1, 2]])
    >>> shape = Shape((4, 4), (square,), np.array([0]), np.array([[1.5, 1.5, 1, 0]]))
    >>> int(shape.mask.sum())
    4
    """

    size: tuple[int, int]
    outlines: tuple[np.ndarray, ...]
    layers: np.ndarray
    poses: np.ndarray
    mirrored: bool = False
    weight: float = 1.0

    @property
    def box(self) -> Box:
        """``(x0, y0, x1, y1)`` around all parts. It may reach outside the image."""
        points = np.concatenate(self.outlines)
        return as_box(np.array([points.min(axis=0), points.max(axis=0) + 1], float))

    @cached_property
    def part_map(self) -> np.ndarray:
        """(H, W) int16: the part that is seen at each pixel, or -1."""
        seen = np.full(self.size, -1, np.int16)
        for part in np.argsort(self.layers, kind="stable"):
            corners = np.rint(self.outlines[part] * 2**_SUBPIXEL_BITS).astype(np.int32)
            cv2.fillPoly(seen, [corners], (int(part),), shift=_SUBPIXEL_BITS)
        return seen

    @property
    def mask(self) -> np.ndarray:
        """(H, W) bool: the whole object."""
        return self.part_map >= 0

    @cached_property
    def distance(self) -> np.ndarray:
        """(H, W) float32: pixels to the outline, positive outside."""
        mask = self.mask
        signed = distance_inside(~mask) - distance_inside(mask) + mask - np.float32(0.5)
        return signed.clip(-sum(self.size), sum(self.size))

    @cached_property
    def depth(self) -> np.ndarray:
        """(H, W) float32: the distance inside the outline, in 25ths of the root of the area."""
        unit = _DEPTH_UNIT * np.sqrt(np.count_nonzero(self.mask) + 1, dtype=np.float32)
        return -self.distance / unit

    @cached_property
    def zones(self) -> np.ndarray:
        """(H, W) int: the part that is seen at each pixel, or else nearest to it."""
        mask = self.mask
        if not mask.any():
            return np.zeros(self.size, int)
        nearest = cv2.distanceTransformWithLabels(
            (~mask).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )[1]
        return self.part_map[mask].astype(int)[nearest - 1]

    def resized(self, size: tuple[int, ...]) -> "Shape":
        """Return this pose in a resized copy of its image.

        Parameters
        ----------
        size : (height, width)

        Returns
        -------
        Shape
        """
        zoom = np.divide(size, self.size)[::-1]
        poses = self.poses * [*zoom, zoom.mean(), 1] + [*(zoom - 1) / 2, 0, 0]
        outlines = tuple((points + 0.5) * zoom - 0.5 for points in self.outlines)
        return replace(self, size=(size[0], size[1]), outlines=outlines, poses=poses)


@dataclass(frozen=True)
class Views:
    """Learned evidence that a shape model may use beside the pixels. Maps have the image's size.

    Parameters
    ----------
    boundaries : ndarray, optional
        Probability of a boundary at each pixel, not thinned.
    probability : ndarray, optional
        Probability of the object at each pixel.
    box : tuple, optional
        Roughly where the object is: ``(x0, y0, x1, y1)``.

    Examples
    --------
    >>> Views(box=(10, 10, 40, 40)).probability is None
    True
    """

    boundaries: np.ndarray | None = None
    probability: np.ndarray | None = None
    box: Box | None = None
