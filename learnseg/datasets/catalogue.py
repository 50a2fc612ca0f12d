"""Public data sets by name, and finding them on disk."""

import os
from collections import deque
from pathlib import Path

from learnseg.datasets.bsds import BSDS300, BSDS500
from learnseg.datasets.dataset import Dataset, Source
from learnseg.datasets.horses import HORSES
from learnseg.datasets.roads import ROADS
from learnseg.io.reading import PathLike

DATASETS: dict[str, Source] = {
    "bsds500": BSDS500,
    "bsds300": BSDS300,
    "horses": HORSES,
    "roads": ROADS,
}

_DEFAULT_ROOT = "~/learnseg-data"


def load_dataset(name: str, split: str, root: PathLike | None = None) -> Dataset:
    """Open a public data set that has been unpacked on this machine.

    Parameters
    ----------
    name : {"bsds500", "bsds300", "horses", "roads"}
    split : str
        "train" or "test"; BSDS500 also has "val" and "trainval".
    root : path, optional
        A folder with the set at any depth below it. The default is ``$LEARNSEG_DATA``, or else
        ``~/learnseg-data``.

    Returns
    -------
    Dataset

    Raises
    ------
    FileNotFoundError
        With the address to download the set from and the folder to put it in.
    """
    source = DATASETS.get(name.lower())
    if source is None:
        raise ValueError(f"unknown data set {name!r}; choose from {', '.join(DATASETS)}")
    if split not in source.splits:
        raise ValueError(f"{name} has no split {split!r}; choose from {', '.join(source.splits)}")
    top = Path(root or os.environ.get("LEARNSEG_DATA") or _DEFAULT_ROOT).expanduser()
    folder = _find_folder(top, source.landmarks)
    if folder is None:
        raise FileNotFoundError(
            f"{name} was not found; download {source.address} and unpack it in {top}, "
            "or set LEARNSEG_DATA to a folder that holds it"
        )
    return source.load(folder, split)


def _find_folder(top: Path, landmarks: tuple[str, ...]) -> Path | None:
    """Return the shallowest folder with all the landmarks, following links but not in circles."""
    queue, seen = deque([top]), set()
    while queue:
        folder = queue.popleft()
        if folder.resolve() in seen or not os.access(folder, os.R_OK | os.X_OK):
            continue
        seen.add(folder.resolve())
        if all((folder / landmark).exists() for landmark in landmarks):
            return folder
        with os.scandir(folder) as entries:
            children = [e.name for e in entries if e.is_dir() and e.name[:1] not in "._"]
        queue.extend(folder / child for child in sorted(children))
    return None
