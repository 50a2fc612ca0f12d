"""What object segmenters share: windows, training objects, the base class and two baselines."""

from learnseg.segmenters.base import Patch, Segmenter
from learnseg.segmenters.baselines import GrabCut, MeanMask
from learnseg.segmenters.objects import TrainingObject, training_objects
from learnseg.segmenters.overlay import draw_overlay
from learnseg.segmenters.seeds import segment_from_seeds
from learnseg.segmenters.windows import MAX_WINDOWS, check_window

__all__ = [
    "MAX_WINDOWS",
    "GrabCut",
    "MeanMask",
    "Patch",
    "Segmenter",
    "TrainingObject",
    "check_window",
    "draw_overlay",
    "segment_from_seeds",
    "training_objects",
]
