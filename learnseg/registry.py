"""Load a shipped model by name, or a saved one by path."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import learnseg
from learnseg.edges.shipped import SHIPPED
from learnseg.persistence import Saveable, read_estimator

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


def load(
    model: str | os.PathLike[str],
    *,
    backbone: Any = None,
    device: str = "cpu",
    views: Sequence[Any] | None = None,
    classes: Sequence[type[Saveable]] = (),
    **functions: Any,
) -> Any:
    """Return a fitted estimator.

    Parameters
    ----------
    model : str or path
        A name in `SHIPPED_MODELS`, or a file written by `save`. Write ``./edges`` for a file that
        has a shipped model's name.
    backbone : str, path or callable, optional
        For a model with a backbone, where that is now. It is required if it was a function.
    device : str, default "cpu"
        Where torch runs the backbone.
    views : sequence of callable, optional
        The views that were functions, in their order. A file holds no code.
    classes : sequence of type, default ()
        Your own estimator classes. One that is defined in the module that it was saved from, or
        that has a `stored_name`, need not be passed.
    **functions
        For any other parameter that was a function, that function.

    Returns
    -------
    estimator
        Of the class that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, or a class or function is missing, different or not needed.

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
    supplied = {"backbone": backbone, "device": device, "views": views, **functions}
    return read_estimator(path, classes, **{k: v for k, v in supplied.items() if v is not None})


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
