"""The Berkeley benchmark, for boundaries and for regions, and scores of masks and classes."""

from learnseg.metrics.accumulator import BoundaryAccumulator
from learnseg.metrics.boundaries import (
    BoundaryScores,
    OperatingPoint,
    evaluate_boundaries,
    pool_counts,
)
from learnseg.metrics.class_boundaries import ClassBoundaryScores, evaluate_class_boundaries
from learnseg.metrics.classes import ClassScores, evaluate_classes
from learnseg.metrics.contours import boundary_iou, davis_f
from learnseg.metrics.counts import BoundaryCounts, BoundaryMatch, count_matches, match_boundaries
from learnseg.metrics.davis import DavisScores, evaluate_davis
from learnseg.metrics.detections import DetectionScores, evaluate_detections
from learnseg.metrics.inputs import BoundaryMapWarning
from learnseg.metrics.instances import InstanceScores, evaluate_instances
from learnseg.metrics.masks import AreaScores, MaskScores, evaluate_areas, evaluate_masks
from learnseg.metrics.protocols import PROTOCOLS, Protocol, resolve_protocol
from learnseg.metrics.regions import RegionScores, evaluate_regions

__all__ = [
    "PROTOCOLS",
    "AreaScores",
    "BoundaryAccumulator",
    "BoundaryCounts",
    "BoundaryMapWarning",
    "BoundaryMatch",
    "BoundaryScores",
    "ClassBoundaryScores",
    "ClassScores",
    "DavisScores",
    "DetectionScores",
    "InstanceScores",
    "MaskScores",
    "OperatingPoint",
    "Protocol",
    "RegionScores",
    "boundary_iou",
    "count_matches",
    "davis_f",
    "evaluate_areas",
    "evaluate_boundaries",
    "evaluate_class_boundaries",
    "evaluate_classes",
    "evaluate_davis",
    "evaluate_detections",
    "evaluate_instances",
    "evaluate_masks",
    "evaluate_regions",
    "match_boundaries",
    "pool_counts",
    "resolve_protocol",
]
