"""Occlusion boundaries in video, and which of their sides is in front."""

from learnseg.occlusion.detector import OcclusionAnalysis, OcclusionDetector
from learnseg.occlusion.discovery import discover_objects, objects_from, track_objects

__all__ = [
    "OcclusionAnalysis",
    "OcclusionDetector",
    "discover_objects",
    "objects_from",
    "track_objects",
]
