"""Images larger than memory, through the commands: peak memory, and the loss of a worker."""

import tempfile
import threading
import time
import zlib
from itertools import repeat
from pathlib import Path

import cv2
import dask.array as da
import numpy as np
import psutil
import tifffile
from distributed import LocalCluster
from skimage import data

import learnseg as ls
from experiments.measuring import LEARNSEG_COMMAND, run_python
from experiments.running import main
from learnseg import cli
from learnseg.io import read_slide

SIDE = 512
TILE = cv2.resize(data.coins(), (SIDE, SIDE))
COINS = np.uint8(cv2.GaussianBlur(TILE, (0, 0), 2) > 120)
REPORT_PEAK = (
    "import atexit, pathlib; from experiments.measuring import peak_gigabytes;"
    "atexit.register(lambda: pathlib.Path('peak').write_text(str(peak_gigabytes())))"
)


def write_mosaic(path, height, width):
    """A tiled TIFF or a Zarr array of one photograph, repeated. It is never whole in memory."""
    if path.suffix == ".zarr":
        da.tile(da.from_array(TILE), (height // SIDE, width // SIDE)).to_zarr(path)
        return
    tiles = repeat(zlib.compress(TILE.tobytes()), height * width // SIDE**2)
    layout = {"shape": (height, width), "dtype": np.uint8, "tile": (SIDE, SIDE)}
    tifffile.imwrite(path, tiles, compression="zlib", bigtiff=True, **layout)


def small_detector():
    """Memory depends on the blocks and not on the trees, so few trees keep the run short."""
    settings = {"views": ("grey",), "n_stages": 1, "closure": 0.0, "sites": "candidates"}
    model = ls.BEL.fast(target="outline", booster_params={"n_trees": 10}, holdout=0, **settings)
    return model.fit([TILE], [COINS])


def gigapixel(run):
    """`learnseg edges` on 32,768 × 32,768 pixels."""
    model = small_detector()
    expected = np.rint(255 * model.detect(np.tile(TILE, (3, 3))))
    row = measure(run, "edges", model, "slide.tif", 32_768, expected)
    run.record("speed/slides.gigapixel", {"edges, a small BEL": row})


def measure(run, command, model, file, side, expected):
    """Run the command in a process of its own, and compare a far tile with a result in memory."""
    shape = (3 * SIDE, 4 * SIDE) if run.quick else (side, side)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_mosaic(folder / file, *shape)
        model.save(folder / "model.h5")
        words = f"{command} {file} -o out --model model.h5 --format tiff --jobs {run.jobs}"
        seconds = run_python(f"{REPORT_PEAK}\n{LEARNSEG_COMMAND}", words.split(), folder)
        inner = np.s_[-2 * SIDE : -SIDE, -2 * SIDE : -SIDE]
        found = read_slide(folder / "out/slide.tif")[inner].compute()
        return {
            "Megapixels": shape[0] * shape[1] / 1e6,
            "Threads": run.jobs,
            "Processor seconds": seconds,
            "Peak GB": float((folder / "peak").read_text()),
            "Pixels as in memory": float((found == expected[inner]).mean()),
        }


def cluster(run):
    """`learnseg edges --scheduler` on a Zarr array, while one of two workers is killed."""
    model, image = small_detector(), np.tile(TILE, (6, 6) if run.quick else (10, 10))
    local = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with local, tempfile.TemporaryDirectory() as folder:
        write_mosaic(Path(folder, "slide.zarr"), *image.shape)
        model.save(f"{folder}/model.h5")
        killed = []
        threading.Thread(target=kill_one, args=(local, killed), daemon=True).start()
        words = [f"{folder}/slide.zarr", "-o", folder, "--model", f"{folder}/model.h5"]
        status = cli.main(["edges", *words, "--scheduler", local.scheduler_address])
        found = tifffile.imread(f"{folder}/slide.tif")
    row = {
        "Megapixels": image.size / 1e6,
        "Workers killed": len(killed),
        "Exit status": status,
        "Pixels as in memory": float((found == np.rint(255 * model.detect(image))).mean()),
    }
    run.record("speed/cluster", {"edges, a small BEL": row})


def kill_one(local, killed):
    """Kill a worker that is classifying a block, once the first block is done."""

    def blocks(tasks):
        return [task for task in list(tasks) if "run_tile" in task.prefix.name]

    scheduler = local.scheduler
    while not killed:
        time.sleep(0.05)
        if all(
            task.state in ("waiting", "queued", "processing")
            for task in blocks(scheduler.tasks.values())
        ):
            continue
        for worker in list(scheduler.workers.values()):
            if blocks(worker.processing) and not killed:
                psutil.Process(local.workers[worker.name].pid).kill()
                killed.append(worker.name)


if __name__ == "__main__":
    main(__doc__, {one.__name__: one for one in (gigapixel, cluster)})
