"""Generated micrographs: nuclei that touch, and a tissue of cells between membranes."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.segmentation import find_boundaries

from learnseg._checks import require

_RADIUS = 8.0


def make_cells(
    count: int, size: int = 192, *, tissue: bool = False, random_state: int | None = None
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Draw noisy grey pictures of cells, each with its own brightness, and their labels.

    Parameters
    ----------
    count : int
    size : int, default 192
        The side of each picture, from 32 pixels.
    tissue : bool, default False
        Draw packed cells with dark, broken membranes, in place of bright nuclei in clumps.
    random_state : int, optional

    Returns
    -------
    images : list of (size, size) uint8 arrays
    labels : list of (size, size) arrays
        The nuclei's uint16 ids on a background of 0. For a tissue, bool maps of the membranes.

    Examples
    --------
    >>> images, ids = make_cells(2, 64, random_state=0)
    >>> images[0].shape, bool(ids[0].max() > 1)
    ((64, 64), True)
    """
    require(size >= 32, f"the size must be at least 32, not {size}")
    rng, images, labels = np.random.default_rng(random_state), [], []
    for _ in range(count):
        light, label = (_tissue if tissue else _nuclei)(size, rng)
        light = ndimage.gaussian_filter(light, 0.9) + rng.normal(0, 0.06, light.shape)
        grey = rng.uniform(10, 40) + rng.uniform(110, 190) * light
        images.append(grey.clip(0, 255).astype(np.uint8))
        labels.append(label)
    return images, labels


def _nuclei(size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    centres = _scatter(size, size**2 // 330, 1.6 * _RADIUS, rng)
    # Each pixel's distance from the nearest nucleus's centre, in that one's radii.
    nearest, ids = np.ones((size, size)), np.zeros((size, size), np.uint16)
    for number, centre in enumerate(centres, 1):
        angle, radii = rng.uniform(0, np.pi), _RADIUS * rng.uniform((0.9, 0.7), (1.4, 1))
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        box = tuple(slice(max(int(c) - 12, 0), min(int(c) + 13, size)) for c in centre)
        distance = np.linalg.norm((np.dstack([*np.mgrid[box]]) - centre) @ axes / radii, axis=2)
        ids[box][distance < nearest[box]] = number
        nearest[box] = np.minimum(nearest[box], distance)
    own = rng.uniform(0.55, 1, len(centres) + 1)[ids]
    light = (ids > 0) * own * (1 - 0.4 * nearest**4) * (1 + 0.1 * _ripples(size, 1.5, rng))
    return light + 0.04 * _ripples(size, 12, rng), ids


def _tissue(size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    centres = _scatter(size, size**2 // 250, 2 * _RADIUS, rng)
    bent = np.indices((size, size)) + 2 * np.array([_ripples(size, 8, rng) for _ in "yx"])
    membranes = find_boundaries(KDTree(centres).query(np.dstack(bent))[1])
    stain = (0.55 + 0.25 * _ripples(size, 3, rng)).clip(0, 0.9)
    granules = _ripples(size, 1.5, rng) > 2
    return (1 - membranes * stain) * (1 - 0.45 * granules), membranes


def _scatter(size: int, tries: int, apart: float, rng: np.random.Generator) -> np.ndarray:
    """Random points, less the later of any two that are too close."""
    points = rng.uniform(0, size - 1, (tries, 2))
    kept = np.ones(tries, bool)
    for earlier, later in sorted(KDTree(points).query_pairs(apart)):
        kept[later] &= ~kept[earlier]
    return points[kept]


def _ripples(size: int, scale: float, rng: np.random.Generator) -> np.ndarray:
    smooth = ndimage.gaussian_filter(rng.normal(size=(size, size)), scale)
    return smooth / smooth.std()
