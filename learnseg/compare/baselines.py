"""The records of our own methods on public data, which join a comparison without being run."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from learnseg.compare.benchmark import Benchmark
from learnseg.compare.methods import NamedMethod
from learnseg.compare.runs import Run, protocol_mismatch

logger = logging.getLogger("learnseg")

# A wheel has a copy of the repository's records.
_PACKAGED = Path(__file__).with_name("records")
RECORDS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "results"


def find_baselines(benchmark: Benchmark, wanted: bool | Collection[str]) -> list[NamedMethod]:
    """The records of these very items and labels, cut down to the items that are scored."""
    whole, found = benchmark.whole, _records_of(benchmark)
    runs = {run.name: run for run in found if run.data_digest == benchmark.truth}
    if not runs:
        why = ": its labels, ignore masks or windows differ from theirs" if found else ""
        raise ValueError(f"no baseline records fit {whole.name} {whole.split or ''}".strip() + why)
    names = [wanted] if isinstance(wanted, str) else runs if isinstance(wanted, bool) else wanted
    if unknown := [name for name in names if name not in runs]:
        raise ValueError(f"there is no baseline {unknown[0]!r}; choose from {', '.join(runs)}")
    return [NamedMethod(name, _of_items(runs[name], benchmark)) for name in names]


def offer_baselines(benchmark: Benchmark, taken: Collection[str]) -> None:
    """Say which other methods have records of this public data set, under this protocol."""
    found = _records_of(benchmark) if benchmark.whole.credit else []
    if names := [
        run.name
        for run in found
        if run.name not in taken
        and not protocol_mismatch(run.protocol, benchmark.scoring.describe())
        # A trial on a few items must not wait for all the labels to be read.
        and (benchmark.subset_of or run.data_digest == benchmark.truth)
    ]:
        logger.info(
            "This data has stored runs of %s. Add them with --baselines (baselines=True).",
            ", ".join(names),
        )


def _records_of(benchmark: Benchmark) -> list[Run]:
    runs = map(Run.load, sorted(RECORDS.glob("*/*/*.json")))
    return [r for r in runs if r.task == benchmark.scoring.task and r.ids == benchmark.whole.ids]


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
        clock="processor",  # As for all of learnseg's estimators, though older records do not say.
        counts={name: column[rows] for name, column in run.counts.items()},
        data_digest=benchmark.digests.truth,
        subset_of=benchmark.subset_of,
        seen=[item for item in run.seen if item in data.ids],
        groups=[run.groups[row] for row in rows] if run.groups else run.groups,
        **{name: column[rows] for name, column in times.items() if column is not None},
    )
