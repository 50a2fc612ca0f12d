"""Time learnseg beside its peers, in one run with equal threads. Use an idle machine."""

import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from skimage.color import rgb2gray
from skimage.feature import canny, haar_like_feature, haar_like_feature_coord
from skimage.transform import integral_image
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import learnseg as ls
from experiments.measuring import arguments, median_seconds, peak_gigabytes, tabulate, timed
from learnseg.boosting import AdaBoost
from learnseg.datasets import load_dataset, make_shapes
from learnseg.features import compute_views, haar_pool, integral_images


def detection(quick):
    """Each shipped model against Canny on grey images, and two threads against one."""
    images = list(load_dataset("bsds500", "val").images[: 2 if quick else 20])
    greys = [rgb2gray(image) for image in images]
    figures = {}
    for name in "edges", "edges-fast", "edges-paper":
        one, two = (ls.load(name).set_params(n_jobs=n) for n in (1, 2))
        runs = {
            "canny": lambda: [canny(grey, sigma=2) for grey in greys],
            "one_thread": partial(one.predict, images),
            "two_threads": partial(two.predict, images),
            "two_threads_singly": lambda two=two: [two.detect(image) for image in images],
        }
        seconds = median_seconds(runs, 1 if quick else 5)
        figures[name] = {
            "One thread, ms": 1000 * seconds["one_thread"] / len(images),
            "Times Canny": seconds["one_thread"] / seconds["canny"],
            "Gain from two threads, on a list": seconds["one_thread"] / seconds["two_threads"],
            "On one image": seconds["one_thread"] / seconds["two_threads_singly"],
        }
    return figures


def stumps(quick):
    """Fifty stumps on 100,000 × 500, binning included, all at a learning rate of 1."""
    n = 5000 if quick else 100_000
    X, y = make_classification(n + 20_000, 500, n_informative=30, random_state=0)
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
    figures = {}
    for name, model in models.items():
        with threadpool_limits(1):
            _, seconds = timed(model.fit, X[:n], y[:n])
        figures[name] = {"Seconds": seconds, "Accuracy": model.score(X[n:], y[n:])}
    return figures


def haar(quick):
    """Responses a second: ours at every pixel, scikit-image's with its coordinates made ready."""
    views = compute_views(load_dataset("bsds500", "val").images[0])
    pool, integrals = haar_pool(len(views), 500), integral_images(views)
    patch = integral_image(views[0, :24, :24].astype(int))
    coordinates, kinds = haar_like_feature_coord(24, 24)
    runs = {
        "learnseg": partial(pool.dense, integrals, n_jobs=1),
        "scikit-image": partial(haar_like_feature, patch, 0, 0, 24, 24, kinds, coordinates),
    }
    seconds = median_seconds(runs, 1 if quick else 9)
    ours = len(pool) * views[0].size / seconds["learnseg"]
    theirs = len(kinds) / seconds["scikit-image"]
    rates = {"learnseg": ours, "scikit-image": theirs}
    return {name: {"Million responses a second": rate / 1e6} for name, rate in rates.items()}


def training(quick):
    """Ten BSDS500 images on two threads, with every default, once the kernels are compiled."""
    train, val = load_dataset("bsds500", "train"), load_dataset("bsds500", "val")
    some = slice(None, None, 100 if quick else 20)
    ls.BEL().fit(*make_shapes(2, 48, random_state=0))
    model, seconds = timed(ls.BEL(n_jobs=2).fit, train.images[some], train.labels[some])
    return {"BEL()": {"Seconds": seconds, "ODS on val": model.score(val.images, val.labels)}}


def large(quick):
    """`edges` on mosaics of photographs, on two threads. Memory is the whole process's peak."""
    photographs = [im[:320, :480] for im in load_dataset("bsds500", "val").images if len(im) == 321]
    model, figures = ls.load("edges").set_params(n_jobs=2), {}
    model.detect(photographs[0])
    for side in (3,) if quick else (3, 6, 13):
        some = np.random.default_rng(0).integers(len(photographs), size=(side, side))
        image = np.vstack([np.hstack([photographs[index] for index in row]) for row in some])
        seconds, megapixels = timed(model.detect, image)[1], image.size / 3e6
        figures[f"{megapixels:.1f} megapixels"] = {
            "Seconds a megapixel": seconds / megapixels,
            "Peak GB": peak_gigabytes(),
        }
    return figures


def comparison(quick):
    """The whole command, from a cold start to the report, on two threads."""
    command = "compare sobel canny edges-fast --dataset bsds500 --jobs 2" + " --limit 2" * quick
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-m", "learnseg", *command.split(), "-o", folder]
        return {f"learnseg {command}": {"Seconds": timed(subprocess.check_call, line)[1]}}


PARTS = {part.__name__: part for part in (detection, stumps, haar, training, large, comparison)}
options = arguments(__doc__, PARTS)
tabulate(f"speed-{options.part}", PARTS[options.part](options.quick), options.quick)
