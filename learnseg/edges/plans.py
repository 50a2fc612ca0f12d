"""Which stages a detector needs, given what its labels mean and where they lie."""

from collections.abc import Sequence

from learnseg.labels import AREA_TARGETS


def plan_stages(
    target: str, on_candidates: bool, n_stages: int, cues: Sequence[str], settled: float
) -> list[tuple[str, str, tuple[str, ...], float]]:
    """Return the output, siting, contexts and `settled` of each stage, as `Design` names them.

    For outlines, two stages first find the objects themselves, which says more about where
    their outlines are than any patch does.
    """
    stages: list[tuple[str, str, tuple[str, ...], float]] = []
    areas: tuple[str, ...] = ()
    if target == "outline" and n_stages > 1:
        areas = ("areas", "appearance")
        stages += [("areas", "grid", (), 0.0), ("areas", "grid", areas, 0.0)]
    if on_candidates:
        later = ("marks", "candidates", (*areas, "edges", *cues), settled)
        return [*stages, ("marks", "candidates", areas, 0.0), *[later] * (n_stages - 1)]
    if n_stages == 1:
        return [("marks", "all", (), 0.0)]
    seen = ("marks",) if target in AREA_TARGETS else (*areas, "marks", "continuation")
    middle = [("marks", "grid", seen, 0.0)] * (n_stages - 1)
    return [*stages, ("marks", "grid", areas, 0.0), *middle, ("marks", "all", seen, settled / 4)]
