"""Each part's colours in the image at hand, so that a white leg may differ from a black body.

A part's *zone* is the pixels to which it is the nearest visible part. Each zone has two histograms,
of the part and of the background beside it. Their bins are a palette of the image's own colours.
OBJ CUT has one pair of histograms for the whole object; the zones are our own.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from learnseg.features.textons import nearest_centres
from learnseg.objcut.shapes import Shape

_N_COLOURS = 64
_CLUSTERED_PIXELS = 1500
_BLUR = 4.2  # Of the histograms, in Lab units.
_COUNTED = np.s_[::2, ::2]
_REACH = 2.8  # How far from the outline background still counts, in `Shape.depth`'s units.
# A pixel that is inside the pose but not labelled still counts a little, or a leg that one cut
# has dropped could never come back.
_UNLABELLED_VOTE = 0.3
# The share of all zones' counts that each zone borrows, for the part and for the background.
_BORROWED = 0.2, 0.05
_FLOOR = 3e-4


@dataclass(frozen=True, eq=False)
class Palette:
    """An image's `colours`, as (H, W) indices, and how a count spreads to `similar` ones."""

    colours: np.ndarray
    similar: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Palette":
        """Cluster an RGB uint8 image's colours by k-means."""
        lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab).reshape(-1, 3).T.astype(np.float32, order="C")
        lab[0] /= 2
        rng = np.random.default_rng(0)
        some = np.ascontiguousarray(lab[:, rng.integers(lab.shape[1], size=_CLUSTERED_PIXELS)])
        # Far-flung seeds keep bins for rare colours, such as a leg's.
        seeds, gaps = [some[:, 0]], np.full(_CLUSTERED_PIXELS, np.inf)
        for luck in rng.random((_N_COLOURS - 1, _CLUSTERED_PIXELS)) ** 8:
            gaps = np.minimum(gaps, np.square(some - seeds[-1][:, None]).sum(axis=0))
            seeds.append(some[:, np.argmax(gaps * luck)])
        centres = np.array(seeds)
        for _ in range(2):
            members = nearest_centres(some, centres) == np.arange(_N_COLOURS)[:, None]
            members = members.astype(np.float32)
            centres = (members @ some.T + centres) / (members.sum(axis=1, keepdims=True) + 1)
        similar = np.exp(-np.square(centres[:, None] - centres).sum(axis=2) / (2 * _BLUR**2))
        colours = nearest_centres(lab, centres).reshape(pixels.shape[:2])
        return cls(colours, similar / similar.sum(axis=1, keepdims=True))

    def log_ratios(
        self, shape: Shape, labels: np.ndarray | None = None, seen: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Learn the zones' histograms under one pose, given a labelling and the pixels `seen`.

        Returns `table` and `keys`. At each pixel, `table[part, keys]` is the log likelihood ratio
        of that part against the pixel's own background.
        """
        count, depth = len(shape.outlines), shape.depth[_COUNTED]
        keys = shape.zones * _N_COLOURS + self.colours
        # Pixels near the outline count less, since they may be on the wrong side of it.
        inside = (0.5 + depth).clip(0, 1) ** 2
        outside = (0.5 - depth / 2).clip(0, 1) ** 2 * np.exp(depth.clip(max=0) / _REACH)
        if labels is not None:
            inside = inside * (_UNLABELLED_VOTE + (1 - _UNLABELLED_VOTE) * labels[_COUNTED])
            outside = outside * (1 - labels[_COUNTED])
        logs = []
        for votes, borrowed in zip((inside, outside), _BORROWED, strict=True):
            votes = votes if seen is None else votes * seen[_COUNTED]
            counts = np.bincount(keys[_COUNTED].ravel(), votes.ravel(), count * _N_COLOURS)
            counts = counts.reshape(count, _N_COLOURS) @ self.similar + 1e-6
            counts += borrowed * counts.sum(axis=0)
            logs.append(np.log(counts / counts.sum(axis=1, keepdims=True) + _FLOOR))
        return (logs[0][:, None] - logs[1]).reshape(count, -1).astype(np.float32), keys
