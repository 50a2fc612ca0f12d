"""A small U-Net (O. Ronneberger, P. Fischer and T. Brox, MICCAI 2015) that runs without torch.

On the way up it sorts the pixels into soft clusters by their look, and tells each pixel what it
believes of the whole cluster. The layers' names give its depth, and which levels have residual
blocks. `experiments/objects/training/descent.py` trains such layers.
"""

from collections.abc import Mapping
from itertools import count, takewhile

import cv2
import numpy as np

from learnseg._checks import require
from learnseg.features.convolution import UNIT, IntegerConvolution

Layers = Mapping[str, IntegerConvolution]


def check_layers(layers: Layers) -> None:
    """Raise ValueError unless these are convolutions. A run tells whether they fit one another."""
    require(all(isinstance(one, IntegerConvolution) for one in layers.values()), "bad layers")


def run_layers(layers: Layers, planes: np.ndarray) -> np.ndarray:
    """Return each pixel's log-odds, for (H, W, C) float planes whose sides halve at each level."""
    return outlined(layers, feature_maps(layers, planes)[0])


def feature_maps(layers: Layers, planes: np.ndarray) -> list[np.ndarray]:
    """Return each level's features, finest first. Each level halves the size."""

    def residual_block(name: str, x: np.ndarray) -> np.ndarray:
        return layers[f"{name}_b"](layers[f"{name}_a"](x), plus=x) if f"{name}_a" in layers else x

    x, maps = _in_units(planes), []
    for level in takewhile(lambda level: f"down{level}" in layers, count()):
        x = residual_block(f"down{level}", layers[f"down{level}"](x, stride=2))
        maps.append(x)
    for level, skip in reversed(list(enumerate(maps[:-1]))):
        x = cv2.add(skip, cv2.resize(layers[f"up{level}"](x, rectify=False), skip.shape[1::-1]))
        scores = layers[f"clusters{level}"](skip, rectify=False)
        x = cv2.add(x, _pool_alike(x, scores, layers[f"alike{level}"]))
        maps[level] = x = residual_block(f"up{level}", np.maximum(x, 0, out=x))
    return maps


def outlined(layers: Layers, finest: np.ndarray) -> np.ndarray:
    """Return the float32 log-odds of the four quarters of each cell."""
    quarters = layers["output"](layers["outline"](finest), rectify=False) / np.float32(UNIT)
    height, width = finest.shape[:2]
    return quarters.reshape(height, width, 2, 2).swapaxes(1, 2).reshape(2 * height, 2 * width)


def _in_units(values: np.ndarray) -> np.ndarray:
    scaled = values * np.float32(UNIT)
    return np.rint(scaled, out=scaled).astype(np.int16)


def _pool_alike(values: np.ndarray, scores: np.ndarray, layer: IntegerConvolution) -> np.ndarray:
    """Give each pixel a `layer`'s view of the mean values of the clusters that it belongs to."""
    shares = np.ascontiguousarray(scores.reshape(-1, scores.shape[2]).T, np.float32) / UNIT
    shares -= shares.max(axis=0)
    # The floor keeps denormal numbers, which are slow, out of the products.
    np.exp(np.maximum(shares, np.float32(-20), out=shares), out=shares)
    shares /= shares.sum(axis=0)
    sums = shares @ values.reshape(-1, values.shape[2]).astype(np.float32)
    means = np.rint(sums / (shares.sum(axis=1, keepdims=True) + 1)).astype(np.int16)
    seen = shares.T @ layer(means[None], rectify=False)[0].astype(np.float32)
    return np.rint(seen, out=seen).astype(np.int16).reshape(values.shape)
