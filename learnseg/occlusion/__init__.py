"""Occlusion boundaries in video, and which of their sides is in front."""

from learnseg.occlusion.detector import OcclusionAnalysis, OcclusionDetector

__all__ = ["OcclusionAnalysis", "OcclusionDetector"]
