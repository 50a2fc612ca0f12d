"""What object segmenters share: windows, training objects, the base class and two baselines."""

from learnseg.segmenters.base import Patch, Segmenter
from learnseg.segmenters.objects import TrainingObject, training_objects
from learnseg.segmenters.windows import MAX_WINDOWS, check_window

__all__ = [
    "MAX_WINDOWS",
    "Patch",
    "Segmenter",
    "TrainingObject",
    "check_window",
    "training_objects",
]
