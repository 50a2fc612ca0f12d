"""Segmentation of objects in detection windows by nonparametric inhomogeneous CRFs."""

from learnseg.nicrf.nicrf import NICRF, WindowAnalysis

__all__ = ["NICRF", "WindowAnalysis"]
