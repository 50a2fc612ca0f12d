"""Load a shipped model by name, or a saved one by path."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import learnseg
from learnseg._checks import require
from learnseg.edges.shipped import SHIPPED
from learnseg.io import read_model

SHIPPED_MODELS = (
    "edges",
    "edges-fast",
    "edges-paper",
    "edges-deep",
    "pb",
    "gpb",
    "pedestrian",
    "car",
    "horse",
    "cow",
    "occlusions",
)
# By name, so that loading one model does not import every method.
_ESTIMATORS = ("BEL", "GPb", "MeanMask", "MultiscalePb", "NICRF", "ObjCut", "OcclusionDetector")


def load(model: str | os.PathLike[str], *, backbone: Any = None, device: str = "cpu") -> Any:
    """Return a fitted estimator.

    Parameters
    ----------
    model : str or path
        A name in `SHIPPED_MODELS`, or a file written by `save`. Write ``./edges`` for a file that
        has a shipped model's name.
    backbone : str, path or callable, optional
        For a model with a backbone, where that is now. It is required if it was a function.
    device : str
        Where torch runs the backbone.

    Examples
    --------
    >>> from skimage import data
    >>> load("edges").detect(data.chelsea()).shape
    (300, 451)
    """
    path = SHIPPED / f"{model}.h5" if model in SHIPPED_MODELS else Path(model)
    if not path.exists():
        raise FileNotFoundError(
            f"{model} is neither a file nor a shipped model ({', '.join(SHIPPED_MODELS)})"
        )
    kind, parameters, state = read_model(path)
    if kind not in _ESTIMATORS:
        raise ValueError(f"{model} holds a {kind} model, which this version of learnseg lacks")
    estimator_class = getattr(learnseg, kind)
    try:
        estimator = estimator_class._restore(parameters, state)
    except Exception as error:  # Checks on arbitrary values can fail in any way.
        raise ValueError(f"{model}: the model is inconsistent: {error}") from error
    if not estimator.pretrained:
        require(backbone is None, f"{model} was trained without a backbone")
        return estimator
    estimator.set_params(backbone=backbone or estimator.backbone, device=device)._check_backbone()
    return estimator


# Each makes a method that reports can name. The last ones come fitted.
METHODS: dict[str, Callable[[], Any]] = {
    "sobel": lambda: learnseg.Sobel(),
    "canny": lambda: learnseg.Canny(),
    "pb-lite": lambda: learnseg.PbLite(),
    "grabcut": lambda: learnseg.GrabCut(),
    "mean-mask": lambda: learnseg.MeanMask(),
    "nicrf": lambda: learnseg.NICRF(),
    "nicrf-paper": lambda: learnseg.NICRF.paper(),
    "objcut": lambda: learnseg.ObjCut(),
    "objcut-paper": lambda: learnseg.ObjCut.paper(),
    "bel": lambda: learnseg.BEL(),
    "bel-fast": lambda: learnseg.BEL.fast(),
    "bel-paper": lambda: learnseg.BEL.paper(),
    **{name: partial(load, name) for name in SHIPPED_MODELS},
}
