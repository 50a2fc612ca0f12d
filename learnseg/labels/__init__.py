"""What labels mean: from the arrays that people draw to the maps that we train and score on."""

from learnseg.io.legend import VOID, LabelOptions
from learnseg.labels.classes import Classes, read_classes, read_instances
from learnseg.labels.maps import (
    annotator_maps,
    ignored_pixels,
    marked_pixels,
    region_borders,
    soft_labels,
)
from learnseg.labels.sets import interpret_labels, resolve_target
from learnseg.labels.targets import AREA_TARGETS, TARGETS, describe_target
from learnseg.labels.values import without_ignored

__all__ = [
    "AREA_TARGETS",
    "TARGETS",
    "VOID",
    "Classes",
    "LabelOptions",
    "annotator_maps",
    "describe_target",
    "ignored_pixels",
    "interpret_labels",
    "marked_pixels",
    "read_classes",
    "read_instances",
    "region_borders",
    "resolve_target",
    "soft_labels",
    "without_ignored",
]
