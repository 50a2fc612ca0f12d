"""Boundary detectors."""

from learnseg.edges.bel import BEL
from learnseg.edges.canny import Canny
from learnseg.edges.detector import BoundaryAnalysis

__all__ = ["BEL", "BoundaryAnalysis", "Canny"]
