"""A class for every pixel, learned from a few masks or strokes."""

from learnseg.semantic.exposure import Exposure
from learnseg.semantic.segmenter import SemanticSegmenter

__all__ = ["Exposure", "SemanticSegmenter"]
