import numpy as np
import pytest

from learnseg.features.pyramid import HALVINGS, STACKED, layout, pyramid_of, write_means
from learnseg.features.sites import Sites
from learnseg.features.steered import N_FACTS, Group, Mount, Op, steered_pool
from learnseg.features.steered_source import Program, SteeredSource

OPERATIONS = {
    Op.MEAN: lambda a, b: (a + b + 1) // 2,
    Op.DISTANCE: lambda a, b: abs(a - b),
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.EXCESS: lambda a, b: (a - b + 128).clip(0, 255),
    Op.SUM: lambda a, b: (a + b).clip(0, 255),
}
POOL = steered_pool([Group(range(4), [1, 2], True), Group([4, 5], range(7))], 1, upright=True)


def obvious_box(planes, sites, level, across, along, mount, plane):
    shape, angle = planes[0].shape, np.arctan2(sites.sine, sites.cosine)
    _, _, stride, size = layout(shape)[:, HALVINGS[level]]
    means = np.empty((size, STACKED), np.uint8)
    write_means([pyramid_of(one, shape) for one in planes], shape, level, means)
    if mount == Mount.TURNING:
        plane = (plane + np.rint(angle / (np.pi / 4)).astype(int)) % 4
    offset = (across + 1j * along) * np.exp(1j * angle * (mount != Mount.UPRIGHT))
    rows = (sites.rows + np.rint(offset.imag).astype(int)).clip(0, shape[0] - 1)
    columns = (sites.columns + np.rint(offset.real).astype(int)).clip(0, shape[1] - 1)
    step = 2 ** HALVINGS[level]
    return means[rows // step * stride + columns // step, plane]


def random_scene(seed, shape, n_sites):
    rng = np.random.default_rng(seed)
    planes = rng.integers(256, size=(6, *shape), dtype=np.uint8)
    angles = rng.uniform(-np.pi, np.pi, n_sites).astype(np.float32)
    places = (rng.integers(size, size=n_sites, dtype=np.int32) for size in shape)
    cues = rng.integers(256, size=(1, n_sites), dtype=np.uint8)
    return planes, Sites(*places, np.cos(angles), np.sin(angles)), cues


def responses(pool, planes, sites, cues):
    shape, everyone = planes[0].shape, np.arange(len(sites))
    pyramids = {number: pyramid_of(plane, shape) for number, plane in enumerate(planes)}
    source = SteeredSource(Program.of(pool), pyramids, shape, sites, everyone, cues)
    return source.responses(np.arange(len(pool)), everyone)


@pytest.mark.parametrize(("shape", "n_sites"), [((1, 1), 1), ((5, 90), 31), ((77, 64), 519)])
def test_responses_match_an_obvious_interpreter(shape, n_sites):
    planes, sites, cues = random_scene(0, shape, n_sites)
    values = [None] * N_FACTS + list(cues)
    values += [obvious_box(planes, sites, *box).astype(int) for box in POOL.boxes]
    for op, a, b in POOL.steps:
        values.append(OPERATIONS[op](values[a], values[b]))
    found = responses(POOL, planes, sites, cues)
    np.testing.assert_array_equal(found[N_FACTS:], [values[i] for i in POOL.outputs[N_FACTS:]])
    sides = [sites.rows, sites.columns, shape[0] - 1 - sites.rows, shape[1] - 1 - sites.columns]
    np.testing.assert_array_equal(found[0], np.min(sides, axis=0).clip(0, 15))


def test_planes_beyond_one_stack_are_read():
    planes, sites, cues = random_scene(0, (20, 30), 50)
    many = np.concatenate([planes + shift for shift in range(7)])
    pool = steered_pool([Group([plane], [1, 3]) for plane in range(len(many))], 1)
    last = steered_pool([Group([0], [1, 3])], 1)
    expected = responses(last, many[-1:], sites, cues)[N_FACTS + 1 :]
    np.testing.assert_array_equal(responses(pool, many, sites, cues)[-len(expected) :], expected)


@pytest.mark.parametrize("seed", range(4))
def test_a_subset_gives_the_same_responses_from_fewer_boxes(seed):
    scene = random_scene(seed, (40, 50), 100)
    chosen = np.random.default_rng(seed).choice(len(POOL), 12, replace=False)
    assert len(POOL[chosen].boxes) < len(POOL.boxes) / 2
    np.testing.assert_array_equal(responses(POOL[chosen], *scene), responses(POOL, *scene)[chosen])
