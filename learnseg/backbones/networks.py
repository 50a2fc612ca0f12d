"""What a `backbone` parameter names, and the feature maps that it gives."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from threading import Lock
from typing import Any

import numpy as np

from learnseg._checks import require
from learnseg.features.geometry import zoomed
from learnseg.features.views import in_three_channels
from learnseg.io.backbone_folders import lost_folder
from learnseg.io.cache import FeatureCache
from learnseg.io.storage import FUNCTION, storable

_PRECISIONS = ("auto", "fastest", "float32", "bfloat16")
_opening, _calling = Lock(), Lock()


@storable(name="Backbone")
@dataclass(frozen=True)
class Backbone:
    """A frozen network and how to run it. A bare source stands for `Backbone(source)`.

    Attributes
    ----------
    source : str, path or callable
        A Hugging Face name; a folder of such files; or a function from an `(H, W, C)` uint8 image
        to one or more `(h, w, channels)` arrays, each of which spans the whole image. A cache keeps
        a function's maps only if it has a `version` attribute, which you change with the function.
    layers : tuple of int, optional
        The blocks or stages to read, from 1. Later ones are not run.
    zoom : float, optional
        The size of the network's input, relative to the image; by default 1.1, 1 for a function,
        and 1.5 for a window.
    precision : {"auto", "fastest", "float32", "bfloat16"}, default "auto"
        "auto" is bfloat16 on a processor that has instructions for it. "fastest" then also runs
        DINOv2's blocks in a quicker way, which rounds differently.

    Examples
    --------
    >>> Backbone("facebook/dinov2-small", layers=[3, 6], zoom=0.6).layers
    (3, 6)
    """

    source: Any
    layers: tuple[int, ...] | None = None
    zoom: float | None = None
    precision: str = "auto"

    def __post_init__(self) -> None:
        known = callable(self.source) or isinstance(self.source, str | os.PathLike)
        require(known, "a backbone is a Hugging Face name, a folder or a function")
        if self.layers is not None:
            object.__setattr__(self, "layers", tuple(map(int, self.layers)))
            require(self.layers and min(self.layers) > 0, "layers are numbered from 1")
            require(not callable(self.source), "a function chooses its own layers")
        chosen = self.precision != "auto" and callable(self.source)
        require(not chosen, "a function chooses its own precision")
        require(self.zoom is None or 0.1 <= self.zoom <= 4, "zoom must be from 0.1 to 4")
        require(self.precision in _PRECISIONS, f"precision must be one of {_PRECISIONS}")

    @classmethod
    def of(cls, value: Any) -> "Backbone":
        """Return a `backbone` parameter as a Backbone; it may be a source or a dict of fields."""
        if isinstance(value, dict):  # As `--set backbone={...}` gives it.
            return cls(**value)
        return value if isinstance(value, cls) else cls(value)


@dataclass(frozen=True, eq=False)
class Network:
    """A backbone that is ready to run. `digest` is that of its weights; empty for a function.

    Attributes
    ----------
    run : callable
        From a uint8 image and a number of threads to the layers' maps.
    digest : str
    backbone : Backbone
    dtype : str
        The precision in which the network runs.
    cache : FeatureCache or None
    n_channels : int
        Of the images.

    Examples
    --------
    >>> network = open_network(Backbone(lambda image: image / 255), 3, "cpu", None)
    >>> network.n_channels, network.digest
    (3, '')
    """

    run: Callable[[np.ndarray, int], list[np.ndarray]]
    digest: str
    backbone: Backbone  # With its defaults filled in.
    dtype: str
    cache: FeatureCache | None
    n_channels: int

    def maps(self, pixels: np.ndarray, n_threads: int = 1) -> list[np.ndarray]:
        """Return the float16 `(h, w, channels)` maps of a uint8 image."""

        def compute() -> dict[str, np.ndarray]:
            found = self.run(pixels, n_threads)
            return {f"{k:03}": m.clip(-6e4, 6e4).astype(np.float16) for k, m in enumerate(found)}

        if self.cache is None or not self.can_be_cached:
            return list(compute().values())
        source = self.backbone.source
        identity = self.digest or (getattr(source, "__name__", ""), source.version, self.signature)
        key = identity, self.backbone.layers, self.backbone.zoom, self.dtype
        return [m for _, m in sorted(self.cache.fetch(pixels, "backbone", key, compute).items())]

    @property
    def can_be_cached(self) -> bool:
        """Only a function's author can say when it changes, by a `version`."""
        return bool(self.digest) or getattr(self.backbone.source, "version", None) is not None

    @cached_property
    def signature(self) -> np.ndarray:
        """A function's weights are out of sight, so its answer to one image stands for them."""
        if self.digest:
            return np.zeros(0, np.float32)
        y, x, channel = np.mgrid[:224, :224, : self.n_channels]
        pattern = ((x * x + 2 * y * y) // 64 + 85 * channel * (x > y)).astype(np.uint8)
        parts = [(m.mean(axis=(0, 1)), m.std(axis=(0, 1))) for m in self.run(pattern, 1)]
        return np.concatenate(parts, axis=1).astype(np.float32).ravel()


def open_network(
    backbone: Backbone, n_channels: int, device: str, cache: FeatureCache | None, late: bool = False
) -> Network:
    """Load a backbone, fetching it from the hub if need be.

    Parameters
    ----------
    backbone : Backbone
    n_channels : int
        Of the images.
    device : str
        Where torch runs it.
    cache : FeatureCache or None
        Keeps its maps.
    late : bool, default False
        Whether a transformer's default layers end its last three quarters, which know more of what
        things are, and not its first three, which know more of where they end.

    Returns
    -------
    Network

    Examples
    --------
    >>> network = open_network(Backbone(lambda image: image[::4, ::4] / 255), 3, "cpu", None)
    >>> [one.shape for one in network.maps(np.zeros((32, 32, 3), np.uint8))]
    [(8, 8, 3)]
    """
    source = backbone.source
    zoom = backbone.zoom or (1.0 if callable(source) else 1.1)
    if callable(source):
        return Network(
            partial(_call, source, zoom), "", Backbone(source, None, zoom), "", cache, n_channels
        )
    require(source != FUNCTION, "the backbone was a function; pass it: load(path, backbone=...)")
    if name := lost_folder(source):
        raise ValueError(
            f"the backbone was a folder named {name}, which was not found; put it beside the model "
            "file, or pass it: load(path, backbone=...)"
        )
    with _opening:
        model = _pretrained(
            os.fspath(source),
            _stamp(source),
            backbone.layers,
            backbone.precision,
            str(device),
            late and not backbone.layers,
        )

    def run(pixels: np.ndarray, n_threads: int) -> list[np.ndarray]:
        return model(in_three_channels(pixels), zoom, n_threads)

    settled = replace(backbone, layers=model.layers, zoom=zoom)
    return Network(run, model.digest, settled, model.arithmetic, cache, n_channels)


def _stamp(source: Any) -> tuple:
    """What tells that a folder's files have changed since they were read."""
    folder = os.path.expanduser(source)  # noqa: PTH111 (a hub name is not a path)
    entries = os.scandir(folder) if os.path.isdir(folder) else ()  # noqa: PTH112
    return tuple(sorted((e.name, e.stat().st_mtime_ns, e.stat().st_ino) for e in entries))


@lru_cache(maxsize=2)
def _pretrained(
    source: str, stamp: tuple, layers: Any, precision: str, device: str, late: bool
) -> Any:
    from learnseg.backbones.pretrained import Pretrained

    return Pretrained(source, layers, precision, device, late)


def _call(function: Callable, zoom: float, pixels: np.ndarray, n_threads: int) -> list[np.ndarray]:
    with _calling:  # A user's function need not be safe on threads.
        found = function(zoomed(pixels, zoom).copy())
        found = found if isinstance(found, list | tuple) else [found]
        maps = [np.array(one, np.float32) for one in found]
    shapes = [one.shape for one in maps]
    fitting = maps and all(len(shape) == 3 and min(shape) > 0 for shape in shapes)
    require(fitting, f"a backbone must return (h, w, channels) arrays, not the shapes {shapes}")
    require(all(np.isfinite(one).all() for one in maps), "the backbone returned NaN or infinity")
    return maps
