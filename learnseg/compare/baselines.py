"""The records of our own methods on public data, which join a comparison without being run."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from learnseg.compare.benchmark import Benchmark
from learnseg.compare.methods import NamedMethod
from learnseg.compare.runs import Run

# A wheel has a copy of the repository's records.
_PACKAGED = Path(__file__).with_name("records")
RECORDS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "results"


def find_baselines(benchmark: Benchmark, wanted: bool | Collection[str]) -> list[NamedMethod]:
    """The records of these very items and labels, cut down to the items that are scored."""
    whole = benchmark.whole
    found: dict[str, list[Run]] = {}
    for run in map(Run.load, sorted(RECORDS.glob("*/*/*.json"))):
        if run.task == benchmark.scoring.task and run.ids == whole.ids:
            found.setdefault(run.name, []).append(run)
    runs = {
        name: run for name in found for run in found[name] if run.data_digest == benchmark.truth
    }
    if not runs:
        why = ": its labels, ignore masks or windows differ from theirs" if found else ""
        raise ValueError(f"no baseline records fit {whole.name} {whole.split or ''}".strip() + why)
    names = [wanted] if isinstance(wanted, str) else runs if isinstance(wanted, bool) else wanted
    if unknown := [name for name in names if name not in runs]:
        raise ValueError(f"there is no baseline {unknown[0]!r}; choose from {', '.join(runs)}")
    return [NamedMethod(name, _of_items(runs[name], benchmark)) for name in names]


def _of_items(run: Run, benchmark: Benchmark) -> Run:
    data = benchmark.data
    position = {item: index for index, item in enumerate(run.ids)}
    rows = [position[item] for item in data.ids]
    times = {name: getattr(run, name) for name in ("seconds", "elapsed_seconds")}
    return replace(
        run,
        dataset=data.name,
        split=data.split or "",
        ids=list(data.ids),
        counts={name: column[rows] for name, column in run.counts.items()},
        data_digest=benchmark.digests.truth,
        subset_of=benchmark.subset_of,
        seen=[item for item in run.seen if item in data.ids],
        groups=[run.groups[row] for row in rows] if run.groups else run.groups,
        **{name: column[rows] for name, column in times.items() if column is not None},
    )
