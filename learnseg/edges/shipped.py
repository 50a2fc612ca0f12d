"""The shipped boundary detectors, for the models that embed one."""

import numpy as np

from learnseg.edges.bel import BEL, SHIPPED
from learnseg.features.views import brightness
from learnseg.persistence import read_estimator


def quick_detector() -> BEL:
    """Return `edges-fast` without its closure step, which a later classifier does not need.

    The methods that embed it bring their images to a working size of their own.
    """
    return read_estimator(SHIPPED / "edges-fast.h5").set_params(closure=0.0, working_size=None)


def edge_plane(detector: BEL, pixels: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
    """Return the soft map of a uint8 image with any number of channels, as uint8."""
    soft = detector.soft_map(pixels if pixels.shape[2] == 3 else brightness(pixels), n_jobs)
    return (soft * 255 + 0.5).astype(np.uint8)
