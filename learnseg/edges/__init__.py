"""Boundary detectors."""

from learnseg.edges.bel import BEL
from learnseg.edges.canny import Canny
from learnseg.edges.detector import BoundaryAnalysis
from learnseg.edges.pb import GPb, MultiscalePb
from learnseg.edges.pb_lite import PbLite
from learnseg.edges.sobel import Sobel

__all__ = ["BEL", "BoundaryAnalysis", "Canny", "GPb", "MultiscalePb", "PbLite", "Sobel"]
