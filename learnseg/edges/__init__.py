"""Boundary detectors."""

from learnseg.edges.baselines import Canny, PbLite, Sobel
from learnseg.edges.bel import BEL
from learnseg.edges.detector import BoundaryAnalysis, Detector
from learnseg.edges.pb import GPb, MultiscalePb

__all__ = ["BEL", "BoundaryAnalysis", "Canny", "Detector", "GPb", "MultiscalePb", "PbLite", "Sobel"]
