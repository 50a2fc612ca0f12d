"""Opening a slide or a mosaic that is larger than memory, from Zarr or a tiled TIFF."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from learnseg._checks import is_alpha, over_white
from learnseg.io.decoding import has_alpha, mask_page
from learnseg.io.files import PathLike, reading
from learnseg.io.forms import Form
from learnseg.io.images import nodata_pixels

_CHUNK_BYTES = 2**23
_PROBE = 256  # The side of the square that tells alpha from a band of data.
_UNITS = {"nanometer": "nm", "micrometer": "µm", "millimeter": "mm", "meter": "m"}


def read_slide(path: PathLike) -> Any:
    """Open an image of any size as a Dask array. Its blocks are read when they are needed.

    Parameters
    ----------
    path : path
        A TIFF in tiles or strips, a Zarr array of shape (H, W) or (H, W, C), or an OME-Zarr image.
        Of a pyramid, the full resolution is taken. It needs the extra ``dask``.

    Returns
    -------
    dask.array.Array of shape (H, W) or (H, W, C)
        The values of `read_image`, masked where a GeoTIFF has nodata.

    Examples
    --------
    >>> tifffile.imwrite("slide.tif", np.ones((600, 800, 3), np.uint8), tile=(256, 256))
    >>> read_slide("slide.tif").shape
    (600, 800, 3)
    """
    try:
        import dask.array as da
        import zarr  # noqa: F401
    except ImportError:
        raise ValueError('large images need Dask and Zarr: pip install "learnseg[dask]"') from None
    path = Path(path)
    if is_zarr(path):
        return _channels_last(path, *_open_zarr(path)[:2])
    with reading(path), tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        page = series.keyframe
        is_plain = tifffile.PHOTOMETRIC(page.photometric).name in ("MINISBLACK", "RGB", "YCBCR")
        if not is_plain or page.tags.valueof("Orientation", 1) != 1:
            raise ValueError("only an upright grey, RGB or multi-band TIFF is read in blocks")
        nodata, is_geotiff = page.tags.valueof("GDAL_NODATA"), page.is_geotiff
        pixels, mask = _TiffPixels.of(path, series), mask_page(tiff) if is_geotiff else None
        mask_pixels = None if mask is None else _TiffPixels.of(path, mask, mask.index)
    image, valid = _channels_last(path, pixels, series.axes), None
    # Writers tag any fourth channel as alpha, infrared too.
    middle = tuple(slice(side // 2, side // 2 + _PROBE) for side in image.shape[:2])
    if has_alpha(page) and is_alpha(image[middle][..., -1].compute(scheduler="synchronous")):
        valid = image[..., -1] if is_geotiff else None
        image = image.map_blocks(
            _on_white, chunks=(*image.chunks[:2], image.shape[2] - 1), meta=image._meta
        )
    if mask_pixels is not None:
        valid = _channels_last(path, mask_pixels, "YX").rechunk(image.chunks[:2])
    if nodata is None and valid is None:
        return image
    axes, value = "yxc"[: image.ndim], None if nodata is None else float(nodata)
    arguments = image, axes, value, None, valid, None if valid is None else "yx"
    return da.blockwise(_masked, axes, *arguments, meta=np.ma.masked_array(image._meta))


def _channels_last(path: Path, stored: Any, axes: str) -> Any:
    import dask.array as da

    sides = tuple("auto" if axis in "YX" else -1 for axis in axes)
    chunks = da.core.normalize_chunks(
        sides, stored.shape, _CHUNK_BYTES, stored.dtype, stored.chunks
    )
    meta = np.empty((0,) * len(axes), stored.dtype)
    image = da.from_array(stored, chunks, name=False, meta=meta, fancy=False, inline_array=True)
    others = [k for k, axis in enumerate(axes) if axis not in "YX"]
    long = [k for k in others if image.shape[k] > 1]
    if len(long) > 1 or any(axes[k] not in "CS" for k in long):
        raise ValueError(
            f"{path}: its axes are {axes}, {image.shape}; a stack is not read in blocks"
        )
    image = image.transpose(axes.index("Y"), axes.index("X"), *others)
    return image.squeeze(tuple(2 + n for n, k in enumerate(others) if k not in long))


def is_zarr(path: Path) -> bool:
    """Whether the path is the folder of a Zarr array or group."""
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def zarr_form(path: Path) -> Form:
    """The pixel size of an OME-Zarr image, as an OME-TIFF would state it."""
    if len(sizes := _open_zarr(path)[2]) < 2 or sizes["X"][1] != sizes["Y"][1]:
        return Form(large=True)
    notes: dict[str, Any] = {f"PhysicalSize{axis}": size for axis, (size, _) in sizes.items()}
    notes |= {f"PhysicalSize{axis}Unit": unit for axis, (_, unit) in sizes.items()}
    spacing = sizes["Y"][0], sizes["X"][0]
    return Form(unit=sizes["X"][1], spacing=spacing, large=True, dialect="ome", metadata=notes)


def _open_zarr(path: Path) -> tuple[Any, str, dict[str, tuple[float, str]]]:
    """Return the array, its axes, and the size and unit of a pixel along those that have one."""
    import zarr

    stored = zarr.open(path.absolute(), mode="r")
    if isinstance(stored, zarr.Array):
        if stored.ndim not in (2, 3):
            raise ValueError(f"{path}: expected (H, W) or (H, W, C), not {stored.shape}")
        return stored, "YXC"[: stored.ndim], {}
    try:
        notes: Any = stored.attrs.asdict()
        pyramid = notes.get("ome", notes)["multiscales"][0]
        level, axes = pyramid["datasets"][0], pyramid["axes"]
        scales = level["coordinateTransformations"][0]["scale"]
        sizes = {
            axis["name"].upper(): (scale, _UNITS[axis["unit"]])
            for axis, scale in zip(axes, scales, strict=True)
            if axis["name"] in "xy" and axis.get("unit") in _UNITS
        }
        return stored[level["path"]], "".join(axis["name"] for axis in axes).upper(), sizes
    except (IndexError, KeyError, TypeError):
        raise ValueError(f"{path}: a group but no OME-Zarr image; name an array in it") from None


@dataclass(frozen=True)
class _TiffPixels:
    """Opens the file for each block, so that it pickles as its path and threads share nothing."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...]
    page: int | None  # Or else the first series.

    @classmethod
    def of(cls, path: Path, part: Any, page: int | None = None) -> "_TiffPixels":
        import zarr

        with part.aszarr(level=0) as store:
            chunks = zarr.open_array(store, mode="r").chunks
        return cls(path.absolute(), part.shape, part.dtype, chunks, page)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, selection: Any) -> np.ndarray:
        with reading(self.path) as file:
            return np.asarray(
                tifffile.imread(
                    file, selection=selection, key=self.page, level=0 if self.page is None else None
                )
            )


def _on_white(block: np.ndarray) -> np.ndarray:
    return over_white(block[..., :-1], block[..., -1])


def _masked(block: np.ndarray, nodata: float | None, valid: np.ndarray | None) -> np.ndarray:
    missing = nodata_pixels(np.atleast_3d(block), nodata, valid)
    mask = False if missing is None else missing.reshape(missing.shape + (1,) * (block.ndim - 2))
    return np.ma.masked_array(block, np.broadcast_to(mask, block.shape))
