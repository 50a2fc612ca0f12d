"""Segmentation of an object with no window, guided by a layered pictorial structure."""

from learnseg.objcut.analysis import ObjectAnalysis
from learnseg.objcut.exemplars import Exemplars
from learnseg.objcut.objcut import ObjCut
from learnseg.objcut.parts import Figure
from learnseg.objcut.shapes import Proposals, Shape, ShapeModel, Views
from learnseg.objcut.structure import PictorialStructure

__all__ = [
    "Exemplars",
    "Figure",
    "ObjCut",
    "ObjectAnalysis",
    "PictorialStructure",
    "Proposals",
    "Shape",
    "ShapeModel",
    "Views",
]
