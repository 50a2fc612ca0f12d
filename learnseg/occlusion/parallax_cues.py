"""What the speeds of a `Parallax` say about each edge candidate."""

from collections.abc import Callable

import cv2
import numpy as np

from learnseg.features.gradients import blur
from learnseg.features.sites import Sites
from learnseg.features.spreading import spread
from learnseg.occlusion.parallax import Parallax

N_PARALLAX_CUES = 31
# Speeds are scaled to a frame with this diagonal, so that the cues do not depend on resolution.
_DIAGONAL = 560


def speed_steps(parallax: Parallax) -> np.ndarray:
    """Return the range of speeds round each pixel."""
    return cv2.morphologyEx(_scaled(parallax.speeds), cv2.MORPH_GRADIENT, _square(3))


def parallax_cues(
    parallax: Parallax,
    edges: np.ndarray,
    sites: Sites,
    places: Callable[[Sites, float], np.ndarray],
    pool: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return `(N_PARALLAX_CUES, n_sites)` sizes from 0 up.

    `places` gives the flat indices at a distance along the normals, and `pool` averages over the
    sites on one border between regions.
    """
    shape = parallax.speeds.shape
    speeds, steps = _scaled(parallax.speeds), speed_steps(parallax)
    here = places(sites, 0)
    at = {d: np.array([places(sites, d), places(sites, -d)]) for d in (1, 2, 3, 5, 9)}
    jump = {d: np.subtract(*speeds.take(at[d])) for d in at}
    size = {d: np.abs(jump[d]) for d in at}
    unslanted = np.abs([jump[3] - (jump[5] - jump[3]) * 1.5, jump[5] - (jump[9] - jump[5]) * 1.25])
    rough = np.sort(blur(steps, 1.5).take(at[5]), axis=0)

    along = []
    for shift in -8, -4, 4, 8:
        rows, columns = sites.rows + shift * sites.cosine, sites.columns - shift * sites.sine
        moved = Sites(rows, columns, sites.cosine, sites.sine)
        along.append(speeds.take(places(moved, 3)) - speeds.take(places(moved, -3)))
    onward = np.array(along) * np.sign(jump[3])

    # The strongest edge beside a step is the likeliest to be its cause.
    claim, claims = size[3] * np.sqrt(sites.read(edges)), np.zeros(shape, np.float32)
    np.maximum.at(claims.ravel(), here, claim)
    rival = cv2.dilate(claims, _square(9)).take(here)

    filled = _filled(speeds, parallax.doubts, edges)
    settled = np.abs(np.subtract(*filled.take(at[2])))
    low, high = np.percentile(speeds[::4, ::4], [2, 98])
    cues = [
        *size.values(),
        *unslanted,
        *rough,
        steps.take(here),
        cv2.dilate(steps, _square(5)).take(here),
        onward.mean(axis=0).clip(0),
        onward[1:3].min(axis=0).clip(0),
        size[2] / (size[9] + 0.05),
        size[3] / (rough.sum(axis=0) + 0.05),
        size[3] / (high - low + 0.05),
        claim,
        (claim / (rival + 0.01)) ** 3,
        settled,
        np.minimum(settled, size[3]),
        *(pool(np.minimum(one, 1.5)) for one in (size[3], unslanted[0], settled)),
        np.abs(filled - speeds).take(at[3]).max(axis=0),
        *np.sort(parallax.costs.take(at[3]), axis=0),
        *np.sort(1 / parallax.doubts.take(at[5]) - 1, axis=0).clip(0),
        np.exp(parallax.excess.take(here)),
        np.exp(cv2.blur(parallax.excess, (71, 71)).take(here)),
        np.ones(len(sites)),
    ]
    return np.array(cues, np.float32)


def _filled(speeds: np.ndarray, doubts: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Spread the sure speeds as far as the edges; those on an edge belong to only one side."""
    walls = cv2.resize(cv2.dilate(edges, _square(2)), speeds.shape[::-1])
    passage = np.exp(-0.1 - 12 * walls)
    weights = np.square(1.02 - doubts) * np.exp(-15 * blur(walls, 1.5))
    return spread(speeds * weights, passage) / spread(weights, passage)


def _scaled(speeds: np.ndarray) -> np.ndarray:
    return speeds * np.float32(_DIAGONAL / np.hypot(*speeds.shape))


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)
