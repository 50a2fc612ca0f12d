"""Smoothed derivatives, and the orientation that they give."""

import cv2
import numpy as np


def blur(plane: np.ndarray, sigma: float) -> np.ndarray:
    """Return a Gaussian blur that reaches `3 * sigma` pixels, with mirrored borders."""
    size = 2 * int(np.ceil(3 * sigma)) + 1
    return cv2.GaussianBlur(plane, (size, size), sigma, borderType=cv2.BORDER_REFLECT)


def derivatives(plane: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the float32 slopes along columns and rows of a 2-D array, at scale `sigma`."""
    smooth = blur(plane.astype(np.float32), sigma)
    across, down = (
        cv2.Sobel(smooth, cv2.CV_32F, *order, scale=1 / 8, borderType=cv2.BORDER_REFLECT)
        for order in ((1, 0), (0, 1))
    )
    return across, down
