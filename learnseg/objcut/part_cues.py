"""What an image says about parts, resampled in the frame of one placement."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage, special

from learnseg.features.textons import nearest_centres
from learnseg.objcut.lookups import mean_along, mean_under
from learnseg.objcut.orientations import N_ORIENTATIONS, oriented_edges
from learnseg.objcut.parts import Part, Poses
from learnseg.objcut.placements import Placement, Reach
from learnseg.objcut.shapes import Views

TEXTURE_SIZE = N_ORIENTATIONS + 1
_TRUNCATION = 3
_BINS = 16
_COLOUR_ROUNDS = 3
_PRIOR_TRUST = 0.2
_VIEW_TRUST = 0.8
_UNSEEN = 0.3  # The object's probability beyond the image.
_SPREAD_POINTS = 24
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


@dataclass(frozen=True)
class Cues:
    """Crops of nearness to oriented edges, of textons, and of the object's probability."""

    nearness: np.ndarray
    textons: np.ndarray
    probability: np.ndarray

    @classmethod
    def read(
        cls,
        pixels: np.ndarray,
        at: Placement,
        views: Views,
        occupancy: np.ndarray,
        centres: np.ndarray,
    ) -> "Cues":
        """`occupancy` is the mean mask, which picks the colours, and `centres` are the textons."""
        reach = occupancy.shape[1] // 2, occupancy.shape[0] // 2
        crop, seen = crop_image(pixels, at, reach)
        edges = oriented_edges(crop) * seen[..., None]
        textons = textons_of(describe_texture(crop, edges), centres)
        strength = edges.sum(axis=2)
        edges /= (strength + 1.5 * cv2.blur(strength, (9, 9)) + 8)[..., None]
        probability = _colour_posterior(crop, seen, occupancy)
        if views.boundaries is not None:
            ridges = _ridges(at.crop(views.boundaries.astype(np.float32), reach))
            edges += _VIEW_TRUST * (ridges - edges)
        if views.probability is not None:
            given = at.crop(views.probability.astype(np.float32), reach)
            probability += _VIEW_TRUST * (given - probability)
        return cls(chamfer(edges), textons, np.where(seen, probability, _UNSEEN).astype(np.float32))

    def measure(self, part: Part, poses: Poses) -> np.ndarray:
        """Return each pose's `CUES`, as (n, 5)."""
        inner, rim, outer = part.bands
        spread, posed = np.ascontiguousarray(part.inside[:, :_SPREAD_POINTS]), poses.arrays
        columns = [
            mean_along(self.nearness, rim, part.normals, *posed, np.angle(poses.factors)),
            mean_under(part.texture.astype(np.float32).take(self.textons), spread, *posed),
            mean_under(self.probability, spread, *posed) - 0.5,
            mean_under(self.probability, inner, *posed) - 0.5,
            0.5 - mean_under(self.probability, outer, *posed),
        ]
        return np.column_stack(columns)


def crop_image(pixels: np.ndarray, at: Placement, reach: Reach) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame's pixels, and which of them lie in the image."""
    across, down = (np.arange(-side, side + 1) for side in reach)
    columns, rows = at.to_image(across + 0j).real, at.to_image(1j * down).imag
    height, width = pixels.shape[:2]
    seen = np.outer((rows > -1) & (rows < height), (columns > -1) & (columns < width))
    return at.crop(pixels, reach, cv2.BORDER_REPLICATE), seen


def chamfer(edges: np.ndarray) -> np.ndarray:
    """Spread oriented edges. For binary ones this is 1 less the truncated distance to them."""
    nearness = reached = edges
    for distance in range(1, _TRUNCATION):
        reached = cv2.dilate(reached, _CROSS)
        nearness = np.maximum(nearness, reached * (1 - distance / _TRUNCATION))
    return np.ascontiguousarray(nearness, np.float32)


def describe_texture(crop: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Local oriented energy and brightness, as (H, W, TEXTURE_SIZE)."""
    grey = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) / np.float32(50)
    return np.dstack([np.sqrt(abs(cv2.blur(np.ascontiguousarray(edges), (3, 3)))), grey])


def textons_of(descriptors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    points = np.ascontiguousarray(descriptors.reshape(-1, TEXTURE_SIZE).T, np.float32)
    return nearest_centres(points, centres.astype(np.float32)).reshape(descriptors.shape[:2])


def _ridges(boundaries: np.ndarray) -> np.ndarray:
    """Share a boundary map among directions: both flanks of a ridge slope along its normal."""
    boundaries = (boundaries / max(float(np.quantile(boundaries, 0.98)), 0.05)).clip(0, 1)
    slopes = oriented_edges(np.repeat((255 * boundaries).astype(np.uint8)[..., None], 3, axis=2))
    slopes = cv2.blur(np.ascontiguousarray(slopes), (3, 3))
    return slopes * (0.6 * boundaries / (slopes.sum(axis=2) + 1))[..., None]


def _colour_posterior(crop: np.ndarray, seen: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
    """The object's probability from this image's own colours inside and outside the mean mask."""
    bins = ((crop // (256 // _BINS)) @ np.array([_BINS**2, _BINS, 1])).ravel()
    prior = occupancy.ravel().astype(np.float32).clip(0.002, 0.98)
    odds, inside, outside = special.logit(prior), prior**2, (1 - prior) ** 4
    for _ in range(_COLOUR_ROUNDS):
        figure, ground = (_log_density(bins, shares * seen.ravel()) for shares in (inside, outside))
        ratio = (figure - ground).clip(-4, 4).astype(np.float32)[bins]
        ratio = cv2.GaussianBlur(ratio.reshape(seen.shape), (3, 3), 0.6).ravel()
        inside = special.expit(ratio + odds)
        outside = 1 - inside
    return special.expit(ratio + _PRIOR_TRUST * (odds + 0.5)).reshape(seen.shape)


def _log_density(bins: np.ndarray, weights: np.ndarray) -> np.ndarray:
    counts = np.bincount(bins, weights, _BINS**3).reshape(_BINS, _BINS, _BINS)
    return np.log(ndimage.gaussian_filter(counts, 0.5).ravel() / (counts.sum() + 1) + 2e-5)
