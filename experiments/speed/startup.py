"""Time whole commands, in processor seconds on one thread, with and without compiled kernels."""

import statistics
import tempfile
from pathlib import Path

from skimage import data

from experiments.measuring import LEARNSEG_COMMAND, run_python
from experiments.running import main
from learnseg.io import write_image

# The code, its arguments, and how many later runs to time.
COMMANDS = {
    "import learnseg": ("import learnseg", "", 3),
    "learnseg --help": (LEARNSEG_COMMAND, "--help", 3),
    "import numba, cv2, h5py": ("import numba, cv2, h5py", "", 3),
    "learnseg edges, one 600×400 photograph": (
        LEARNSEG_COMMAND,
        "edges coffee.jpg -o out -j1 --overwrite",
        3,
    ),
    "learnseg demo": (LEARNSEG_COMMAND, "demo -j1", 1),
}


def measure(run, name, folder):
    code, words, repeats = COMMANDS[name]
    # As after `pip install`: Python's bytecode is there, and no kernel is.
    with tempfile.TemporaryDirectory() as kernels:
        variables = {"NUMBA_CACHE_DIR": kernels, "NUMBA_CACHE_LOCATOR_CLASSES": ""}
        variables["PYTHONDONTWRITEBYTECODE"] = ""
        first, *later = (
            run_python(code, words.split(), folder, OPENBLAS_NUM_THREADS="1", **variables)
            for _ in range(2 if run.quick else 1 + repeats)
        )
    return {"First run, seconds": first, "Later runs, seconds": statistics.median(later)}


def startup(run):
    run.one_thread()
    chosen = list(COMMANDS)[: 2 if run.quick else None]
    with tempfile.TemporaryDirectory() as folder:
        write_image(Path(folder) / "coffee.jpg", data.coffee())
        rows = {name: measure(run, name, folder) for name in chosen}
    run.record("speed/startup", rows)


if __name__ == "__main__":
    main(__doc__, startup)
