"""Time our stumps and Haar features beside their peers, on one thread. Use an idle machine."""

from functools import partial

import numpy as np
from skimage.feature import haar_like_feature, haar_like_feature_coord
from skimage.transform import integral_image
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

from experiments.measuring import median_seconds, timed
from experiments.running import main
from learnseg.boosting import AdaBoost
from learnseg.features import compute_views, haar_pool, integral_images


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
    """Responses a second: ours at every pixel, scikit-image's with its coordinates made ready."""
    run.one_thread()
    views = compute_views(run.data("bsds500", "val").images[0])
    pool, integrals = haar_pool(len(views), 500), integral_images(views)
    side = 8 if run.quick else 24
    patch = integral_image(views[0, :side, :side].astype(int))
    coordinates, kinds = haar_like_feature_coord(side, side)
    runs = {
        "learnseg": partial(pool.dense, integrals, n_jobs=1),
        "scikit-image": partial(haar_like_feature, patch, 0, 0, side, side, kinds, coordinates),
    }
    seconds = median_seconds(runs, 1 if run.quick else 9)
    ours = len(pool) * views[0].size / seconds["learnseg"]
    theirs = len(kinds) / seconds["scikit-image"]
    rates = {"learnseg": ours, "scikit-image": theirs}
    rows = {name: {"Million responses a second": rate / 1e6} for name, rate in rates.items()}
    run.record("speed/haar", rows)


if __name__ == "__main__":
    main(__doc__, {"stumps": stumps, "haar": haar})
