"""Annotation files with one an image: LabelMe's JSON, Pascal VOC's XML and YOLO's text."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageDraw

from learnseg._checks import check_size
from learnseg.io.class_names import yolo_names
from learnseg.io.files import naming, read_json, read_text
from learnseg.io.legend import VOID, with_legend

Size = tuple[int, int]

# LabelMe's names for what is no object.
_RESERVED = {"__ignore__": VOID, "_background_": 0}


@dataclass(frozen=True)
class Shape:
    """One annotated object, or a piece of the object that `group` stands for."""

    name: str
    box: tuple[float, ...]
    draw: Callable[[Size], np.ndarray] | None = None  # A bare box has no mask.
    number: int | None = None  # Its class's, in its file.
    score: float | None = None
    group: Any = None
    is_crowd: bool = False

    @property
    def is_object(self) -> bool:
        return not self.is_crowd and self.name not in _RESERVED

    def key(self, place: int) -> tuple[str, Any]:
        """What the pieces of one object share."""
        return self.name, (place if self.group is None else (self.group,))


@dataclass(frozen=True)
class Drawing:
    """An image's shapes."""

    shapes: Sequence[Shape]
    size: Size | None = None
    names: Mapping[int, str] = field(default_factory=dict)  # By value, with 0 for background.
    relative: bool = False  # Boxes are in shares of the image's sides.
    upright: bool = False  # Its tools show photographs turned by their EXIF tags.
    layered: bool = True  # Later shapes lie in front. Otherwise the smaller ones do.
    image: str = ""  # The name of its photograph's file, if it says.

    def objects(self) -> list[Shape]:
        """The objects, each with one box around all its pieces."""
        found: dict[Any, Shape] = {}
        for place, shape in enumerate(self.shapes):
            if shape.is_object:
                first = found.setdefault(shape.key(place), shape)
                found[shape.key(place)] = (
                    replace(first, box=box_around([first.box, shape.box]))
                    if first is not shape
                    else shape
                )
        return list(found.values())

    def label(self, image_size: Size | None) -> np.ndarray:
        """Number the objects from 1. The legend has their classes."""
        size = self.size or image_size
        if size is None:
            raise ValueError("the file gives no size; give the image that was labelled")
        check_size(*size)
        ids, numbers = np.zeros(size, np.int32), dict[tuple[str, Any], int]()
        shapes = list(self.shapes)
        if not self.layered:
            shapes.sort(key=lambda shape: (shape.is_object, -_area(shape.box)))
        for place, shape in enumerate(shapes):
            if shape.draw is None:
                raise ValueError(
                    f"its {shape.name} is a box, not a mask or polygon; give boxes as --windows"
                )
            key = shape.key(place)
            number = numbers.setdefault(key, len(numbers) + 1) if shape.is_object else None
            ids[shape.draw(size)] = number or _RESERVED.get(shape.name, VOID)
        objects = {number: name for (name, _), number in numbers.items()}
        return with_legend(
            ids, objects=objects, names=self.names, has_void=True, has_background=True
        )


def read_drawing(file: Path) -> Drawing:
    """Read a file in the format that its extension names."""
    file.stat()
    with naming(file):
        try:
            return _READERS[file.suffix.lower()](file)
        except KeyError as error:
            raise ValueError(f"an entry lacks {error}") from error


def is_drawing(file: Path) -> bool:
    """Whether a JSON or text file is one image's shapes, rather than a list for many images."""
    try:
        read_drawing(file)
    except ValueError:
        return False
    return True


def polygon_mask(polygons: Sequence[Any], size: Size) -> np.ndarray:
    """Fill polygons, each x0, y0, x1, y1, ..., as COCO does."""
    from pycocotools import mask

    outlines = [np.asarray(one, float).ravel() for one in polygons]
    # pycocotools walks along every edge, however long.
    if not all(np.all(np.abs(one) < 10 * max(size)) and one.size % 2 == 0 for one in outlines):
        raise ValueError("a polygon must be pairs of numbers, and lie near its image")
    areas = [one.tolist() for one in outlines if one.size >= 6]
    return run_mask(mask.merge(mask.frPyObjects(areas, *size))) if areas else np.zeros(size, bool)


def run_mask(runs: Any) -> np.ndarray:
    """Decode compressed run lengths."""
    from pycocotools import mask

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of NumPy 2.
        return mask.decode(runs).astype(bool)


def box_around(points: Any) -> tuple[float, ...]:
    """The box of points, each (x, y)."""
    array = np.asarray(points, float).reshape(-1, 2)
    return (*array.min(axis=0).tolist(), *array.max(axis=0).tolist())


def _size(height: Any, width: Any) -> Size | None:
    size = int(float(height or 0)), int(float(width or 0))
    return size if min(size) > 0 else None


def _read_labelme(file: Path) -> Drawing:
    content = read_json(file)
    if not isinstance(content, dict) or "shapes" not in content:
        raise ValueError(
            "learnseg does not read this kind of JSON, only LabelMe's and COCO's; export one of "
            "those, or masks as PNG"
        )
    shapes: list[Shape] = []
    for one in content["shapes"]:
        kind, points = one.get("shape_type") or "polygon", np.array(one["points"], float)
        if not (name := str(one["label"] if one["label"] is not None else "").strip()):
            raise ValueError(f"shape {len(shapes) + 1} has no label")
        if points.ndim != 2 or points.shape[1] != 2 or not np.isfinite(points).all():
            raise ValueError(f"the points of {name} must be pairs of numbers")
        if kind == "circle":
            radius = math.dist(*points)
            points = points[0] + [[-radius], [radius]]
        draw = partial(_draw_labelme, kind, points, one.get("mask"))
        shapes.append(Shape(name, box_around(points), draw, group=one.get("group_id")))
    size = _size(content.get("imageHeight"), content.get("imageWidth"))
    image = PureWindowsPath(content.get("imagePath") or "").name
    return Drawing(shapes, size, upright=True, image=image)


def _draw_labelme(kind: str, points: np.ndarray, patch: str | None, size: Size) -> np.ndarray:
    """With Pillow and its outlines, as LabelMe's own export does, but lines are one pixel wide."""
    page = Image.new("1", size[::-1])
    pen, box, path = ImageDraw.Draw(page), box_around(points), points.ravel().tolist()
    if kind in ("polygon", "oriented_rectangle"):
        pen.polygon(path, fill=1, outline=1)
    elif kind in ("rectangle", "circle"):
        (pen.ellipse if kind == "circle" else pen.rectangle)(box, fill=1, outline=1)
    elif kind in ("line", "linestrip", "point", "points"):
        (pen.line if kind.startswith("line") else pen.point)(path, fill=1)
    elif kind == "mask" and patch:
        with Image.open(io.BytesIO(base64.b64decode(patch))) as picture:
            page.paste(
                Image.fromarray(np.array(picture.convert("L")) > 0), (int(box[0]), int(box[1]))
            )
    else:
        raise ValueError(f"learnseg does not read LabelMe's shape {kind!r}")
    return np.array(page)


def _read_voc(file: Path) -> Drawing:
    root = ElementTree.fromstring(file.read_bytes())
    if root.tag != "annotation" or root.find("object/polygon") is not None:
        raise ValueError(
            "learnseg does not read this kind of XML, only Pascal VOC's boxes; from CVAT, export "
            "COCO, YOLO or segmentation masks"
        )
    shapes = []
    for one in root.findall("object"):
        sides = {side.tag: side.text or "" for side in one.findall("bndbox/*")}
        x0, y0, x1, y1 = (float(sides[side]) for side in ("xmin", "ymin", "xmax", "ymax"))
        # The first pixel is 1, and the last is inside the box.
        box = max(x0 - 1, min(x0, 0)), max(y0 - 1, min(y0, 0)), x1, y1
        shapes.append(Shape(one.findtext("name", "object").strip(), box))
    return Drawing(shapes, _size(root.findtext("size/height"), root.findtext("size/width")))


def _read_yolo(file: Path) -> Drawing:
    names, shapes = yolo_names(file), []
    for line, text in enumerate(read_text(file).splitlines(), 1):
        if not text.strip():
            continue
        try:
            number, *values = map(float, text.split())
        except ValueError:
            number, values = -1, []
        score = values.pop() if len(values) % 2 else None
        fits = all(-0.5 <= value <= 1.5 for value in values)
        if len(values) < 4 or not fits or number < 0 or not float(number).is_integer():
            raise ValueError(
                f"line {line} is {text[:60]!r}, but YOLO has a class's number and then a box or a "
                "polygon, in shares of the image's sides and separated by spaces"
            )
        points, draw = np.reshape(values, (-1, 2)), None
        if len(values) == 4:
            points = points[0] + points[1] * [[-0.5], [0.5]]
        else:
            draw = partial(_draw_yolo, points)
        name = names.setdefault(int(number), str(int(number)))
        shapes.append(Shape(name, box_around(points), draw, int(number), score))
    by_value = {number + 1: name for number, name in names.items()}
    return Drawing(shapes, None, by_value, relative=True, upright=True, layered=False)


def _draw_yolo(points: np.ndarray, size: Size) -> np.ndarray:
    return polygon_mask([points * size[::-1]], size)


def _area(box: Sequence[float]) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


_READERS = {".json": _read_labelme, ".txt": _read_yolo, ".xml": _read_voc}
