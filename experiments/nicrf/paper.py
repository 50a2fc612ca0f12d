"""Reproduce the paper on NICRFs, and write results/nicrf/README.md."""

from functools import partial

import numpy as np

from experiments.nicrf.ablations import FEW_OBJECTS, LEVELS
from experiments.pages import Claim, Paper, Plot, bar_plot, line_plots, listed, reproduce

# The least change of mean IoU that counts as a gain.
MARGIN = 0.002
HELPS = f"Each gain is {MARGIN} or more"
CLASSES = "Pedestrians", "Cars"


def mean(row, containing=""):
    """The mean IoU of a row's columns: of one class, of one kind of window, or of all."""
    return float(np.mean([value for title, value in row.items() if containing in title]))


def rounds_of(records):
    return list(dict.fromkeys(int(row.split()[0]) for row in records["nicrf/rounds"]))


def gains(records, without):
    """What a part adds to the mean IoU, in each setting where it was taken out."""
    full, rounds, few = (
        records[f"nicrf/{name}"] for name in ("ablations", "rounds", "few-objects")
    )
    settings = {"as configured": (full, "")}
    settings |= {
        f"with {count} rounds": (rounds, f"{count} rounds: ") for count in rounds_of(records)
    }
    settings |= {
        f"from {FEW_OBJECTS} objects at {n} levels": (few, f"{n} levels: ") for n in LEVELS
    }
    found = {}
    for title, (rows, prefix) in settings.items():
        rows = {name.lower(): row for name, row in rows.items()}
        if prefix + without in rows:
            found[title] = mean(rows[f"{prefix}every part"]) - mean(rows[prefix + without])
    return found


def claims(records):
    scores = records["nicrf/scores"]
    names = {"nicrf-paper": "NICRF", "grabcut": "GrabCut", "mean-mask": "the mean mask"}
    rivals = list(names)[1:]
    for text, title in (
        ("It beats earlier methods on pedestrians", "Pedestrians, loose"),
        ("It beats earlier methods on cars", "Cars, loose"),
        ("It works at low resolution", "People 60 px tall"),
    ):
        found = {
            new: scores[name][title] for name, new in {**names, "NICRF()": "`NICRF()`"}.items()
        }
        yield Claim(
            text,
            f"{title}: {listed(found)}",
            "0.02 above both baselines",
            [found["NICRF"] > found[names[rival]] + 0.02 for rival in rivals],
        )

    for text, without in (
        ("Pairwise terms improve on classifying each pixel", "unaries alone"),
        ("A table for each pair beats one for all: inhomogeneity", "homogeneous pairs"),
        ("Edgelets that grow beat fixed ones", "fixed edgelets"),
        ("Monotonicity lessens overfitting", "no monotonicity"),
        ("A neighbourhood wider than four helps", "4 neighbours"),
        ("Weights by distance matter", "equal weights"),
    ):
        found = gains(records, without)
        ours = "; ".join(f"{gain:+.3f} {title}" for title, gain in found.items())
        yield Claim(text, ours, HELPS, [gain >= MARGIN for gain in found.values()])

    iterations = {int(row.split()[-1]): mean(v) for row, v in records["nicrf/iterations"].items()}
    share = (iterations[3] - iterations[0]) / (iterations[20] - iterations[0] or 1)
    yield Claim(
        "Loopy BP needs only a few iterations",
        f"Three give {share:.0%} of the gain of twenty",
        "80% or more",
        share >= 0.8,
    )
    rows = records["nicrf/ablations"]
    loose, tight = (
        mean(rows["With the local search"], kind) - mean(rows["Every part"], kind)
        for kind in ("loose", "tight")
    )
    yield Claim(
        "A local search makes up for inaccurate windows",
        f"{loose:+.3f} in loose windows; {tight:+.3f} in tight ones",
        f"It gains {MARGIN} or more in loose windows",
        loose >= MARGIN,
    )


def plots(records):
    full, rounds, few = (
        records[f"nicrf/{name}"] for name in ("ablations", "rounds", "few-objects")
    )
    yield Plot(
        "nicrf-overlaps",
        "The share of pedestrians in loose windows that reach each IoU. `pedestrian` is `NICRF()`.",
        partial(
            records.curves,
            "nicrf/pedestrians-loose",
            ["pedestrian", "nicrf-paper", "grabcut", "mean-mask"],
        ),
    )
    counts, panels = rounds_of(records), {name: {} for name in CLASSES}
    for name, curves in panels.items():
        for row in "Every part", "Fixed edgelets", "Homogeneous pairs", "Unaries alone":
            cells = [*(rounds[f"{count} rounds: {row.lower()}"] for count in counts), full[row]]
            curves[row] = [*map(str, counts), "200"], [mean(one, name) for one in cells]
    yield Plot(
        "nicrf-rounds",
        "Each part against the rounds of boosting. The last point also has four times the crops.",
        partial(line_plots, panels, "Edgelets for each cell", "Mean IoU"),
    )
    yield Plot(
        "nicrf-few-objects",
        f"The tables' forms when there are only {FEW_OBJECTS} training objects.",
        partial(bar_plot, {row: mean(cells) for row, cells in few.items()}, "Mean IoU"),
    )
    limits = records["nicrf/iterations"]
    steps = [row.split()[-1] for row in limits]
    panels = {
        name: {"Every part": (steps, [mean(row, name) for row in limits.values()])}
        for name in CLASSES
    }
    yield Plot(
        "nicrf-iterations",
        "How soon belief propagation converges.",
        partial(line_plots, panels, "Iterations", "Mean IoU"),
    )
    for name in CLASSES:
        yield Plot(
            f"nicrf-terms-{name.lower()}",
            f"{name}: the grown edgelets, and how the horizontal pairs' tables vary with place.",
        )


PAPER = Paper(
    "nicrf",
    "Segmentation of objects in a detection window by Nonparametric Inhomogeneous CRFs",
    "Yang, Huang and Nevatia, CVIU 2011. The claims are those of the abstract and introduction,\n"
    "which give no figures. NICRF here is `NICRF.paper()`, our reconstruction. `NICRF()` adds our\n"
    "own changes.",
    {
        "nicrf.baselines scores": ["nicrf/scores"],
        "nicrf.ablations parts": ["nicrf/ablations", "nicrf/iterations"],
        "nicrf.ablations scarce": ["nicrf/rounds", "nicrf/few-objects"],
    },
    claims,
    plots,
    notes=[
        "Scores are mean IoU on JPEG copies of Penn-Fudan and Graz-02, not on the paper's own\n"
        "data. A gain is averaged over both classes and both kinds of window, from one seed. We\n"
        "lack the paper's rivals: GrabCut, the mean mask and the unaries alone stand in for them."
    ],
)

if __name__ == "__main__":
    reproduce(PAPER, __doc__)
