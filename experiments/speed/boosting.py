"""Time our stumps and Haar features beside their peers, on one thread. Use an idle machine."""

import time
from functools import partial

import numpy as np
from skimage.feature import haar_like_feature, haar_like_feature_coord
from skimage.transform import integral_image
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

from experiments.measuring import median_seconds, ratio, timed
from experiments.running import main
from learnseg.boosting import AdaBoost
from learnseg.features import HaarPool, compute_views, integral_images


def stumps(run):
    """Fifty stumps on 100,000 × 500, binning included, all at a learning rate of 1."""
    run.one_thread()
    n, unseen, width = (1000, 200, 50) if run.quick else (100_000, 20_000, 500)
    X, y = make_classification(n + unseen, width, n_informative=30, random_state=0)
    X = X.astype(np.float32)
    AdaBoost(1).fit(X[:100], y[:100])
    peer = {"max_depth": 1, "learning_rate": 1.0}
    models = {
        "learnseg": AdaBoost(50, n_jobs=1),
        "xgboost": XGBClassifier(n_estimators=50, n_jobs=1, **peer),
        "HistGradientBoosting": HistGradientBoostingClassifier(
            max_iter=50, early_stopping=False, **peer
        ),
    }
    rows = {}
    for name, model in models.items():
        with threadpool_limits(1):
            _, seconds = timed(model.fit, X[:n], y[:n])
        rows[name] = {"Seconds": seconds, "Accuracy": model.score(X[n:], y[n:])}
    run.record("speed/stumps", rows)


def haar(run):
    """The same 500 features of the same 24×24 patches, from ready integral images."""
    run.one_thread()
    grey = compute_views(run.data("bsds500", "val").images[0], ["grey"])[0]
    side, rng = 8 if run.quick else 24, np.random.default_rng(0)
    coordinates, kinds = haar_like_feature_coord(side, side)
    chosen = np.sort(rng.choice(len(kinds), 500, replace=False))
    coordinates, kinds = coordinates[chosen], kinds[chosen]
    pool, integrals = as_pool(coordinates, side), integral_images(grey)
    padded = np.pad(integral_image(grey).astype(np.int32), (1, 0))
    height, width = np.subtract(grey.shape, side - 1)
    corners = rng.integers((height, width), size=(20 if run.quick else 1000, 2))
    patches = [integral_image(grey[y : y + side, x : x + side].astype(int)) for y, x in corners]

    def with_numpy(read):
        def box(top, left, bottom, right):
            return read(bottom, right) - read(top, right) - read(bottom, left) + read(top, left)

        features = zip(pool.boxes.tolist(), pool.weights.tolist(), strict=True)
        return [sum(w * box(*b) for b, w in zip(*one, strict=True) if w) for one in features]

    def with_skimage():
        return [haar_like_feature(one, 0, 0, side, side, kinds, coordinates) for one in patches]

    starts, flat = corners @ (padded.shape[1], 1), padded.ravel()
    inner = np.s_[:, side // 2 : side // 2 + height, side // 2 : side // 2 + width]
    tasks = {
        "Scattered patches": {
            "learnseg": lambda: pool.at(integrals, corners + side // 2, n_jobs=1).T,
            "NumPy": partial(with_numpy, lambda y, x: flat[y * padded.shape[1] + x :].take(starts)),
            "scikit-image": lambda: np.transpose(with_skimage()),
        },
        "Every patch": {
            "learnseg": lambda: pool.dense(integrals, n_jobs=1)[inner],
            "NumPy": partial(with_numpy, lambda y, x: padded[y : y + height, x : x + width]),
        },
    }
    rows = {}
    for task, ways in tasks.items():
        ours, *others = (way() for way in ways.values())
        if not all(np.array_equal(ours, other) for other in others):
            raise RuntimeError(f"{task}: the responses differ")
        seconds = median_seconds(ways, 1 if run.quick else 5, time.process_time)
        for name, took in seconds.items():
            rows[f"{task}: {name}"] = {
                "Million responses a second": ratio(ours.size / 1e6, took),
                "Times learnseg's time": ratio(took, seconds["learnseg"]),
            }
    run.record("speed/haar", rows)


def as_pool(coordinates, side):
    """scikit-image's features as ours. Its boxes include their ends, and alternate in sign."""
    boxes, weights = np.zeros((len(coordinates), 4, 4), int), np.zeros((len(coordinates), 4), int)
    for feature, corners in enumerate(coordinates):
        boxes[feature, : len(corners)] = np.reshape(corners, (-1, 4)) + np.array([0, 0, 1, 1])
        weights[feature, : len(corners)] = (-1, 1, -1, 1)[: len(corners)]
    return HaarPool(np.zeros(len(boxes), int), boxes, weights, side)


if __name__ == "__main__":
    main(__doc__, {"stumps": stumps, "haar": haar})
