"""What labels mean: from the arrays that people draw to the maps that we train and score on."""

from learnseg.labels.maps import annotator_maps, ignored_pixels, region_borders, soft_labels
from learnseg.labels.targets import AREA_TARGETS, TARGETS, describe_target, resolve_target
from learnseg.labels.values import marked_pixels, without_ignored

__all__ = [
    "AREA_TARGETS",
    "TARGETS",
    "annotator_maps",
    "describe_target",
    "ignored_pixels",
    "marked_pixels",
    "region_borders",
    "resolve_target",
    "soft_labels",
    "without_ignored",
]
