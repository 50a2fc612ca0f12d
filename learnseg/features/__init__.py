"""Views of an image, Haar features over them, and the thinning of boundary maps."""

from learnseg.features.haar import HaarPool, HaarSource, IntegralImages, haar_pool, integral_images
from learnseg.features.suppression import normal_orientation, suppress
from learnseg.features.thinning import thin
from learnseg.features.views import VIEWS, compute_views

__all__ = [
    "VIEWS",
    "HaarPool",
    "HaarSource",
    "IntegralImages",
    "compute_views",
    "haar_pool",
    "integral_images",
    "normal_orientation",
    "suppress",
    "thin",
]
