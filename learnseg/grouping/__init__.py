"""Closed regions and eigenvectors from boundary maps."""

from learnseg.grouping.affinities import Affinities, intervening_contours
from learnseg.grouping.hierarchy import RegionHierarchy, segment_regions
from learnseg.grouping.merging import MergeTree, merge_regions
from learnseg.grouping.spectral import spectral_embedding
from learnseg.grouping.watershed import basins

__all__ = [
    "Affinities",
    "MergeTree",
    "RegionHierarchy",
    "basins",
    "intervening_contours",
    "merge_regions",
    "segment_regions",
    "spectral_embedding",
]
