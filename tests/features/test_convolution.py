import numpy as np
import pytest
from scipy import ndimage

from learnseg.features.convolution import UNIT, IntegerConvolution


def slow_layer(layer, x, stride):
    kernel, x = layer.kernel.astype(float), x.astype(float)
    planes = [
        sum(
            ndimage.correlate(x[..., i], kernel[:, :, i, o], mode="constant")
            for i in range(x.shape[2])
        )
        for o in range(kernel.shape[3])
    ]
    return np.dstack(planes)[::stride, ::stride] * layer.scales + UNIT * layer.bias


@pytest.mark.parametrize("seed", range(12))
def test_a_layer_is_a_correlation(seed):
    rng = np.random.default_rng(seed)
    side, stride, rectify = (1, 3)[seed % 2], 1 + seed // 2 % 2, seed % 3 > 0
    n_inputs, n_outputs = 2 * rng.integers(1, 6), rng.choice([1, 4, 16, 35])
    kernel = rng.normal(0, 0.3, (side, side, n_inputs, n_outputs))
    layer = IntegerConvolution.of(kernel, rng.normal(size=n_outputs))
    assert np.allclose(layer.kernel * layer.scales, kernel, atol=0.01)
    x = rng.integers(-2000, 2000, (*rng.integers(1, 14, 2), n_inputs), np.int16)
    expected = slow_layer(layer, x, stride)
    plus = rng.integers(-999, 999, expected.shape, np.int16) if seed > 5 else None
    expected = (expected + (0 if plus is None else plus)).clip(0 if rectify else None)
    assert np.abs(layer(x, stride, rectify, plus) - expected).max() < 0.51


def test_values_saturate():
    layer = IntegerConvolution.of(np.full((1, 1, 2, 2), [9.0, -9.0]), np.zeros(2))
    found = layer(np.full((1, 1, 2), 30_000, np.int16), rectify=False)
    assert found.ravel().tolist() == [32767, -32767]


def test_arrays_that_do_not_fit_are_refused():
    layer, x = IntegerConvolution.of(np.ones((3, 3, 2, 4)), np.zeros(4)), np.ones((5, 5, 2), "i2")
    for wrong in {"x": x[..., :1]}, {"x": x, "plus": x}:
        with pytest.raises(ValueError, match="do not fit"):
            layer(**wrong)
    with pytest.raises(ValueError, match="bad kernel"):
        IntegerConvolution.of(np.ones((3, 3, 3, 4)), np.zeros(4))
