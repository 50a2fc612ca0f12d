"""Closed regions, eigenvectors and objects from boundary maps."""

from learnseg.grouping.colours import ColourModel
from learnseg.grouping.cut_outs import cut_out
from learnseg.grouping.hierarchy import RegionHierarchy, segment_regions
from learnseg.grouping.linking import link_instances
from learnseg.grouping.mattes import soft_mattes
from learnseg.grouping.patchwise import patch_crf
from learnseg.grouping.proposals import Proposal, propose_objects
from learnseg.grouping.spectral import (
    Affinities,
    intervening_contours,
    normalized_cuts,
    repulsive_contours,
    spectral_embedding,
)
from learnseg.grouping.trimaps import UNKNOWN, make_trimap
from learnseg.grouping.watershed import MergeTree, basins, merge_regions

__all__ = [
    "UNKNOWN",
    "Affinities",
    "ColourModel",
    "MergeTree",
    "Proposal",
    "RegionHierarchy",
    "basins",
    "cut_out",
    "intervening_contours",
    "link_instances",
    "make_trimap",
    "merge_regions",
    "normalized_cuts",
    "patch_crf",
    "propose_objects",
    "repulsive_contours",
    "segment_regions",
    "soft_mattes",
    "spectral_embedding",
]
