"""The Berkeley benchmark, for boundaries and for regions, and scores of masks and classes."""

from learnseg.metrics.boundaries import (
    BoundaryScores,
    OperatingPoint,
    evaluate_boundaries,
    pool_counts,
)
from learnseg.metrics.classes import ClassScores, evaluate_classes
from learnseg.metrics.counts import BoundaryCounts, BoundaryMatch, count_matches, match_boundaries
from learnseg.metrics.inputs import BoundaryMapWarning
from learnseg.metrics.instances import InstanceScores, evaluate_instances
from learnseg.metrics.masks import AreaScores, MaskScores, evaluate_areas, evaluate_masks
from learnseg.metrics.protocols import PROTOCOLS, Protocol, resolve_protocol
from learnseg.metrics.regions import RegionScores, evaluate_regions

__all__ = [
    "PROTOCOLS",
    "AreaScores",
    "BoundaryCounts",
    "BoundaryMapWarning",
    "BoundaryMatch",
    "BoundaryScores",
    "ClassScores",
    "InstanceScores",
    "MaskScores",
    "OperatingPoint",
    "Protocol",
    "RegionScores",
    "count_matches",
    "evaluate_areas",
    "evaluate_boundaries",
    "evaluate_classes",
    "evaluate_instances",
    "evaluate_masks",
    "evaluate_regions",
    "match_boundaries",
    "pool_counts",
    "resolve_protocol",
]
