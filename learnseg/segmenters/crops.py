"""A window at one resolution, and what the pixel classifier is told about it beyond its pixels."""

from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from learnseg.backbones.tokens import Tokens
from learnseg.features.picture import Picture
from learnseg.features.resampling import resized
from learnseg.features.sites import Sites
from learnseg.features.spreading import spread
from learnseg.pixels.context import Given
from learnseg.pixels.scene import Evidence, Scene
from learnseg.segmenters.boxes import Box
from learnseg.segmenters.frames import Frame
from learnseg.segmenters.shape_prior import describe

WINDOW = Given("window", 4, 16)

# How far the map spreads over open ground, in cells, and how much a boundary holds it back.
_SPREADS = ((6, 15), (25, 35))


@dataclass(frozen=True)
class Crop:
    """Arrays on a `Frame`, or on one that has been halved.

    Attributes
    ----------
    image : (H, W, C) uint8 array
    edges : (H, W) uint8 array
        A boundary detector's soft map.
    inside : (H, W) bool array
        The cells that lie in the photograph.
    prior : (H, W) uint8 array
        The likely shape.
    view : (x0, y0, x1, y1)
        What part of the given window's frame this is, in shares of that frame.
    tokens : Tokens, optional
        What a backbone made of it.
    """

    image: np.ndarray
    edges: np.ndarray
    inside: np.ndarray
    prior: np.ndarray
    view: Box = (0, 0, 1, 1)
    tokens: Tokens | None = None

    def halved(self) -> "Crop":
        size = self.edges.shape[1] // 2, self.edges.shape[0] // 2
        image, edges, prior = (resized(a, size) for a in (self.image, self.edges, self.prior))
        return Crop(image, edges, self.inside[::2, ::2].copy(), prior, self.view, self.tokens)

    def moved(self, view: Box) -> "Crop":
        """Return another view of this crop. Cells that it did not cover count as outside."""
        image, edges = seen_in(view, self.image), seen_in(view, self.edges)
        tokens = self.tokens and self.tokens.resampled(partial(seen_in, view))
        return Crop(image, edges, seen_in(view, self.inside) > 0.5, edges, view, tokens)

    def describe(self, rough: np.ndarray | None = None) -> np.ndarray:
        """What a shape prior reads. Without a `rough` map, a backbone's guess stands in."""
        if rough is None and self.tokens:
            rough = self.tokens.guesses[0] / np.float32(200)
        return describe(Picture(self.image), rough)

    def with_prior(self, prior: np.ndarray) -> "Crop":
        as_bytes = cv2.convertScaleAbs(prior, alpha=255)
        return replace(self, prior=resized(as_bytes, self.edges.shape[::-1]))

    @property
    def given(self) -> dict[str, Evidence]:
        return {WINDOW.name: self._evidence, **(self.tokens.given if self.tokens else {})}

    def _evidence(self, scene: Scene, sites: Sites) -> tuple[list[np.ndarray], list[np.ndarray]]:
        areas = scene.maps["areas"] * self.inside
        levels = np.arange(256, dtype=np.float32) / 255
        passages = (np.exp(-1 / reach - hold * levels**2) for reach, hold in _SPREADS)
        spreads = (spread(areas, cv2.LUT(self.edges, passage)) for passage in passages)
        planes = [self.edges, self.prior, *(cv2.convertScaleAbs(s, alpha=255) for s in spreads)]
        return planes, [sites.read(self.inside), *_layout(areas, sites, self.view)]


def seen_in(view: Box, array: np.ndarray) -> np.ndarray:
    """Enlarge the part of an array under `view` to the array's size."""
    height, width = array.shape[:2]
    x0, y0, x1, y1 = view
    return Frame(height, width, 0, 0).crop(
        array, (x0 * width, y0 * height, x1 * width, y1 * height)
    )


def occupied_box(areas: np.ndarray) -> np.ndarray:
    """The (x0, y0, x1, y1) of a map's object, as shares of the frame. Specks hardly move it."""
    sure, ends = np.maximum(areas - np.float32(0.3), np.float32(1e-6)), []
    for axis in 0, 1:
        mass = np.append(0, np.cumsum(sure.sum(axis=axis), dtype=float))
        ends.append(np.interp([0.01, 0.99], mass / mass[-1], np.linspace(0, 1, len(mass))))
    return np.transpose(ends).ravel()


def _layout(areas: np.ndarray, sites: Sites, view: Box) -> list[np.ndarray]:
    """Where each site is in the window and in the object found so far, and how those two agree."""
    (height, width), (x0, y0, x1, y1) = areas.shape, occupied_box(areas)
    x, y = (np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height
    own_x, own_y = (x - (x0 + x1) / 2) / (x1 - x0), (y - (y0 + y1) / 2) / (y1 - y0)
    left, top, right, bottom = view
    given_x, given_y = left + x * (right - left), top + y * (bottom - top)
    size = (x1 - x0) * (right - left), (y1 - y0) * (bottom - top)
    misfit = (
        abs(left + right - 1) + abs(x0 + x1 - 1),
        abs(top + bottom - 1) + abs(y0 + y1 - 1),
        *size,
    )
    by_column = [abs(x - 0.5) * 2, abs(given_x - 0.5) * 2, abs(own_x), 2 * areas.mean(axis=0)]
    by_row = [y, given_y, 0.5 + own_y / 1.5, 2 * areas.mean(axis=1)]
    cues = [(255 * v).astype(np.float32).take(sites.columns) for v in by_column]
    cues += [(255 * v).astype(np.float32).take(sites.rows) for v in by_row]
    # What lies above and below in the column, and the lesser of the row's two sides.
    above, before = areas.cumsum(axis=0), areas.cumsum(axis=1)
    cues += [sites.read(one) * (400 / height) for one in (above, above[-1] - above)]
    cues.append(sites.read(np.minimum(before, before[:, -1:] - before)) * (1000 / width))
    gains = 800, 1200, 255, 255
    return cues + [
        np.full(len(sites), g * v, np.float32) for g, v in zip(gains, misfit, strict=True)
    ]
