"""Boundary detectors."""

from learnseg.edges.bel import BEL

__all__ = ["BEL"]
