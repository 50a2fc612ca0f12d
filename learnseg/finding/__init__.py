"""Finding every object of a class with a sliding window, for any segmenter of one window."""

from learnseg.finding.finder import FoundObject
from learnseg.finding.segmenter import FindingSegmenter

__all__ = ["FindingSegmenter", "FoundObject"]
