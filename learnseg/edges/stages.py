"""The architecture of BEL: which stages suit what the labels mean and where they lie."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from learnseg.labels import AREA_TARGETS


@dataclass(frozen=True)
class StageSpec:
    """One stage of the architecture.

    Attributes
    ----------
    output : {"marks", "areas"}
        The map that it writes: what the labels mark, or the insides of outlined objects.
    sites : {"candidates", "grid", "all"}
        It classifies the maxima of the gradient, every second row and column, or every pixel.
    contexts : tuple of str
        What it reads of earlier stages' maps, from `learnseg.pixels.contexts.CONTEXTS`.
    settled : float
        It skips the sites that the stage before put this near to 0 or 1.
    """

    output: str
    sites: str
    contexts: tuple[str, ...] = ()
    settled: float = 0.0


def plan_stages(
    target: str, on_candidates: bool, n_stages: int, cues: Sequence[str], settled: float
) -> list[StageSpec]:
    """Return the stages that suit what the labels mean and where they lie."""
    if n_stages == 1:
        return [StageSpec("marks", sites="candidates" if on_candidates else "all")]

    # Finding the objects first says more about where their outlines are than any patch does.
    areas = ("areas", "appearance") if target == "outline" else ()
    objects = [StageSpec("areas", sites="grid", contexts=seen) for seen in ((), areas) if areas]

    if on_candidates:
        first = StageSpec("marks", sites="candidates", contexts=areas)
        later = replace(first, contexts=(*areas, "edges", *cues), settled=settled)
        return [*objects, first, *[later] * (n_stages - 1)]

    # Only the last stage needs full resolution. Lines are also followed across their gaps.
    seen = ("marks",) if target in AREA_TARGETS else (*areas, "marks", "continuation")
    first = StageSpec("marks", sites="grid", contexts=areas)
    middle = StageSpec("marks", sites="grid", contexts=seen)
    last = StageSpec("marks", sites="all", contexts=seen, settled=settled / 4)
    return [*objects, first, *[middle] * (n_stages - 1), last]


def plan_started_stages(n_stages: int, cues: Sequence[str], settled: float) -> list[StageSpec]:
    """Return the stages that follow a network, which counts as the first."""
    second = StageSpec("marks", sites="candidates", contexts=("start", "edges", *cues))
    return [second, *[replace(second, settled=settled)] * (n_stages - 2)]
