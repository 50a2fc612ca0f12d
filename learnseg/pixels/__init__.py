"""The pixel classifier that every learned method shares."""

from learnseg.io.storage import storable
from learnseg.persistence import Saveable
from learnseg.pixels.classifier import Design, Example, PixelClassifier
from learnseg.pixels.features import SteeredFeatures, UprightFeatures
from learnseg.pixels.input_format import InputFormat
from learnseg.pixels.training import train_classifier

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
