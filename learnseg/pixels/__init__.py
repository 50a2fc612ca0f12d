"""The pixel classifier that every learned method shares."""

from learnseg.pixels.classifier import PixelClassifier
from learnseg.pixels.examples import Example
from learnseg.pixels.input_format import InputFormat
from learnseg.pixels.saveable import Saveable
from learnseg.pixels.stage import Design
from learnseg.pixels.steered import SteeredFeatures
from learnseg.pixels.storage import storable
from learnseg.pixels.training import train_classifier
from learnseg.pixels.upright import UprightFeatures

__all__ = [
    "Design",
    "Example",
    "InputFormat",
    "PixelClassifier",
    "Saveable",
    "SteeredFeatures",
    "UprightFeatures",
    "storable",
    "train_classifier",
]
