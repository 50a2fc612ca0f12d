"""`learnseg demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from learnseg.cli.messages import say
from learnseg.cli.options import Jobs

if TYPE_CHECKING:
    from learnseg.cli.gallery import Row

# These come in scikit-image's wheel; most of its other samples are downloads.
_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
_TRAINING_IMAGES = 8
_SHAPES_SIZE = (96, 128)


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Gets demo.png.")
    ] = Path("learnseg-demo"),
    jobs: Jobs = -1,
) -> None:
    """Find boundaries in sample photographs, and train a detector."""
    from learnseg.cli.gallery import save_gallery
    from learnseg.io import check_writable

    picture = output / "demo.png"
    check_writable(picture)
    save_gallery(picture, [*_detect_in_photographs(jobs), *_learn_shapes(jobs)])
    print(f"Saved {picture}")


def _detect_in_photographs(jobs: int) -> list["Row"]:
    from skimage import data

    from learnseg.models import load

    say("Finding boundaries in scikit-image's photographs. The first run also compiles kernels.")
    photographs = [getattr(data, name)() for name in _PHOTOGRAPHS]
    maps = load("edges").set_params(n_jobs=jobs).predict(photographs)
    return [
        ("Photographs from scikit-image", photographs),
        ('Their boundaries, from the shipped model "edges"', list(maps)),
    ]


def _learn_shapes(jobs: int) -> list["Row"]:
    from learnseg.datasets import make_shapes
    from learnseg.edges import BEL

    say(f"Training a detector on {_TRAINING_IMAGES} generated images.")
    model = BEL(random_state=0, n_jobs=jobs).fit(*make_shapes(_TRAINING_IMAGES, _SHAPES_SIZE, 0))
    images, labels = make_shapes(len(_PHOTOGRAPHS), _SHAPES_SIZE, 1)
    score = model.score(images, labels)
    print(f"ODS on {len(images)} new generated images: {score:.3f}")
    return [
        ("Generated images that the detector has not seen", images),
        (
            f"Their outlines, learned just now from {_TRAINING_IMAGES} others (ODS {score:.2f})",
            list(model.predict(images)),
        ),
    ]
