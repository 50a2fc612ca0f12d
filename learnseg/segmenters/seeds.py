"""Segmentation from object and background seeds, by the plain or the contrast-dependent MRF.

The energy is that of Y. Boykov and M.-P. Jolly, "Interactive graph cuts for optimal boundary and
region segmentation of objects in N-D images", ICCV 2001. A few seeds say little about colours, so
the histograms also count the pixels that are geodesically near each side, and then the last cut's.
Seeds can also correct a model's map; that is in corrections.py.
"""

from functools import partial
from numbers import Integral
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from skimage.graph import MCP_Geometric

from learnseg._checks import require
from learnseg.features.geometry import budget_shape, enlarge_and_snap, mask_box, resized
from learnseg.grouping import ColourModel
from learnseg.grouping.inputs import as_rgb, frame_values, shrink
from learnseg.inference.smoothing import contrast_cut, pair_weights
from learnseg.labels import annotator_maps, ignored_pixels
from learnseg.segmenters.base import Segmenter
from learnseg.segmenters.corrections import correct, seeded

_CUT_PIXELS = 320_000  # A cut takes about a kilobyte a pixel.
_GROWING_PIXELS = 16_000
_FLAT_COST = 0.1  # A step over a flat area, as a share of the mean step.
_OWN_RIM = 0.25  # The rim is the object's below this ratio of the distances to the two sides.
_SEED_SHARE = 0.2  # The seeds' own share of a side's histogram.


def segment_from_seeds(
    image: ArrayLike,
    seeds: Any,
    *,
    start: Any = None,
    window: Any = None,
    prior: float = 0.5,
    contrast: float = 8.0,
    grow: bool = True,
    n_iterations: int = 2,
) -> np.ndarray:
    """Cut out the object that some pixels are marked on, or correct a model's mask with them.

    Without `start`, one pixel a side is enough. With it, mark only what the model got wrong.

    Parameters
    ----------
    image : array of shape (H, W) or (H, W, 3)
    seeds : array of shape (H, W), or a list with one an annotator
        0 for unlabelled, 1 for object and 2 for background.
    start : Segmenter or array of shape (H, W), optional
        A fitted model, such as ``load("object")``, or its probabilities. A further call with the
        same image, model and window reuses the model's map and the image's features.
    window : (x0, y0, x1, y1), optional
        Where the model looks. By default it is the box of the cut from the seeds alone.
    prior : float, default 0.5
        The cost of different labels at adjacent pixels.
    contrast : float, default 8.0
        Their further cost if they have one colour. With 0, this is the plain MRF.
    grow : bool, default True
        Learn colours also from the pixels that are easily reached from the seeds. With `start`,
        let a seed correct those pixels.
    n_iterations : int, default 2
        The number of cuts. Each after the first learns the colours of the one before. Not for
        `start`, which makes one cut.

    Returns
    -------
    bool ndarray of shape (H, W)
        The object. Seeds keep their labels. Without `start`, each piece of the object holds a
        seed. With it, each piece that differs from the model's mask does.

    References
    ----------
    Y. Boykov and M.-P. Jolly, "Interactive graph cuts for optimal boundary and region segmentation
    of objects in N-D images", ICCV 2001.

    M. P. Kumar, P. H. S. Torr and A. Zisserman, "OBJ CUT", CVPR 2005.

    Examples
    --------
    >>> image = np.pad(np.full((8, 8), 200, np.uint8), 6)
    >>> seeds = np.zeros((20, 20), int)
    >>> seeds[10, 10], seeds[2, 2] = 1, 2
    >>> int(segment_from_seeds(image, seeds).sum())
    64
    """
    if not isinstance(n_iterations, Integral) or n_iterations < 1:
        raise ValueError(f"n_iterations must be a whole number, 1 or more, not {n_iterations!r}")
    colours = as_rgb(image)
    sides = _read_seeds(seeds, colours.shape[:2])
    is_model = isinstance(start, Segmenter)
    require(window is None or is_model, "a window needs a model to start from, as start=...")
    if start is not None:
        require(n_iterations == 2, "n_iterations has no effect with start")
        if is_model and window is None:
            require(all(map(np.any, sides)), "give the model a window, or seeds on both sides")
            window = mask_box(segment_from_seeds(image, seeds))
        return correct(image, colours, sides, start, window, prior, contrast, grow)
    for side, name in zip(sides, ("object (1)", "background (2)"), strict=True):
        require(side.any(), f"the seeds mark no {name} pixel; each side needs at least one")
    cut = partial(_cut, prior=prior, contrast=contrast, grow=grow, n_iterations=n_iterations)
    full = colours.shape[:2]
    shape = budget_shape(full, _CUT_PIXELS)
    if shape == full:
        return cut(colours, sides)
    small = [resized(side.astype(np.float32), shape[::-1]) > 0 for side in sides]
    if not all((own & ~other).any() for own, other in (small, small[::-1])):
        raise ValueError("the two sides' seeds are too close for so large an image; mark others")
    rough = cut(shrink(colours, shape), [small[0] & ~small[1], small[1] & ~small[0]])
    mask = enlarge_and_snap(rough, colours, full[0] / shape[0]) > 0.5
    return seeded((mask | sides[0]) & ~sides[1], sides[0])


def _cut(
    colours: np.ndarray,
    sides: list[np.ndarray],
    prior: float,
    contrast: float,
    grow: bool,
    n_iterations: int,
) -> np.ndarray:
    """Alternate between learning each side's colours and cutting."""
    weights = pair_weights(colours, prior, contrast)
    shares = [side / side.sum() for side in sides]
    if grow:
        shares = [_blend(s, g) for s, g in zip(shares, _grown(colours, sides), strict=True)]
    examples = shares
    for _ in range(n_iterations):
        inside, outside = (ColourModel.fit(colours, side).cost(colours) for side in examples)
        log_odds = np.select(sides, [np.inf, -np.inf], outside - inside)
        mask = seeded(contrast_cut(log_odds, weights).labels, sides[0])
        examples = [_blend(s, m) for s, m in zip(shares, (mask, ~mask), strict=True)]
    return mask


def _read_seeds(seeds: Any, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Return the object's seeds and the background's."""
    (inside,) = annotator_maps(seeds, "scribbles")
    unlabelled = ignored_pixels(seeds, "scribbles", None)
    assert unlabelled is not None
    if inside.shape != shape:
        raise ValueError(f"the seeds have shape {inside.shape}, but the image {shape}")
    return [inside, ~inside & ~unlabelled]


def _blend(known: np.ndarray, guessed: np.ndarray) -> np.ndarray:
    """Pixels' weights in a histogram: the seeds' share, and the rest for those guessed."""
    return _SEED_SHARE * known + (1 - _SEED_SHARE) / (guessed.sum() or 1) * guessed


def _grown(colours: np.ndarray, sides: list[np.ndarray]) -> list[np.ndarray]:
    """Weigh pixels by how much nearer they are to one side, on paths that pay for edges."""
    full = colours.shape[:2]
    shape = budget_shape(full, _GROWING_PIXELS)
    small = shrink(colours, shape)
    steps = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)).sum(2, float)
    paths = MCP_Geometric(steps + _FLAT_COST * (steps.mean() or 1))

    def distances(starts: np.ndarray) -> np.ndarray:
        return paths.find_costs(np.unique(starts, axis=0))[0].copy()

    inside, outside = (distances(np.argwhere(side) * shape // full) for side in sides)
    # A few seeds miss most of the background's colours, which the image's rim usually shows.
    rim = frame_values(np.arange(inside.size).reshape(shape))
    rim = rim[(inside > _OWN_RIM * outside).ravel()[rim]]
    if len(rim):
        outside = np.minimum(outside, distances(np.column_stack(np.unravel_index(rim, shape))))
    lead = cv2.resize((outside - inside) / (outside + inside + 1e-9), full[::-1])
    return [lead.clip(0), (-lead).clip(0)]
