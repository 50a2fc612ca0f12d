"""The pixel classifier that every learned method shares."""

from learnseg.pixels.classifier import PixelClassifier
from learnseg.pixels.examples import Example, collect_tiles
from learnseg.pixels.input_format import InputFormat
from learnseg.pixels.upright import UprightFeatures

__all__ = ["Example", "InputFormat", "PixelClassifier", "UprightFeatures", "collect_tiles"]
