"""Generated images of overlapping textured shapes, with exact outlines."""

import cv2
import numpy as np

from learnseg.labels import region_borders

# The least distance in RGB between the colours of two regions, so that every outline is visible.
_CONTRAST = 0.3


def make_shapes(
    n_images: int = 8,
    size: int | tuple[int, int] = 128,
    random_state: int | np.random.Generator | None = 0,
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Generate overlapping shapes whose stripes and blotches mislead a plain edge detector.

    Parameters
    ----------
    n_images : int
    size : int or (height, width)
        At least 16.
    random_state : int, Generator or None

    Returns
    -------
    images : list of uint8 ndarray of shape (H, W, 3)
    labels : list of bool ndarray of shape (H, W)
        The visible outlines, one pixel wide.

    Examples
    --------
    >>> images, labels = make_shapes(2, size=(48, 64))
    >>> images[0].shape, labels[0].shape
    ((48, 64, 3), (48, 64))
    """
    height, width = (int(side) for side in np.broadcast_to(size, 2))
    if n_images < 1 or min(height, width) < 16:
        raise ValueError(f"need at least 1 image of at least 16 pixels, not {n_images} of {size}")
    rng = np.random.default_rng(random_state)
    scenes = [_scene(height, width, rng) for _ in range(n_images)]
    return [image for image, _ in scenes], [region_borders(regions) for _, regions in scenes]


def _scene(height: int, width: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    regions = np.zeros((height, width), np.uint8)
    n_shapes = int(rng.integers(3, 6))
    for number in range(1, n_shapes + 1):
        cv2.fillPoly(regions, [polygon_corners(height, width, rng)], (number,))
    image = rng.normal(0, 0.015, (height, width, 3))
    for number, colour in enumerate(distinct_colours(n_shapes + 1, rng)):
        inside = regions == number
        image[inside] += colour + _texture(height, width, rng)[inside, None]
    blurred = cv2.GaussianBlur(image, (0, 0), 0.6)
    return np.rint(255 * np.clip(blurred, 0, 1)).astype(np.uint8), regions


def polygon_corners(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """A stretched and turned polygon as (x, y) points; with 48 corners, an ellipse."""
    angles = np.linspace(0, 2 * np.pi, rng.choice([3, 4, 5, 48, 48]), endpoint=False)
    radii = rng.uniform(0.17, 0.34, 2) * min(height, width)
    points = radii[0] * np.cos(angles) + 1j * radii[1] * np.sin(angles)
    points *= np.exp(2j * np.pi * rng.random())
    centre = rng.uniform(0.15, 0.85, 2) * (width, height)
    return np.rint(np.column_stack([points.real, points.imag]) + centre).astype(np.int32)


def distinct_colours(count: int, rng: np.random.Generator) -> list[np.ndarray]:
    colours: list[np.ndarray] = []
    while len(colours) < count:
        colour = rng.uniform(0.15, 0.85, 3)
        if all(np.linalg.norm(colour - other) >= _CONTRAST for other in colours):
            colours.append(colour)
    return colours


def _texture(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Stripes or blotches of brightness around zero."""
    if rng.random() < 0.5:
        rows, columns = np.ogrid[:height, :width]
        angle, period = rng.uniform(0, np.pi), rng.uniform(5, 10)
        pattern = np.sin(2 * np.pi * (rows * np.sin(angle) + columns * np.cos(angle)) / period)
    else:
        pattern = cv2.GaussianBlur(rng.normal(size=(height, width)), (0, 0), rng.uniform(1, 2))
    return rng.uniform(0.04, 0.11) * pattern / pattern.std()
