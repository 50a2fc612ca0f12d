"""The Berkeley boundary benchmark."""

from learnseg.metrics.counts import BoundaryCounts, BoundaryMatch, count_matches, match_boundaries
from learnseg.metrics.evaluation import evaluate_boundaries
from learnseg.metrics.predictions import BoundaryMapWarning
from learnseg.metrics.protocols import PROTOCOLS, Protocol, resolve_protocol
from learnseg.metrics.scores import BoundaryScores, OperatingPoint, pool_counts

__all__ = [
    "PROTOCOLS",
    "BoundaryCounts",
    "BoundaryMapWarning",
    "BoundaryMatch",
    "BoundaryScores",
    "OperatingPoint",
    "Protocol",
    "count_matches",
    "evaluate_boundaries",
    "match_boundaries",
    "pool_counts",
    "resolve_protocol",
]
