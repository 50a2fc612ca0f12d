"""Learned boundary detection and object segmentation on a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from learnseg.compare import compare_methods
    from learnseg.edges import BEL, Canny, GPb, MultiscalePb, PbLite, Sobel
    from learnseg.grouping import segment_regions
    from learnseg.io import read_frames, read_image, read_labels
    from learnseg.metrics import evaluate_boundaries, evaluate_regions
    from learnseg.nicrf import NICRF
    from learnseg.objcut import ObjCut
    from learnseg.occlusion import OcclusionDetector, discover_objects
    from learnseg.registry import load
    from learnseg.segmenters import GrabCut, MeanMask, segment_from_seeds

# Names load on first use, because numba and scikit-learn take a second to import.
_HOMES = {
    "BEL": "edges",
    "Canny": "edges",
    "GPb": "edges",
    "MultiscalePb": "edges",
    "PbLite": "edges",
    "NICRF": "nicrf",
    "ObjCut": "objcut",
    "OcclusionDetector": "occlusion",
    "GrabCut": "segmenters",
    "MeanMask": "segmenters",
    "Sobel": "edges",
    "compare_methods": "compare",
    "discover_objects": "occlusion",
    "evaluate_boundaries": "metrics",
    "evaluate_regions": "metrics",
    "load": "registry",
    "read_frames": "io",
    "read_image": "io",
    "read_labels": "io",
    "segment_from_seeds": "segmenters",
    "segment_regions": "grouping",
}
_PACKAGES = (
    "backbones",
    "boosting",
    "compare",
    "datasets",
    "edges",
    "features",
    "grouping",
    "inference",
    "io",
    "labels",
    "metrics",
    "nicrf",
    "objcut",
    "occlusion",
    "pixels",
    "segmenters",
)

__all__ = [
    "BEL",
    "NICRF",
    "Canny",
    "GPb",
    "GrabCut",
    "MeanMask",
    "MultiscalePb",
    "ObjCut",
    "OcclusionDetector",
    "PbLite",
    "Sobel",
    "compare_methods",
    "discover_objects",
    "evaluate_boundaries",
    "evaluate_regions",
    "load",
    "read_frames",
    "read_image",
    "read_labels",
    "segment_from_seeds",
    "segment_regions",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"learnseg.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"learnseg.{name}")
    raise AttributeError(f"module 'learnseg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES, "__version__"]
