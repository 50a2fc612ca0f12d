"""The methods and shipped models that have a name, and loading a model by name or from a file.

The help texts come from here, so nothing heavy is imported until a method is made.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from learnseg.persistence import Saveable

_SHIPPED = Path(__file__).with_name("shipped")

# A class or a function of no arguments, or the "module:name" of one.
Factory = Callable[[], Any] | str


class Kind(NamedTuple):
    """What a group of methods predicts.

    Attributes
    ----------
    does : str
        The same in words, to follow a method's name.
    command : str
        The `learnseg` command that runs such a model.
    base : str
        The name of the class that its estimators inherit from.
    """

    does: str
    command: str
    base: str


KINDS = {
    "boundaries": Kind("finds boundaries or areas in still images", "edges", "Detector"),
    "objects": Kind("segments objects", "segment", "Segmenter"),
    "occlusions": Kind("finds occlusions in video", "occlusions", "OcclusionDetector"),
    "classes": Kind("gives every pixel a class", "segment", "SemanticSegmenter"),
    "instances": Kind("numbers objects or cells", "segment", "InstanceSegmenter"),
}


@dataclass(frozen=True)
class Method:
    """One entry of `METHODS`. `register_method` adds one.

    Attributes
    ----------
    name, summary : str
    kind : str
        A key of `KINDS`.
    untrained : callable, str or None
        Makes the estimator that `learnseg train` fits.
    fitted : callable, str or None
        Makes an estimator that is ready for use, such as one that learns nothing.
    shipped : bool
        Whether a model file of this name comes with learnseg.
    video : bool
        Whether it can also learn from clips with no labels, through `fit_video`.

    Examples
    --------
    >>> METHODS["bel"].trainable, METHODS["bel"].ready
    (True, False)
    """

    name: str
    kind: str
    summary: str
    untrained: Factory | None = None
    fitted: Factory | None = None
    shipped: bool = False
    video: bool = False

    @property
    def trainable(self) -> bool:
        """Whether `learnseg train` takes this name."""
        return self.untrained is not None

    @property
    def ready(self) -> bool:
        """Whether `load` takes this name."""
        return self.shipped or self.fitted is not None

    def make(self) -> Any:
        """Return the ready estimator if there is one, or else an untrained one."""
        return load(self.name) if self.ready else self.make_untrained()

    def make_untrained(self) -> Any:
        """Return a new estimator to train."""
        if self.untrained is None:
            raise ValueError(f"{self.name} cannot be trained")
        return _call(self.untrained)


_BUILT_IN = (
    Method("edges", "boundaries", "The default model: BEL trained on BSDS500", shipped=True),
    Method("edges-fast", "boundaries", "A quicker `edges`, of trees alone", shipped=True),
    Method("edges-paper", "boundaries", "BEL as published, trained on BSDS500", shipped=True),
    Method("edges-deep", "boundaries", "BEL on a pretrained network", shipped=True),
    Method("edges-deep-fast", "boundaries", "`edges`, taught by `edges-deep`", shipped=True),
    Method("bel", "boundaries", "Boosted edge learning, with our improvements", "learnseg:BEL"),
    Method("bel-fast", "boundaries", "A smaller and quicker `bel`", "learnseg:BEL.fast"),
    Method("bel-paper", "boundaries", "Boosted edge learning as published", "learnseg:BEL.paper"),
    Method("pb", "boundaries", "Multiscale Pb", "learnseg:MultiscalePb", shipped=True),
    Method("gpb", "boundaries", "Pb with spectral globalisation", "learnseg:GPb", shipped=True),
    Method("pb-lite", "boundaries", "Half-disc gradients, untrained", fitted="learnseg:PbLite"),
    Method("canny", "boundaries", "Canny's detector", fitted="learnseg:Canny"),
    Method("sobel", "boundaries", "Sobel's gradient magnitude", fitted="learnseg:Sobel"),
    Method("object", "objects", "An object of any class, in a window", shipped=True),
    Method("object-deep", "objects", "`object` on a pretrained network", shipped=True),
    Method("pedestrian", "objects", "People in windows: NICRF trained on Penn-Fudan", shipped=True),
    Method("car", "objects", "Cars in windows: NICRF trained on Graz-02", shipped=True),
    Method("horse", "objects", "Horses, with no window: ObjCut trained on Weizmann", shipped=True),
    Method("cow", "objects", "Cows, with no window: ObjCut learned from one video", shipped=True),
    Method("nicrf", "objects", "A CRF that cuts an object out of its window", "learnseg:NICRF"),
    Method("nicrf-paper", "objects", "NICRF as published", "learnseg:NICRF.paper"),
    Method("objcut", "objects", "Finds an object and cuts it out", "learnseg:ObjCut", video=True),
    Method("objcut-paper", "objects", "ObjCut as published", "learnseg:ObjCut.paper", video=True),
    Method("mean-mask", "objects", "The mean training mask, as a baseline", "learnseg:MeanMask"),
    Method("grabcut", "objects", "GrabCut, from the window alone", fitted="learnseg:GrabCut"),
    Method(
        "occlusions",
        "occlusions",
        "Occlusion boundaries in video, and their front sides",
        "learnseg:OcclusionDetector",
        shipped=True,
    ),
    Method(
        "occlusions-paper",
        "occlusions",
        "Stein and Hebert's detector as published",
        "learnseg:OcclusionDetector.paper",
        shipped=True,
    ),
    Method("classes", "classes", "From a few masks or strokes", "learnseg:SemanticSegmenter"),
    Method("instances", "instances", "From ids or drawn membranes", "learnseg:InstanceSegmenter"),
)
METHODS = {method.name: method for method in _BUILT_IN}


def load(
    model: str | os.PathLike[str],
    *,
    backbone: Any = None,
    device: str = "cpu",
    views: Sequence[Any] | None = None,
    classes: Sequence[type["Saveable"]] = (),
    **functions: Any,
) -> Any:
    """Return a fitted estimator.

    Parameters
    ----------
    model : str or path
        A name from ``list_methods(ready=True)``, or a file written by `save`. Write ``./edges``
        for a file that has such a name.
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
    from learnseg.persistence import read_estimator

    given = {"backbone": backbone, "views": views or None, **functions}
    given["device"] = None if device == "cpu" else device
    supplied = {name: value for name, value in given.items() if value is not None}
    method = METHODS.get(model) if isinstance(model, str) else None
    if method is not None and method.fitted is not None:
        if supplied or classes:
            raise ValueError(f"{model} is not read from a file, so `load` takes its name alone")
        return _call(method.fitted)
    path = _SHIPPED / f"{model}.h5" if method is not None and method.shipped else Path(model)
    if not path.exists():
        names = ", ".join(list_methods(ready=True))
        raise FileNotFoundError(f"{model} is neither a file nor a shipped model ({names})")
    return read_estimator(path, classes, **supplied)


def register_method(
    name: str,
    kind: str,
    summary: str,
    *,
    untrained: Factory | None = None,
    fitted: Factory | None = None,
) -> Method:
    """Give a method of your own a name, for the rest of this process.

    `compare_methods`, `sweep`, `load` and the commands of `learnseg.cli.main` then take the name.
    Registering it again replaces it. A built-in name is refused.

    Parameters
    ----------
    name : str
        Letters, digits, hyphens and underscores.
    kind : str
        A key of `KINDS`, such as "boundaries" or "objects".
    summary : str
        One line that says what it is.
    untrained : callable or str, optional
        A class or a function of no arguments, or its ``"module:name"``, that returns an estimator
        to train. `learnseg train` needs it to have `get_params`, `fit` and `save`.
    fitted : callable or str, optional
        The same, for an estimator that is ready for use. `load` returns it, and a comparison
        prefers it to the untrained one.

    Returns
    -------
    Method
        The new entry of `METHODS`.

    Examples
    --------
    >>> from learnseg import Canny
    >>> entry = register_method("coarse", "boundaries", "Canny at scale 4", fitted=lambda: Canny(4))
    >>> load("coarse").sigma
    4
    >>> del METHODS["coarse"]
    """
    if not re.fullmatch(r"\w[\w-]*", name):
        raise ValueError(f"a method's name has letters, digits, - and _ only, unlike {name!r}")
    if any(name == method.name for method in _BUILT_IN):
        raise ValueError(f"{name} is a built-in method; choose another name")
    _check_kind(kind)
    factories = [factory for factory in (untrained, fitted) if factory is not None]
    if not factories or not all(callable(one) or isinstance(one, str) for one in factories):
        raise TypeError("give `untrained` or `fitted`: a class or function that makes an estimator")
    METHODS[name] = Method(name, kind, summary, untrained, fitted)
    return METHODS[name]


def list_methods(
    kind: str | None = None, *, trainable: bool = False, ready: bool = False
) -> list[str]:
    """List the names of the registered methods.

    Parameters
    ----------
    kind : str, optional
        Only those of this key of `KINDS`.
    trainable : bool, default False
        Only those that `learnseg train` takes.
    ready : bool, default False
        Only those that `load` takes.

    Returns
    -------
    list of str
        Keys of `METHODS`.

    Examples
    --------
    >>> list_methods("occlusions", trainable=True)
    ['occlusions', 'occlusions-paper']
    """
    if kind is not None:
        _check_kind(kind)
    return [
        name
        for name, method in METHODS.items()
        if kind in (None, method.kind)
        and (method.trainable or not trainable)
        and (method.ready or not ready)
    ]


def kind_of(estimator: Any) -> str | None:
    """Return the key in `KINDS` of an estimator, or None if it inherits from no class of ours."""
    # By name, so that looking at one model does not import every method.
    kinds = {kind.base: name for name, kind in KINDS.items()}
    ours = [one for one in type(estimator).__mro__ if one.__module__.startswith("learnseg.")]
    return next((kinds[one.__name__] for one in ours if one.__name__ in kinds), None)


def _check_kind(kind: str) -> None:
    if kind not in KINDS:
        raise ValueError(f"unknown kind {kind!r}; choose from {', '.join(KINDS)}")


def _call(factory: Factory) -> Any:
    return (resolve_name(factory) if isinstance(factory, str) else factory)()
