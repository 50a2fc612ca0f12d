"""Loading a model for a command, and saying which command takes a model of another kind."""

from typing import Any

import learnseg
from learnseg.edges.detector import Detector
from learnseg.models import load


def load_for(command: str, name: str) -> Any:
    """Load a shipped model or a file that `command` can use."""
    model = load(name)
    # Each test imports its package, so the commonest comes first.
    if isinstance(model, Detector):
        does, home = "finds boundaries or areas in still images", "edges"
    elif isinstance(model, learnseg.segmenters.Segmenter):
        does, home = "segments objects", "segment"
    else:
        does, home = "finds occlusions in video", "occlusions"
    if home != command:
        raise ValueError(f"{name} {does}; use it with `learnseg {home}`")
    return model
