"""Fitted parts as nested dictionaries of arrays, which is what a model file holds."""

from dataclasses import fields, is_dataclass
from typing import Any

from learnseg.boosting import Forest, StumpTree
from learnseg.features import HaarPool
from learnseg.features.intensity import Window
from learnseg.features.steered import SteeredPool
from learnseg.pixels.classifier import PixelClassifier
from learnseg.pixels.input_format import InputFormat
from learnseg.pixels.stage import Design, Stage
from learnseg.pixels.steered import SteeredFeatures
from learnseg.pixels.upright import UprightFeatures

# The only types that a file can ask for. Each checks its own fields when it is built.
_PARTS = {
    part.__name__: part
    for part in (
        Design,
        Forest,
        HaarPool,
        InputFormat,
        PixelClassifier,
        Stage,
        SteeredFeatures,
        SteeredPool,
        StumpTree,
        UprightFeatures,
        Window,
    )
}


def to_state(value: Any) -> Any:
    if is_dataclass(value):
        state = {field.name: to_state(getattr(value, field.name)) for field in fields(value)}
        return {"part": type(value).__name__, **state}
    return [to_state(item) for item in value] if isinstance(value, tuple) else value


def from_state(state: Any) -> Any:
    if isinstance(state, dict):
        values = {name: from_state(item) for name, item in state.items() if name != "part"}
        return _PARTS[state["part"]](**values)
    return tuple(from_state(item) for item in state) if isinstance(state, list) else state
