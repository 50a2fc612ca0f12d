"""The text files in which the Berkeley benchmark and its ports leave a curve and its scores."""

from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from learnseg.io.files import reading

CURVE_ENDING = "_bdry_thr.txt"


def read_curve(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return recall and precision, from the lowest threshold up."""
    with reading(file):
        rows = _numbers(file)
        if rows.shape[1] not in (3, 4) or not _are_rates(rows[:, -3:]):
            raise ValueError(
                "expected rows of recall, precision and F, each from 0 to 1, perhaps after a "
                "threshold"
            )
    recall, precision = rows[:, -3], rows[:, -2]
    return (recall[::-1], precision[::-1]) if recall[0] < recall[-1] else (recall, precision)


def read_curve_scores(curve_file: Path) -> dict[str, float]:
    """Return ODS, OIS and AP from the ``_bdry.txt`` beside a curve, or nothing if there is none."""
    file = curve_file.with_name(curve_file.name.removesuffix(CURVE_ENDING) + "_bdry.txt")
    if not file.exists():
        return {}
    with reading(file):
        # Most start with the threshold, and pyEdgeEval's may end with a second kind of AP.
        row = _numbers(file).ravel()
        scores = row if len(row) == 7 else row[1:8]
        if len(row) not in (7, 8, 9) or not _are_rates(scores[:6].reshape(2, 3)):
            raise ValueError("expected recall, precision and F at ODS and at OIS, and then AP")
    return {"ods": float(scores[2]), "ois": float(scores[5]), "ap": float(scores[6])}


def _numbers(file: Path) -> np.ndarray:
    lines = str(from_bytes(file.read_bytes()).best() or "").splitlines()
    if not any(map(str.strip, lines)):
        raise ValueError("the file holds no numbers")
    return np.loadtxt(lines, ndmin=2)


def _are_rates(rows: np.ndarray) -> bool:
    """Whether each row is a recall, a precision and their F, up to rounding."""
    recall, precision, f = rows.T
    agree = np.abs(f * (recall + precision) - 2 * recall * precision) < 0.03
    return bool(((rows >= 0) & (rows <= 1)).all() and agree.all())
