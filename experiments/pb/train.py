"""Learn the shipped weights of multiscale Pb and gPb from 50 BSDS500 images."""

import learnseg as ls
from experiments.bel.train import of_photographs
from experiments.running import main


def train(run):
    data = run.data("bsds500", "train", count=50)
    for name, kind in ("pb", ls.MultiscalePb), ("gpb", ls.GPb):
        model = kind(target=data.target, n_jobs=run.jobs).fit(data.images, data.labels)
        run.save(name, of_photographs(model))


if __name__ == "__main__":
    main(__doc__, train)
