"""Touching objects and closed cells, learned from instance ids or from drawn membranes."""

from learnseg.instances.segmenter import InstanceSegmenter

__all__ = ["InstanceSegmenter"]
