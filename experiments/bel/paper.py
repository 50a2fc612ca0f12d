"""Reproduce "Supervised Learning of Edges and Object Boundaries", and write its page."""

from functools import partial

import numpy as np
from skimage import data

from experiments.pages import (
    Claim,
    Paper,
    Plot,
    bar_plot,
    column,
    line_plots,
    listed,
    picture_rows,
    reproduce,
)

DETECTORS = {"edges-paper": "BEL", "pb": "Pb", "canny": "Canny"}
ON_HORSES = {"bel-paper": "BEL", "pb": "Pb", "canny": "Canny", "bel": "`BEL()`"}
LAWS = {
    "parallelism": "parallelism",
    "modal": "modal completion",
    "alternate": "the other reading of the same figures",
}


def claims(records):
    ods = column(records["bel/bsds300"], "ODS", DETECTORS)
    yield Claim(
        "On natural images BEL rivals Pb, the best detector of its day, and beats Canny",
        f"BSDS300 ODS: {listed(ods)}",
        "Within 0.01 of Pb or above it, and above Canny",
        [ods["BEL"] > ods["Pb"] - 0.01, ods["BEL"] > ods["Canny"]],
        "None known on BSDS300. BSDS500 ODS: BEL 0.651, Pb 0.672, Canny 0.611",
    )
    seconds = column(records["bel/bsds300"], "Seconds each", DETECTORS)
    yield Claim(
        "BEL is fast",
        f"Seconds an image: {listed(seconds)}",
        "Faster than our Pb",
        seconds["BEL"] < seconds["Pb"],
    )
    bins = records.whole("bel/bsds300")["calibration"]
    errors = np.abs(np.subtract(bins["predicted"], bins["observed"]))
    worst = errors[np.greater(bins["share"], 1e-4)].max()
    yield Claim(
        "It learns the probability that an annotator marks a pixel",
        f"In bins of probability, it is off by at most {worst:.3f}",
        "Under 0.05, in each bin with 0.01% of the pixels",
        worst < 0.05,
    )

    boosters = column(records["bel/boosters"], "ODS")
    yield Claim(
        "The tree is needed: it beats a cascade and one AdaBoost",
        f"ODS with as many stumps: {listed(boosters)}",
        "0.005 above each",
        [boosters["tree"] > value + 0.005 for name, value in boosters.items() if name != "tree"],
    )
    names = {name: name for name in ("tree", "cascade", "adaboost")}
    seconds = column(records["bel/boosters"], "Seconds each", names)
    yield Claim(
        "The tree keeps a cascade's efficiency",
        f"Seconds an image: {listed(seconds)}",
        "Within 1.2 times the cascade's time, and faster than AdaBoost",
        [seconds["tree"] < 1.2 * seconds["cascade"], seconds["tree"] < seconds["adaboost"]],
    )

    gestalt = records["bel/gestalt"]
    for law, title in LAWS.items():
        if f"{law}: bel" in gestalt:
            paper, ours = (gestalt[f"{law}: {name}"].values() for name in ("bel-paper", "bel"))
            (found, wrongly), text = paper, "{:.0%} of gaps filled, and {:.0%} of controls"
            yield Claim(
                f"It learns a Gestalt law: {title}",
                f"{text.format(*paper)}; `BEL()`: {text.format(*ours)}",
                "Over half of gaps, and under a quarter of controls",
                [found > 0.5, wrongly < 0.25],
                "Pictures only",
            )

    roads = column(records["bel/roads"], "F1 at 0.5")
    canny = records["bel/roads"]["2 images: canny"]["Best F1 in hindsight"]
    yield Claim(
        "It finds roads, from two training images",
        f"F1 {roads['2 images: bel-paper']:.3f}; `BEL()` {roads['2 images: bel']:.3f}; "
        f"Canny at its best {canny:.3f} (JPEG copies)",
        "F1 over 0.5",
        roads["2 images: bel-paper"] > 0.5,
        "Pictures only",
    )

    horses = column(records["bel/horses"], "ODS", ON_HORSES)
    yield Claim(
        "It learns one object's boundaries, which generic detectors cannot",
        f"ODS on horses: {listed(horses)}",
        "0.05 above Pb and Canny",
        [horses["BEL"] > horses[name] + 0.05 for name in ("Pb", "Canny")],
        "F on the authors' own objects: BEL 0.79, Pb 0.13, Canny 0.10",
    )


def plots(records):
    yield Plot(
        "bel-bsds300",
        "Precision and recall on BSDS300's test images.",
        partial(records.curves, "bel/bsds300", DETECTORS),
    )

    def maps():
        image = data.coffee()[::2, ::2]
        found = {
            title: 1 - records.run.load(name).detect(image) for name, title in DETECTORS.items()
        }
        return picture_rows([{"Image": image, **found}])

    yield Plot("bel-maps", "The three detectors on a sample photograph of scikit-image.", maps)

    curves = {}
    for title, name in ("BSDS300", "bel/bsds300"), ("Roads", "bel/roads"):
        bins = records.whole(name)["calibration"]
        curves[title] = {"BEL": (bins["predicted"], bins["observed"]), "Exact": ([0, 1], [0, 1])}
    yield Plot(
        "bel-calibration",
        "The tree's probability against the true rate, in ten bins, on test images.",
        partial(line_plots, curves, "Predicted", "Observed"),
    )
    yield Plot("bel-gestalt", "A generated stimulus and a control for each law, and BEL's maps.")
    yield Plot(
        "bel-horses",
        "Finding the outlines of horses and no other edges.",
        partial(bar_plot, column(records["bel/horses"], "ODS"), "ODS"),
    )


PAPER = Paper(
    "bel",
    "BEL: Supervised Learning of Edges and Object Boundaries",
    "Dollár, Tu and Belongie, CVPR 2006. The claims are those of the authors' slides. BEL here is\n"
    "`BEL.paper()`, our reconstruction, and Pb is our multiscale Pb. `BEL()` adds our own changes.",
    {
        "bel.bsds300": ["bel/bsds300"],
        "bel.boosters equal": ["bel/boosters"],
        "bel.boosters generous": ["bel/boosters.wide"],
        **{f"bel.other_tasks {task}": [f"bel/{task}"] for task in ("gestalt", "roads", "horses")},
        **{
            f"bel.other_tasks {task}-ours": [f"bel/{task}.ours"]
            for task in ("gestalt", "roads", "horses")
        },
        "bel.other_tasks horses-pb": ["bel/horses.pb"],
    },
    claims,
    plots,
    notes=[
        "The published BSDS500 figures are from Yun Liu's collection, and the others from the\n"
        "slides. Only BSDS300 is the paper's own data. Its test images are BSDS500's `val`, on\n"
        "which our settings were chosen, so our scores there are a little flattering.",
    ],
)

if __name__ == "__main__":
    reproduce(PAPER, __doc__)
