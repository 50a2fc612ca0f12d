"""The Berkeley benchmark, for boundaries and for regions, and scores of areas and masks."""

from learnseg.metrics.areas import AreaScores, evaluate_areas
from learnseg.metrics.counts import BoundaryCounts, BoundaryMatch, count_matches, match_boundaries
from learnseg.metrics.evaluation import evaluate_boundaries
from learnseg.metrics.masks import MaskScores, evaluate_masks
from learnseg.metrics.predictions import BoundaryMapWarning
from learnseg.metrics.protocols import PROTOCOLS, Protocol, resolve_protocol
from learnseg.metrics.region_evaluation import evaluate_regions
from learnseg.metrics.region_scores import RegionScores
from learnseg.metrics.scores import BoundaryScores, OperatingPoint, pool_counts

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
