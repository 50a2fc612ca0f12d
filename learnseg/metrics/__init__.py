"""The Berkeley benchmark, for boundaries and for regions, and scores of areas and masks."""

from learnseg.metrics.boundaries import (
    BoundaryScores,
    OperatingPoint,
    evaluate_boundaries,
    pool_counts,
)
from learnseg.metrics.counts import BoundaryCounts, BoundaryMatch, count_matches, match_boundaries
from learnseg.metrics.inputs import BoundaryMapWarning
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
    "MaskScores",
    "OperatingPoint",
    "Protocol",
    "RegionScores",
    "count_matches",
    "evaluate_areas",
    "evaluate_boundaries",
    "evaluate_masks",
    "evaluate_regions",
    "match_boundaries",
    "pool_counts",
    "resolve_protocol",
]
