"""Loading a model for a command, and saying which command takes a model of another kind."""

from typing import Any

from learnseg.models import load
from learnseg.occlusion import OcclusionDetector
from learnseg.segmenters import Segmenter


def load_for(command: str, name: str) -> Any:
    """Load a shipped model or a file that `command` can use."""
    model = load(name)
    if isinstance(model, Segmenter):
        does, home = "segments objects", "segment"
    elif isinstance(model, OcclusionDetector):
        does, home = "finds occlusions in video", "occlusions"
    else:
        does, home = "finds boundaries or areas in still images", "edges"
    if home != command:
        raise ValueError(f"{name} {does}; use it with `learnseg {home}`")
    return model
