"""A changed model file is refused, or else it runs.

`python tests/test_model_fuzzing.py SECONDS MODEL...` tries many more changes. Run that with
NUMBA_BOUNDSCHECK=1 and an empty NUMBA_CACHE_DIR.
"""

import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import learnseg
from learnseg.datasets import make_shapes
from learnseg.edges.shipped import SHIPPED
from learnseg.io import read_model, write_model

FIXTURES = Path(__file__).parent / "fixtures"
IMAGE = make_shapes(1, (64, 72), random_state=3)[0][0]
ABSENT = object()


def places(node, path=()):
    """Yield the path, container and key of every value."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield (*path, key), node, key
        if isinstance(value, dict | list):
            yield from places(value, (*path, key))


def array_changes(array, rng):
    def with_value(value):
        changed = array.copy()
        changed.flat[rng.integers(array.size, size=1 + array.size // 20)] = value
        return changed

    yield "an axis more", array[..., None]
    yield "flat", array.ravel()
    yield "zeros", np.zeros_like(array)
    yield "shuffled", rng.permutation(array.ravel()).reshape(array.shape)
    for axis, side in enumerate(array.shape):
        for length in {0, 1, max(side - 1, 0), side + 1} - {side} if side else ():
            yield f"axis {axis} of {length}", array.take(np.arange(length), axis, mode="wrap")
    for dtype in ("?", "i1", "u8", "f2", "g"):
        with np.errstate(all="ignore"):
            yield f"dtype {dtype}", array.astype(dtype)
    if array.size and array.dtype.kind in "iu":
        most = np.iinfo(array.dtype).max
        for value in (np.array(-1).astype(array.dtype), min(int(array.max()) + 1, most), most):
            yield f"some {value}", with_value(value)
    elif array.size and array.dtype.kind == "f":
        for value in (np.nan, -1, np.finfo(array.dtype).max, np.finfo(array.dtype).min):
            yield f"some {value}", with_value(value)


def changes(value, rng):
    for other in (ABSENT, None, "text", [], {}, 1.5):
        yield "absent" if other is ABSENT else repr(other), other
    if isinstance(value, np.ndarray):
        yield from array_changes(value, rng)
    elif isinstance(value, list):
        yield from {"shorter": value[:-1], "twice": value * 2, "reversed": value[::-1]}.items()
    elif isinstance(value, int | float):
        for other in (0, -1, value + 1, float(value), 1e-9, 10**9, 1e300, np.nan, True):
            yield repr(other), other
    elif isinstance(value, str):
        for other in ("areas", "marks", "all", "candidates", "outline", "grey", "Forest"):
            yield repr(other), other
    elif isinstance(value, dict) and value.get("state"):
        yield "unfitted", {**value, "state": None}


@contextmanager
def replaced(node, key, value):
    before = node.copy()
    if value is ABSENT:
        del node[key]
    else:
        node[key] = value
    yield
    node.clear()
    node.update(before) if isinstance(node, dict) else node.extend(before)


def find(model):
    return FIXTURES / model if model.endswith(".h5") else SHIPPED / f"{model}.h5"


def mutants(model, seed):
    """Yield the description and the contents of the model with one change, in random order."""
    kind, parameters, state = read_model(find(model))
    contents, rng = {"parameters": parameters, "state": state}, np.random.default_rng(seed)
    found = [
        (path, node, key, change)
        for path, node, key in places(contents)
        if len(path) > 1
        for change in changes(node[key], rng)
    ]
    for index in rng.permutation(len(found)):
        path, node, key, (name, value) = found[index]
        with replaced(node, key, value):
            yield f"{'/'.join(map(str, path))}: {name}", (kind, parameters, state)


def with_moving_square(step):
    texture = np.random.default_rng(0).integers(0, 256, (2, 16, 18, 3), np.uint8)
    frame, square = texture.repeat(4, axis=1).repeat(4, axis=2)
    frame[16:48, 16 + 3 * step : 48 + 3 * step] = square[:32, :32]
    return frame


def run(model):
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=1)
    channels = model.input_format_.n_channels if hasattr(model, "input_format_") else 3
    image = IMAGE.take(range(channels), axis=2, mode="wrap")
    if hasattr(model, "segment"):
        found = model.segment(image)
    elif isinstance(model, learnseg.OcclusionDetector):
        analysis = model.analyze([with_moving_square(step) for step in range(3)])
        assert analysis.moving
        found = analysis.soft
    else:
        found = model.detect(image)
    assert found.shape == IMAGE.shape[:2] and ((found >= 0) & (found <= 1)).all()


def is_refused(contents, file):
    write_model(file, *contents)
    try:
        model = learnseg.load(file)
    except ValueError as error:
        assert str(error).startswith(str(file))
        return True
    run(model)
    return False


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    "model", ["bel.h5", "bel-paper.h5", "nicrf-paper.h5", "mean-mask.h5", "pb"]
)
def test_a_changed_model_is_refused_or_runs(model, tmp_path):
    refused = []
    for description, contents in mutants(model, 0):
        if "dtype" not in description:  # Another dtype would be compiled for.
            print(description)
            refused.append(is_refused(contents, tmp_path / "model.h5"))
        if len(refused) == 30:
            break
    assert any(refused)


@pytest.mark.parametrize("model", ["bel.h5", "nicrf-paper.h5", "mean-mask.h5", "gpb", "occlusions"])
def test_a_model_without_a_fitted_attribute_is_refused(model, tmp_path):
    kind, parameters, state = read_model(find(model))
    for name in state.keys() - {"holdout_score_", "seen_", "working_size_"}:
        if state[name] is not None:
            assert is_refused((kind, parameters, {**state, name: None}), tmp_path / "model.h5")


@pytest.mark.parametrize(
    ("model", "path", "change"),
    [
        ("bel.h5", "classifier_/stages/0/design/features/n_channels", lambda n: 10**9),
        ("bel-paper.h5", "classifier_/stages/0/model/votes", lambda a: a.astype("f2")),
        ("car", "unaries_/priors", lambda priors: priors[:1]),
        ("car", "unaries_/detector/state", lambda state: None),
        ("car", "refinement_/design/output", lambda name: "marks"),
        ("car", "refinement_/design/features/contexts/2/n_planes", lambda n: n + 1),
        ("horse", "shapes_/root/bias", lambda bias: 1e300),
        ("horse", "unaries_/model/state", lambda state: None),
    ],
)
def test_parts_that_do_not_go_together_are_refused(model, path, change, tmp_path):
    kind, parameters, state = read_model(find(model))
    node, key = next((n, k) for p, n, k in places(state) if "/".join(map(str, p)) == path)
    node[key] = change(node[key])
    assert is_refused((kind, parameters, state), tmp_path / "model.h5")


def test_changed_bytes_are_refused_or_change_nothing(tmp_path):
    whole, rng = (FIXTURES / "bel.h5").read_bytes(), np.random.default_rng(0)
    expected = read_model(FIXTURES / "bel.h5")
    for _ in range(100):
        start, length = rng.integers(len(whole)), rng.integers(1, 9)
        tail = whole[start + length :] if rng.random() < 0.9 else b""
        (tmp_path / "model.h5").write_bytes(whole[:start] + rng.bytes(length) + tail)
        with suppress(ValueError):
            np.testing.assert_equal(read_model(tmp_path / "model.h5"), expected)


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    for name in sys.argv[2:]:
        end, refused = time.process_time() + float(sys.argv[1]), []
        with TemporaryDirectory() as folder:
            for description, contents in mutants(name, 1):
                try:
                    refused.append(is_refused(contents, Path(folder) / "model.h5"))
                except Exception as error:
                    print(f"FAULT in {name}, {description}: {error!r}")
                if time.process_time() > end:
                    break
        print(f"{name}: {sum(refused)} refused, {refused.count(False)} ran")
