"""Closed regions from boundary maps."""

from learnseg.grouping.hierarchy import RegionHierarchy, segment_regions
from learnseg.grouping.merging import MergeTree, merge_regions
from learnseg.grouping.watershed import basins

__all__ = ["MergeTree", "RegionHierarchy", "basins", "merge_regions", "segment_regions"]
