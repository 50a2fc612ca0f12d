"""The root template: a whole-object detector over position, scale and mirroring.

It is a linear discriminant on histograms of oriented gradients, and our own addition in front of
the paper's part cascade. It needs no negative images: rotated training images stand in for them.

References
----------
N. Dalal and B. Triggs. Histograms of oriented gradients for human detection. CVPR, 2005.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import linalg

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg.features.geometry import Box, as_box, resized
from learnseg.io.storage import storable
from learnseg.objcut.geometry import (
    UNIT,
    HalfSize,
    Placement,
    crop_half_size,
    dilated,
    from_xy,
    nearest_known,
    points_of,
    to_xy,
)
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.windows import box_iou

# Features
N_ORIENTATIONS = 8
_CELL = 4
_ZOOM = 28 / UNIT  # The template's pixels in one model pixel.
_N_CHANNELS = N_ORIENTATIONS + 1
_MIRRORED_CHANNELS = [*(-np.arange(N_ORIENTATIONS) % N_ORIENTATIONS), N_ORIENTATIONS]

# Search
_SCALE_STEP = 2 ** (1 / 6)
_LARGEST, _SMALLEST = 1.25, 0.2  # The object's box, as a share of the image.
_FINEST_SCALE = 0.3
_LONGEST_LEVEL = 1000
_HINT_WEIGHT = 2.0

# Training
_MOST_CELLS = 320
_N_NEGATIVES = 12_000
_MINED_IMAGES = 150
_SHRINKAGE = 0.5
_HARD_SHARE = 0.5
_TILE = (220, 170)
_SHAPE_SIZE = (24, 24)
# A class is rotation invariant if rotated masks keep this share of their IoU with the mean mask.
_INVARIANT_IOU = 0.88


@storable(name="RootTemplate")
@dataclass(frozen=True, eq=False)
class RootTemplate:
    """A linear score of oriented edges: about 1 on objects, and about -1 on hard negatives.

    Attributes
    ----------
    weights : (channels, rows, columns) array
    bias : float
    extent : (4,) array
        The mean figure's box in model coordinates.
    zoom : float
        The template's pixels in one model pixel.
    """

    weights: np.ndarray
    bias: float
    extent: np.ndarray
    zoom: float

    def __post_init__(self) -> None:
        require_table(
            "weights", self.weights, (_N_CHANNELS, *self.weights.shape[-2:]), float, -1e6, 1e6
        )
        require(0 < self.weights[0].size <= 4 * _MOST_CELLS, "the root template has a wrong size")
        require_table("bias", np.array(self.bias), (), float, -1e6, 1e6)
        require_table("zoom", np.array(self.zoom), (), float, 0.01, 1)
        require_table("extent", self.extent, (4,), float, -1e4, 1e4)
        require((self.extent[2:] - self.extent[:2] >= 1).all(), "the root's extent is empty")

    @classmethod
    def learn(
        cls, images: Sequence[np.ndarray], masks: Sequence[np.ndarray], rng: np.random.Generator
    ) -> "RootTemplate":
        """Fit a linear discriminant to random negatives, and again with hard negatives."""
        truths = [Placement.of(mask) for mask in masks]
        points = [to_xy(t.to_model(points_of(m))) for t, m in zip(truths, masks, strict=True)]
        extent = np.mean([[*xy.min(axis=0), *xy.max(axis=0) + 1] for xy in points], axis=0)
        half_size = np.array(crop_half_size(masks, margin=0))
        zoom = min(_ZOOM, _CELL * (_MOST_CELLS / (4 * half_size.prod() + 1)) ** 0.5)
        columns, rows = np.maximum(np.rint(2 * half_size * zoom / _CELL).astype(int), 4)
        root = cls(np.zeros((_N_CHANNELS, rows, columns), np.float32), 0.0, extent, float(zoom))
        pairs = list(zip(images, truths, strict=True))
        positives = np.array(
            [root._features_at(i, _jittered(t, rng)) for i, t in pairs for _ in range(4)]
        )
        pairs = [pairs[index] for index in rng.permutation(len(pairs))[:_MINED_IMAGES]]
        each = _N_NEGATIVES // len(pairs)
        negatives = np.concatenate(
            [root._random_negatives(rotated_at_random(i, rng), each, rng) for i, _ in pairs]
        )
        covariance = np.cov(negatives.T, dtype=np.float32)
        ridge = _SHRINKAGE * covariance.diagonal().mean() + 1e-6
        covariance[np.diag_indices_from(covariance)] += ridge
        root = root._discriminant(positives, negatives, covariance, negatives.mean(axis=0))
        hard = np.concatenate([root._hard_negatives(image, truth, rng) for image, truth in pairs])
        # Hard negatives and positives are few, so their covariances get a small weight.
        for group in hard, positives[::4]:
            centred = group - group.mean(axis=0)
            covariance += centred.T @ centred / (len(group) + 1000)
        negative_mean = _HARD_SHARE * hard.mean(axis=0) + (1 - _HARD_SHARE) * negatives.mean(axis=0)
        return root._discriminant(positives, hard, covariance, negative_mean)

    def find(
        self, pixels: np.ndarray, count: int, hint: Box | None = None
    ) -> tuple[list[Placement], np.ndarray]:
        """Return up to `count` distinct placements and their scores, the best first.

        Placements whose box overlaps the `hint` are ranked higher.
        """
        both = self.weights, self.weights[_MIRRORED_CHANNELS, :, ::-1]
        found = []
        for scale, cells, corner, stride in self._pyramid(pixels):
            for mirrored, weights in enumerate(both):
                scores = _correlate(cells, np.ascontiguousarray(weights, np.float32)) + self.bias
                peaks = np.flatnonzero(scores == cv2.dilate(scores, np.ones((3, 3), np.uint8)))
                for peak in peaks[np.argsort(-scores.flat[peaks], kind="stable")[:3]]:
                    row, column = divmod(int(peak), scores.shape[1])
                    x = _subpixel_peak(scores[row], column)
                    y = _subpixel_peak(scores[:, column], row)
                    placement = Placement(complex(*corner + stride * (x, y)), scale, bool(mirrored))
                    found.append((float(scores[row, column]), placement))
        bonus = [
            _HINT_WEIGHT * box_iou(self.box(p), hint) if hint is not None else 0 for _, p in found
        ]
        kept: list[tuple[float, Placement]] = []
        for index in np.argsort(-np.add([score for score, _ in found], bonus), kind="stable"):
            score, one = found[index]
            same_facing = (other for _, other in kept if other.mirrored == one.mirrored)
            if all(box_iou(self.box(one), self.box(other)) < 0.65 for other in same_facing):
                kept.append((score, one))
            if len(kept) == count:
                break
        return [one for _, one in kept], np.array([score for score, _ in kept])

    def box(self, placement: Placement) -> Box:
        """The mean figure's box in the image."""
        corners = to_xy(placement.to_image(self.extent[::2] + 1j * self.extent[1::2]))
        return as_box(np.sort(corners, axis=0))

    def place(self, box: Box, mirrored: bool) -> Placement:
        """The placement at which the mean figure fills a box."""
        given, own = np.reshape(box, (2, 2)), self.extent.reshape(2, 2)
        scale = float(np.diff(given, axis=0).prod() / np.diff(own, axis=0).prod()) ** 0.5
        offset = Placement(0j, scale, mirrored).to_image(from_xy(own.mean(axis=0)))
        return Placement(complex(from_xy(given.mean(axis=0)) - offset), scale, mirrored)

    def _pyramid(
        self, pixels: np.ndarray
    ) -> Iterator[tuple[float, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each level's scale, padded cells, first window centre and window stride."""
        size = np.array(pixels.shape[1::-1])
        fits = size / (self.extent[2:] - self.extent[:2])
        least = size.max() * self.zoom / _LONGEST_LEVEL
        largest = max(_LARGEST * fits.min(), least)
        smallest = max(_SMALLEST * fits.min(), least, _FINEST_SCALE)
        count = 1 + max(int(np.log(largest / smallest) / np.log(_SCALE_STEP)), 0)
        window = np.array(self.weights.shape[:0:-1])
        for scale in largest / _SCALE_STEP ** np.arange(count)[::-1]:
            counts = np.maximum(np.rint(size * self.zoom / scale / _CELL).astype(int), 1)
            shrinking = counts[0] * _CELL < pixels.shape[1]
            how = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
            level = cv2.resize(pixels, counts * _CELL, interpolation=how)
            if 2 * level.shape[1] <= pixels.shape[1]:
                pixels = level  # Later levels are smaller still, so they start from this one.
            across, down = pad = np.maximum(window // 4, (window - counts + 1) // 2)
            cells = np.pad(_cells(level), ((0, 0), (down, down), (across, across)), "edge")
            stride = size / counts
            yield float(scale), cells, (window / 2 - pad) * stride - 0.5, stride

    def _features_at(self, pixels: np.ndarray, placement: Placement) -> np.ndarray:
        """Return the feature vector that `find` would score at this placement."""
        rows, columns = self.weights.shape[1:]
        scale = placement.scale / self.zoom
        # A crop's side is odd and loses its last pixel, which would shift it by half a pixel.
        centre = placement.centre + scale * complex(-0.5 if placement.mirrored else 0.5, 0.5)
        half_size: HalfSize = ((columns + 2) * _CELL // 2, (rows + 2) * _CELL // 2)
        placement = Placement(centre, scale, placement.mirrored)
        crop = placement.crop(pixels, half_size, cv2.BORDER_REFLECT)
        return _cells(crop)[:, 1:-1, 1:-1].ravel()

    def _random_negatives(
        self, pixels: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        levels = [cells for _, cells, _, _ in self._pyramid(pixels)]
        rows, columns = self.weights.shape[1:]
        windows = []
        for index in rng.integers(len(levels), size=count):
            y, x = rng.integers(np.subtract(levels[index].shape[1:], (rows - 1, columns - 1)))
            windows.append(levels[index][:, y : y + rows, x : x + columns].ravel())
        return np.array(windows)

    def _hard_negatives(
        self, pixels: np.ndarray, truth: Placement, rng: np.random.Generator
    ) -> np.ndarray:
        found = self.find(pixels, 8)[0]
        wrong = [p for p in found if box_iou(self.box(p), self.box(truth)) < 0.45][:4]
        other = rotated_at_random(pixels, rng)
        windows = [self._features_at(pixels, one) for one in wrong]
        return np.array(windows + [self._features_at(other, one) for one in self.find(other, 4)[0]])

    def _discriminant(
        self,
        positives: np.ndarray,
        negatives: np.ndarray,
        covariance: np.ndarray,
        negative_mean: np.ndarray,
    ) -> "RootTemplate":
        """Solve for the weights, scaled so that positives average 1 and negatives -1."""
        difference = positives.mean(axis=0) - negative_mean
        weights = linalg.cho_solve(linalg.cho_factor(covariance), difference)
        high, low = positives.mean(axis=0) @ weights, negatives.mean(axis=0) @ weights
        gain = 2 / max(high - low, 1e-6)
        weights = (gain * weights).reshape(self.weights.shape).astype(np.float32)
        return RootTemplate(weights, float(1 - gain * high), self.extent, self.zoom)


class NegativeSampler:
    """A source of images without the object: training images rotated by quarter turns.

    If the object looks much the same when rotated, as a ball does, it is painted out first.
    """

    def __init__(self, objects: Sequence[TrainingObject]) -> None:
        self._objects, self._paint_out = objects, _is_rotation_invariant(objects)

    def image(self, rng: np.random.Generator) -> np.ndarray:
        one = self._objects[int(rng.integers(len(self._objects)))]
        pixels = _painted_out(one.pixels, one.mask) if self._paint_out else one.pixels
        return rotated_at_random(pixels, rng)

    def scene(self, rng: np.random.Generator) -> np.ndarray:
        """Return a mosaic of four images, which is about as busy as a street."""
        rows = [np.hstack([resized(self.image(rng), _TILE) for _ in range(2)]) for _ in range(2)]
        return np.vstack(rows)


def oriented_edges(pixels: np.ndarray, cell: int = 1) -> np.ndarray:
    """Pool the colour gradient by its direction, as (H // cell, W // cell, 8) float32."""
    strength, angle = cv2.cartToPolar(*_colour_gradient(np.ascontiguousarray(pixels)))
    return _cell_histograms(strength, angle, cell)[1:-1, 1:-1]


def rotated_at_random(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rotate an image by 90, 180 or 270 degrees, so that it shows no upright object."""
    return np.ascontiguousarray(np.rot90(pixels, int(rng.integers(1, 4))))


def _cells(pixels: np.ndarray) -> np.ndarray:
    """Contrast-normalised directions and the contrast itself, as (channels, rows, columns)."""
    cells = np.ascontiguousarray(oriented_edges(pixels, _CELL).transpose(2, 0, 1))
    energy = np.square(cells).sum(axis=0)
    level = np.sqrt(abs(cv2.blur(energy, (3, 3)))) + 2
    return np.sqrt(np.concatenate([cells, np.sqrt(energy)[None]]) / level)


def _jittered(placement: Placement, rng: np.random.Generator) -> Placement:
    shift = complex(*rng.uniform(-1.5, 1.5, 2)) * placement.scale
    return Placement(placement.centre + shift, placement.scale * rng.uniform(0.96, 1.04))


def _subpixel_peak(line: np.ndarray, peak: int) -> float:
    """Refine a maximum with a parabola."""
    if not 0 < peak < len(line) - 1:
        return peak
    before, top, after = line[peak - 1 : peak + 2].tolist()
    return peak + 0.5 * (after - before) / max(2 * top - before - after, 1e-6)


def _is_rotation_invariant(objects: Sequence[TrainingObject]) -> bool:
    """Whether the masks still match the mean mask after a quarter or half turn."""

    def boxed(one: TrainingObject) -> np.ndarray:
        x0, y0, x1, y1 = map(int, one.window)
        return resized(one.mask[y0:y1, x0:x1].astype(np.float32), _SHAPE_SIZE)

    masks = np.array([boxed(one) for one in objects])
    mean = masks.mean(axis=0)

    def soft_iou(some: np.ndarray) -> float:
        sides = mean, mean[:, ::-1]
        return max(np.minimum(some, side).sum() / np.maximum(some, side).sum() for side in sides)

    rotated = max(soft_iou(np.rot90(masks, turns, (1, 2))) for turns in (1, 2, 3))
    return bool(rotated > _INVARIANT_IOU * soft_iou(masks))


def _painted_out(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Fill the mask with the background, reflected in its outline."""
    hole = dilated(mask, 5)
    hole = mask if hole.all() else hole
    nearest = np.array(nearest_known(hole))
    beyond = (2 * nearest - np.indices(mask.shape)).clip(0, np.reshape(mask.shape, (2, 1, 1)) - 1)
    return pixels[tuple(np.where(hole[tuple(beyond)], nearest, beyond))]


@kernel
def _colour_gradient(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the x and y gradients of the channel that changes most at each pixel."""
    height, width, n_channels = pixels.shape
    across, down = np.zeros((height, width), np.float32), np.zeros((height, width), np.float32)
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            most, best_x, best_y = np.int64(-1), np.int64(0), np.int64(0)
            for channel in range(n_channels):
                dx = np.int64(pixels[y, x + 1, channel]) - np.int64(pixels[y, x - 1, channel])
                dy = np.int64(pixels[y + 1, x, channel]) - np.int64(pixels[y - 1, x, channel])
                square = dx * dx + dy * dy
                if square > most:
                    most, best_x, best_y = square, dx, dy
            across[y, x], down[y, x] = best_x, best_y
    return across, down


@kernel
def _cell_histograms(strength: np.ndarray, angle: np.ndarray, cell: int) -> np.ndarray:
    """Share each pixel among two orientations and four cells, with one cell of padding."""
    rows, columns = strength.shape[0] // cell, strength.shape[1] // cell
    cells = np.zeros((rows + 2, columns + 2, N_ORIENTATIONS), np.float32)
    step = 1 / cell
    for y in range(rows * cell):
        place = (y + 0.5) * step + 0.5
        row = int(place)
        lower = place - row
        for x in range(columns * cell):
            place = (x + 0.5) * step + 0.5
            column = int(place)
            right = place - column
            bin_position = angle[y, x] * (N_ORIENTATIONS / np.pi)
            beyond = bin_position - int(bin_position)
            for side in range(2):
                channel = (int(bin_position) + side) & (N_ORIENTATIONS - 1)
                vote = strength[y, x] * step * step * (beyond if side else 1 - beyond)
                cells[row, column, channel] += vote * (1 - lower) * (1 - right)
                cells[row, column + 1, channel] += vote * (1 - lower) * right
                cells[row + 1, column, channel] += vote * lower * (1 - right)
                cells[row + 1, column + 1, channel] += vote * lower * right
    return cells


@kernel
def _correlate(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    n_channels, rows, columns = weights.shape
    height, width = cells.shape[1] - rows + 1, cells.shape[2]
    # Rows are flattened to make the inner loop long. Windows that wrap around are dropped below.
    scores = np.zeros(height * width, np.float32)
    length = height * width - columns + 1
    for channel in range(n_channels):
        plane = cells[channel].ravel()
        for row in range(rows):
            for column in range(columns):
                weight, shifted = weights[channel, row, column], plane[row * width + column :]
                for index in range(length):
                    scores[index] += weight * shifted[index]
    return scores.reshape(height, width)[:, : width - columns + 1].copy()
