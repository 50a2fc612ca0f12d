"""Whether the labelled lines lie on edges, so that only edge candidates need be classified."""

import cv2
import numpy as np

from learnseg.edges.examples import TrainingSet
from learnseg.features.picture import Picture
from learnseg.features.sites import edge_candidates, edge_strength
from learnseg.io.feature_cache import FeatureCache
from learnseg.pixels.tiles import busiest_extent

_IMAGES_CHECKED = 24
# A candidate counts if it has this share of the typical strength on the lines; noise does not.
_FAINT = 0.05
# The least share of the lines with a candidate within 2 and within 4 pixels.
_NEEDED = {2: 0.85, 4: 0.975}


def candidate_shortfall(data: TrainingSet, cache: FeatureCache | None = None) -> str | None:
    """Say why edge candidates cannot serve these labels, or return None if they can."""
    checked = np.unique(np.linspace(0, len(data) - 1, _IMAGES_CHECKED).round().astype(int))
    on_line, beside_line, weights, *nearby = (
        np.concatenate(parts)
        for parts in zip(*(_measure(data, i, cache) for i in checked), strict=True)
    )
    if not len(on_line) or not len(beside_line):
        return "too few lines are labelled to check them against the edges"
    if np.average(on_line, weights=weights) <= beside_line.mean():
        return "the lines do not follow steps in brightness or colour"
    for (radius, needed), strongest in zip(_NEEDED.items(), nearby, strict=True):
        share = np.average(strongest > _FAINT * np.median(on_line), weights=weights)
        if share < needed:
            return f"{1 - share:.0%} of the lines are over {radius} pixels from any edge"
    return None


def _measure(data: TrainingSet, index: int, cache: FeatureCache | None) -> list[np.ndarray]:
    """In an image's most labelled tile: slopes on and beside the lines, and candidates nearby."""
    pixels, marks, labelled = data.read(index)
    share = np.mean(marks, axis=0) * labelled
    window = busiest_extent(share)
    picture, share = Picture(pixels[window].copy(), cache), share[window]
    strength, crests = picture.fetch("edge strength", {}, lambda: _strengths(picture)).values()
    on_line = share > 0
    distance = cv2.distanceTransform((~on_line).view(np.uint8), cv2.DIST_L2, 3)
    # Lines that annotators agree on count for more.
    return [
        strength[on_line],
        strength[(distance > 1.2) & (distance < 2.5)],
        share[on_line] ** 2,
        *(cv2.dilate(crests, np.ones((2 * r + 1,) * 2, np.uint8))[on_line] for r in _NEEDED),
    ]


def _strengths(picture: Picture) -> dict[str, np.ndarray]:
    strength, sites = edge_strength(picture)[0], edge_candidates(picture)
    crests = sites.paint(sites.read(strength), strength.shape, np.float32)
    return {"everywhere": strength, "on candidates": crests}
