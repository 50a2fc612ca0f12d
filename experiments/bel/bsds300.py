"""The paper's experiment on natural images: BEL, Pb and Canny on BSDS300.

`edges-paper` and `pb` learned from BSDS300's training images only, which are BSDS500's too.
"""

import numpy as np

import learnseg as ls
from experiments.measuring import calibration
from experiments.running import main


def bsds300(run):
    methods = {name: run.load(name) for name in ("canny", "pb", "edges-paper")}
    test = run.data("bsds300", "test")
    report = ls.compare_methods(methods, test, n_jobs=run.jobs)
    tree = methods["edges-paper"].classifier_
    maps = [tree.probabilities(image, run.jobs) for image in test.images]
    marked = [np.mean(annotators, axis=0, dtype=np.float32) for annotators in test.labels]
    run.record_comparison("bel/bsds300", report, calibration=calibration(maps, marked))


if __name__ == "__main__":
    main(__doc__, bsds300)
