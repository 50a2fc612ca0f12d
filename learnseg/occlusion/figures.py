"""The figure map: how likely each pixel is to belong to a moving object.

This step is our own design. A planted foot has no motion of its own, and a swinging arm occludes
its own body, so an edge alone cannot say where an object ends. Here a forest judges whole regions:
by their motion, by the boundaries round them, and by their likeness to what clearly moves.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import splu

from learnseg.boosting import ArraySource, Chunk, Forest
from learnseg.features.filters import blur
from learnseg.grouping.inputs import frame_values, shrink
from learnseg.occlusion.piecewise_flow import NEIGHBOURS, border_pixels, rippled_basins

N_FIGURE_CUES = 31
_SEED = 18  # The cue that stands for the figure where no forest was trained.
_SPREAD = 600  # The weight of a pixel of border in the diffusion, against one of area.
_RIM_STARTS = 8
_COLOUR_BINS = (12, 12, 12, 5)
_CELL, _SURROUNDS = 8, (1.2, 3, 8)  # Surroundings are averaged over cells, with these σ.


def describe_pixels(image: np.ndarray, motions: Sequence[np.ndarray]) -> np.ndarray:
    """Return what `Regions.of` averages, as `(h, w, 9)` float16.

    `image` is the halved frame. The five maps of `motions`, of any size, are the speed, the
    enclosure, the gain over the camera's motion, the dense flow's speed and its unsteadiness.
    """
    lightness, *chroma = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2Lab).astype(np.float32))
    roughness = np.abs(lightness - blur(lightness, 1))
    planes = [lightness / 2.5, *chroma, roughness, *(shrink(m, image.shape[:2]) for m in motions)]
    return np.dstack(planes).clip(0, 1000).astype(np.float16)


@dataclass(frozen=True)
class Regions:
    """The basins between a frame's edges and boundaries, at half its size.

    Attributes
    ----------
    labels : (h, w) int32 array
    cues : (n_regions, N_FIGURE_CUES) float32 array
        Model files refer to them by position, so their order is fixed.
    """

    labels: np.ndarray
    cues: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray, edges: np.ndarray, marks: np.ndarray) -> "Regions":
        """Take `describe_pixels`, the widened root of the edges as bytes, and thin boundaries."""
        shape = pixels.shape[:2]
        edges = shrink(edges, shape) / np.float32(255)
        marks = shrink(cv2.dilate(marks, np.ones((4, 4), np.uint8)), shape)
        graph = _Graph(*rippled_basins(blur(edges + np.sqrt(marks), 1.5), 0.01))
        means = graph.means(pixels.astype(np.float32))
        colours = np.column_stack([means[:, :3], 8 * np.log1p(means[:, 3])])
        speed, enclosure, gain, smooth_speed, unsteadiness = means[:, 4:].T
        on_edges, on_marks = graph.border_means(np.square(edges)), graph.border_means(marks)
        contrasts = np.linalg.norm(colours[graph.pairs[0]] - colours[graph.pairs[1]], axis=1)

        # How well each region is fenced off from the frame's rim.
        rim = np.unique(frame_values(graph.labels))
        starts = rim[:: len(rim) // _RIM_STARTS + 1]
        crossed = np.sort(dijkstra(graph.matrix(on_marks**1.5 + 1e-6), indices=starts), axis=0)
        unlike = graph.matrix(on_edges + contrasts / 100 + 1e-6)
        remoteness = dijkstra(unlike, indices=rim, min_only=True)
        walls = _walls(marks, graph.centres)
        fences = crossed[len(crossed) // 2], walls[0], walls.mean(axis=0)
        signs = [speed, enclosure, *map(_relative, (*fences, gain, remoteness))]

        # What is both fast and fenced off is the seed. Its colours point to the rest of the figure.
        seed = np.sqrt(speed.clip(0, 1) * signs[2].clip(0, 1)) + signs[3].clip(0, 1)
        seed = _relative(np.square(seed)).clip(0, 1)
        around = [_relative(graph.surroundings(seed, sigma), 1) for sigma in _SURROUNDS]
        likeness = _likeness(colours, graph.areas, seed, (4 * around[1]).clip(0, 1))

        spread = [*signs, *likeness, seed]
        diffused = graph.diffused(spread, np.exp(-6 * (on_edges + on_marks) - contrasts / 15))
        cues = [*signs, *likeness, *diffused, seed, *around, seed / (around[1] + 0.02)]
        cues += [smooth_speed, unsteadiness / (speed + 0.1), gain, crossed[0], walls[1]]
        cues += [np.abs(colours[:, 0] - np.average(colours[:, 0], weights=seed + 1e-9))]
        cues += [_relative(diffused[-1], 1)]
        return cls(graph.labels, np.array(cues, np.float32).T.copy())

    def figure(self, forest: Forest | None) -> np.ndarray:
        """Return the `(h, w)` float32 map. With no forest, it is the diffused seed."""
        if forest is None:
            return self.cues[:, _SEED].clip(0, 1).take(self.labels)
        found = forest.predict(ArraySource(self.cues), np.arange(len(self.cues)))
        return found.astype(np.float32).take(self.labels)

    def samples(self, mask: np.ndarray, labelled: np.ndarray) -> Chunk:
        """Return the regions as a forest learns from them. Frames with small figures weigh more."""
        inside, known = (
            np.bincount(
                self.labels.ravel(), shrink(one.astype(np.float32), self.labels.shape).ravel()
            )
            for one in (mask & labelled, labelled)
        )
        weights = np.sqrt(known / (inside.sum() / self.labels.size + 0.002)) / 30
        targets = (inside / (known + 1e-6)).clip(0, 1)
        return Chunk(ArraySource(self.cues), targets.astype(np.float32), weights.astype(np.float32))


class _Graph:
    """Regions and the borders between them. `pairs` is `(2, n_borders)`."""

    def __init__(self, labels: np.ndarray, count: int) -> None:
        self.labels, flat = labels, labels.ravel()
        self.areas = np.bincount(flat).astype(float)
        self._members = sparse.csc_array(
            (np.ones(len(flat), np.float32), flat, np.arange(len(flat) + 1, dtype=np.int32))
        )
        self.centres = self.means(np.dstack([*np.indices(labels.shape, np.float32)])).astype(int).T
        self._here, there = border_pixels(labels)
        ends = np.sort([flat[self._here], flat[there]], axis=0).astype(np.int64)
        keys, self._border, self.lengths = np.unique(
            ends[0] * count + ends[1], return_inverse=True, return_counts=True
        )
        self.pairs = np.array(np.divmod(keys, count))

    def means(self, planes: np.ndarray) -> np.ndarray:
        return self._members @ planes.reshape(self.labels.size, -1) / self.areas[:, None]

    def border_means(self, plane: np.ndarray) -> np.ndarray:
        return np.bincount(self._border, plane.take(self._here)) / self.lengths

    def matrix(self, weights: np.ndarray) -> sparse.csr_array:
        both_ways = np.hstack([self.pairs, self.pairs[::-1]])
        return sparse.csr_array((np.tile(weights, 2), both_ways), shape=(len(self.areas),) * 2)

    def surroundings(self, values: np.ndarray, sigma: float) -> np.ndarray:
        """The Gaussian mean of the values round each region."""
        shape = tuple(side // _CELL + 1 for side in self.labels.shape)
        cells = np.ravel_multi_index(tuple(self.centres // _CELL), shape)
        sums, areas = (
            blur(np.bincount(cells, one, shape[0] * shape[1]).reshape(shape), sigma).take(cells)
            for one in (values * self.areas, self.areas)
        )
        return sums / areas

    def diffused(self, signals: Sequence[np.ndarray], passage: np.ndarray) -> np.ndarray:
        """Let each signal spread to the regions that it can reach through open borders."""
        links = self.matrix(_SPREAD * (self.lengths * passage + 1e-3))
        system = (sparse.diags_array(links.sum(axis=1) + self.areas) - links).tocsc()
        solver = splu(system, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        return solver.solve(np.transpose(signals * self.areas)).T


def _walls(marks: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The strongest boundary in each of four directions from the centres, weakest first."""
    coarse, found = cv2.dilate(marks, NEIGHBOURS)[::2, ::2], []
    for axis in 0, 1:
        found.append(np.maximum.accumulate(coarse, axis))
        found.append(np.flip(np.maximum.accumulate(np.flip(coarse, axis), axis), axis))
    return np.sort([one[tuple(centres // 2)] for one in found], axis=0)


def _likeness(
    colours: np.ndarray, areas: np.ndarray, seed: np.ndarray, near: np.ndarray
) -> list[np.ndarray]:
    """The seed's share of each region's colour: in the whole frame, and in what is `near` it."""
    bins = np.array(_COLOUR_BINS)
    places = ((colours - colours.mean(axis=0)) / (colours.std(axis=0) + 2) / 5 + 0.5) * bins
    cells = np.ravel_multi_index(tuple(places.astype(int).T), _COLOUR_BINS, mode="clip")
    own, everything, rest = (
        ndimage.gaussian_filter(
            np.bincount(cells, areas * share, bins.prod()).reshape(bins), 0.6, truncate=2
        ).take(cells)
        for share in (seed, 1, (1 - seed) * near)
    )
    return [_relative(own / (everything + 5), 1), own / (own + rest + 5)]


def _relative(values: np.ndarray, quantile: float = 0.99) -> np.ndarray:
    return values / (np.quantile(values, quantile) + 1e-3)
