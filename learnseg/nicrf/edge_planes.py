"""What an edgelet's points read: edge strength by orientation, and the contrast of pairs."""

import cv2
import numpy as np

from learnseg._jit import kernel

# Directions along a contour, 30° apart. Opposite ones share a plane unless polarity counts.
N_HEADINGS = 12
_N_BINS = N_HEADINGS // 2
# The plane that each kind of edgelet reads at each heading, and the cells between its points.
# The kinds: sharp colour edges, the same with some slack, and lightness edges with their polarity.
PLANES = np.array([np.arange(12) % 6, 6 + np.arange(12) % 6, 12 + np.arange(12)])
SPACINGS = np.array([1.2, 2.5, 1.6])
N_PLANES = int(PLANES.max()) + 1

_ANGLES = np.arange(N_HEADINGS) * 2 * np.pi / N_HEADINGS
TANGENTS = np.column_stack([np.sin(_ANGLES), np.cos(_ANGLES)])
_CHROMA_GAIN = np.array([1, 2.5, 2.5], np.float32)


def colours(crop: np.ndarray) -> np.ndarray:
    """Return a uint8 crop as float32 (C, H, W), in which distance means contrast."""
    if crop.shape[2] == 3:
        crop = cv2.cvtColor(crop, cv2.COLOR_RGB2LAB) * _CHROMA_GAIN
    return np.ascontiguousarray(crop.transpose(2, 0, 1), np.float32)


def edge_planes(crop: np.ndarray) -> np.ndarray:
    """Return gradient magnitude times agreement with each orientation, as (N_PLANES, H, W) uint8.

    Magnitudes are measured against those around them, so a dim outline counts like a bright one.
    """
    height, width = crop.shape[:2]
    channels = colours(crop)
    down = np.stack([cv2.Sobel(one, -1, 0, 1, ksize=1) for one in channels]).reshape(
        -1, height * width
    )
    right = np.stack([cv2.Sobel(one, -1, 1, 0, ksize=1) for one in channels]).reshape(down.shape)
    tensor = np.stack([(down * down).sum(0), (down * right).sum(0), (right * right).sum(0)])
    magnitude = np.sqrt(tensor[0] + tensor[2]).reshape(height, width)
    usual = cv2.blur(magnitude, (9, 9)).ravel() + np.float32(12)
    planes = np.empty((N_PLANES, height, width), np.uint8)
    _orient(tensor, down[0], right[0], usual, planes.reshape(N_PLANES, -1))
    for sharp, slack in zip(planes[:_N_BINS], planes[_N_BINS:N_HEADINGS], strict=True):
        cv2.GaussianBlur(sharp, (5, 5), 1.3, dst=slack)
    return planes


@kernel
def _orient(
    tensor: np.ndarray, down: np.ndarray, right: np.ndarray, usual: np.ndarray, planes: np.ndarray
) -> None:
    zero, top, tiny, gain = np.float32(0), np.float32(255), np.float32(1e-3), np.float32(255)
    for heading in range(_N_BINS):
        y, x = np.float32(TANGENTS[heading, 1]), np.float32(-TANGENTS[heading, 0])
        yy, xy, xx = y * y, np.float32(2) * x * y, x * x
        sharp, rising, falling = planes[heading], planes[12 + heading], planes[18 + heading]
        for i in range(len(usual)):
            energy = tensor[0, i] + tensor[2, i] + tiny
            agreement = (yy * tensor[0, i] + xy * tensor[1, i] + xx * tensor[2, i]) / energy
            strength = np.sqrt(energy)
            value = gain * strength / (strength + usual[i]) * agreement * agreement * agreement
            sharp[i] = np.uint8(min(max(value, zero), top))
        for i in range(len(usual)):
            slope = y * down[i] + x * right[i]
            value = gain * slope / (abs(slope) + usual[i])
            rising[i] = np.uint8(max(value, zero))
            falling[i] = np.uint8(max(-value, zero))
