"""Textons: clusters of an image's own filter responses (Malik, Belongie, Leung and Shi, 2001)."""

from functools import cache, lru_cache

import cv2
import numpy as np

from learnseg._jit import kernel
from learnseg._parallel import blocks, thread_each
from learnseg.features.half_discs import normal_angles

_SAMPLES = 6000
_ROUNDS = 8
_ELONGATION = 2
_PIXELS_TOGETHER = 512
_PIXELS_A_TASK = 8192
_BAND_PIXELS = 2**20
_FEWEST, _MOST = 4, 128
# An adaptive count stops when responses are this near their textons, in grey levels.
_NEAR_ENOUGH = 1.5


def texton_map(
    grey: np.ndarray, n_textons: int | None = 32, sigma: float = 1.0, n_jobs: int | None = 1
) -> np.ndarray:
    """Give each pixel of a grey image the number of its texton, found by k-means on that image.

    Parameters
    ----------
    grey : (H, W) uint8 array
    n_textons : int or None
        Up to 256. None takes as many as the image needs, from 4 to 128.
    sigma : float
        The filters' scale across their axis.
    n_jobs : int or None, default 1
        Threads.

    Returns
    -------
    (H, W) uint8 array

    Examples
    --------
    >>> stripes = np.tile(np.uint8([0, 0, 255, 255]), (40, 10))
    >>> len(np.unique(texton_map(stripes, 4)))
    4
    """
    if n_textons is not None and not 1 <= n_textons <= 256:
        raise ValueError(f"n_textons must be from 1 to 256, or None, not {n_textons}")
    # A large image is filtered in bands, twice over, so that its responses are never all held.
    (height, width), margin = grey.shape, len(_bank(sigma)[0]) // 2
    bands = list(blocks(height, max(_BAND_PIXELS // width, 1)))

    @lru_cache(maxsize=1)
    def responses(start: int, stop: int) -> np.ndarray:
        top = max(start - margin, 0)
        planes = filter_responses(grey[top : stop + margin], sigma, n_jobs)
        planes = planes[:, start - top : stop - top]
        return np.ascontiguousarray(planes).reshape(len(planes), -1)

    rng = np.random.default_rng(0)
    chosen = rng.integers(grey.size, size=_SAMPLES)
    samples = np.empty((len(_bank(sigma)), _SAMPLES), np.float32)
    for band in bands:
        inside = (chosen >= band.start * width) & (chosen < band.stop * width)
        places = chosen[inside] - band.start * width
        samples[:, inside] = responses(band.start, band.stop)[:, places]
    centres = _seeds(samples, n_textons, rng)
    for _ in range(_ROUNDS):
        nearest = nearest_centres(samples, centres)
        sizes = np.bincount(nearest)
        sums = np.array([np.bincount(nearest, row) for row in samples])
        centres = np.ascontiguousarray((sums[:, sizes > 0] / sizes[sizes > 0]).T, np.float32)
    textons = []
    for band in bands:
        points = responses(band.start, band.stop)
        parts = [points[:, some] for some in blocks(points.shape[1], _PIXELS_A_TASK)]
        textons += thread_each(lambda part: nearest_centres(part.copy(), centres), parts, n_jobs)
    return np.concatenate(textons).reshape(grey.shape)


def filter_responses(grey: np.ndarray, sigma: float = 1.0, n_jobs: int | None = 1) -> np.ndarray:
    """Return 17 float32 planes: edges and bars at 8 orientations, and centre against surround."""
    plane, bank = grey.astype(np.float32), _bank(sigma)
    responses = np.empty((len(bank), *grey.shape), np.float32)

    def respond(index: int) -> None:
        cv2.filter2D(plane, -1, bank[index], responses[index], borderType=cv2.BORDER_REFLECT)
        # Whole numbers, so that rounding errors in flat areas do not become textons of their own.
        np.rint(responses[index], out=responses[index])

    thread_each(respond, range(len(bank)), n_jobs)
    return responses


@cache
def _bank(sigma: float) -> np.ndarray:
    reach = int(np.ceil(2.5 * _ELONGATION * sigma))
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1] / sigma
    angles = normal_angles(8)[:, None, None]
    across, along = x * np.cos(angles) + y * np.sin(angles), y * np.cos(angles) - x * np.sin(angles)
    envelope = np.exp(-0.5 * (across**2 + (along / _ELONGATION) ** 2))
    spot = (x**2 + y**2 - 2) * np.exp(-0.5 * (x**2 + y**2))
    bank = np.array([*(across * envelope), *((across**2 - 1) * envelope), spot])
    bank -= bank.mean(axis=(1, 2), keepdims=True)
    return (2 * bank / np.abs(bank).sum(axis=(1, 2), keepdims=True)).astype(np.float32)


def _seeds(samples: np.ndarray, count: int | None, rng: np.random.Generator) -> np.ndarray:
    """k-means++, which without a count stops once the seeds are near enough to the samples."""
    seeds, errors = [samples[:, 0]], np.full(samples.shape[1], np.inf)
    while len(seeds) < (count or _MOST):
        errors = np.minimum(errors, np.square(samples - seeds[-1][:, None]).mean(axis=0))
        enough = count is None and len(seeds) >= _FEWEST
        if not errors.any() or (enough and np.sqrt(errors).mean() < 2 * _NEAR_ENOUGH):
            break
        seeds.append(samples[:, rng.choice(len(errors), p=errors / errors.sum())])
    return np.array(seeds)


@kernel
def nearest_centres(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Number the nearest of up to 256 `(k, d)` centres for each of `(d, n)` float32 points."""
    nearest = np.zeros(points.shape[1], np.uint8)
    distances, least = np.empty((2, _PIXELS_TOGETHER), np.float32)
    for first in range(0, len(nearest), _PIXELS_TOGETHER):
        length = min(_PIXELS_TOGETHER, len(nearest) - first)
        least[:] = np.inf
        for centre in range(len(centres)):
            distances[:] = 0
            for axis in range(len(points)):
                position = centres[centre, axis]
                for i in range(length):
                    gap = points[axis, np.uint64(first + i)] - position
                    distances[i] += gap * gap
            for i in range(length):
                place = np.uint64(first + i)
                nearest[place] = centre if distances[i] < least[i] else nearest[place]
                least[i] = min(least[i], distances[i])
    return nearest
