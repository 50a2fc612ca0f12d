"""The options that give windows, and each image's share of them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from learnseg.cli.messages import say, some_of

if TYPE_CHECKING:
    from learnseg.io.coco import CocoIndex
    from learnseg.io.windows import Detection

WindowsFile = Annotated[
    Path | None,
    typer.Option(
        "--windows",
        metavar="FILE|DIR",
        help="A table image,x0,y0,x1,y1, COCO, or VOC, YOLO or LabelMe files.",
    ),
]
Annotations = Annotated[
    Path | None,
    typer.Option(metavar="JSON", help="The COCO annotation file that explains the ids."),
]
Categories = Annotated[
    list[str] | None,
    typer.Option("--category", metavar="NAME|ID", help="Keep these windows; may be repeated."),
]
MinScore = Annotated[
    float | None,
    typer.Option(
        metavar="SCORE",
        help="Keep windows, or objects that are found, that score at least this.",
    ),
]


@dataclass(frozen=True)
class WindowSource:
    """A file of windows and its filters."""

    file: Path | None
    annotations: Path | None
    categories: list[str] | None
    min_score: float | None
    finding: bool = False  # Whether a model finds the windows, to which the rest then applies.

    def __post_init__(self) -> None:
        filtered = self.annotations or self.categories or self.min_score is not None
        if filtered and self.file is None and not self.finding:
            raise typer.BadParameter("--annotations, --category and --min-score need --windows")
        if self.finding and len(self.categories or ()) > 1:
            raise typer.BadParameter("a model finds one class", param_hint="--category")
        if self.finding and self.min_score is not None and not 0 < self.min_score < 1:
            raise typer.BadParameter("it must be over 0 and under 1", param_hint="--min-score")

    def identify(self, images: Collection[Path]) -> tuple[dict[Path, "Detection"], "Detection"]:
        """What found objects' COCO entries say of each annotated image, and of any other."""
        from learnseg.io.coco import read_coco_index
        from learnseg.io.windows import Detection

        plain = Detection(
            "", str(self.annotations), category=next(iter(self.categories or ()), None)
        )
        if self.annotations is None:
            return {}, plain
        index, owners = read_coco_index(self.annotations), {str(one): one for one in images}
        if index.categories and index.with_category(plain).category_id is None:
            names = some_of([one["name"] for one in index.categories.values()])
            raise ValueError(
                f"say with --category which class of {self.annotations} it finds: {names}"
            )
        rows = _with_ids([replace(plain, image=n) for n in owners], owners, index, Path())
        return dict(zip(owners.values(), rows, strict=True)), plain

    def read(self, images: Collection[Path]) -> tuple[dict[Path, list["Detection"]], list[str]]:
        """Return each image's windows, and the errors of entries that belong to no image."""
        from learnseg.io.coco import read_coco_index, read_coco_windows
        from learnseg.io.shapes import is_drawing
        from learnseg.io.windows import (
            match_names,
            read_window_files,
            read_window_table,
            select_detections,
        )

        assert self.file is not None
        index = None if self.annotations is None else read_coco_index(self.annotations)
        suffix, stems = self.file.suffix.lower(), {image.stem for image in images}
        is_own = suffix in (".json", ".txt") and self.file.stem in stems and is_drawing(self.file)
        is_coco = suffix == ".json" and not is_own
        if self.file.is_dir() or suffix == ".xml" or is_own:
            listed = read_window_files(self.file, images)
        elif is_coco:
            listed = read_coco_windows(self.file, index)
        else:
            listed = read_window_table(self.file, images)
        owners = match_names((one.image for one in listed), images, self.file.parent)
        if listed and not owners:
            raise ValueError(
                f"no window belongs to any of the images, such as {next(iter(images))}; "
                f"{listed[0].place}: {listed[0].problem or f'it names {listed[0].image}'}"
            )
        if index is not None and not is_coco:
            listed = _with_ids(listed, owners, index, self.file.parent)
        chosen: dict[Path | None, list[Detection]] = defaultdict(list)
        selected = select_detections(listed, self.categories or (), self.min_score)
        for one in selected:
            chosen[owners.get(one.image)].append(one)
        kinds = {str(one.category or one.category_id) for one in selected if one.category_keys}
        if len(kinds) > 1 and not self.categories:
            say(f"warning: using every category: {some_of(sorted(kinds))}; see --category")
        if strays := list(dict.fromkeys(one.image for one in chosen[None] if not one.problem)):
            say(f"warning: skipped the windows of images that were not given: {some_of(strays)}")
        errors = [f"{one.place}: {one.problem}" for one in chosen[None] if one.problem]
        return {image: chosen[image] for image in images}, errors


def parse_window(text: str) -> "Detection":
    """Return the window of one --window."""
    from learnseg.io.windows import Detection

    try:
        x0, y0, x1, y1 = map(float, text.strip("()[] ").split(","))
    except ValueError:
        message = f"expected four numbers X0,Y0,X1,Y1, not {text!r}"
        raise typer.BadParameter(message, param_hint="--window") from None
    return Detection("", "--window", (x0, y0, x1, y1))


def window_error(detection: "Detection", shape: tuple[int, ...]) -> str | None:
    """Say why a window cannot be used in an image of `shape`, if it cannot."""
    from learnseg.segmenters import check_window

    if detection.problem:
        return f"{detection.place}: {detection.problem}"
    if detection.size not in (None, shape[:2]):
        height, width = detection.size
        return (
            f"{detection.place}: the file says {width}×{height}, but the image is "
            f"{shape[1]}×{shape[0]} when upright; its windows are for a resized or turned copy"
        )
    try:
        check_window(detection.window, shape)
    except ValueError as error:
        return f"{detection.place}: {error}"
    return None


def _with_ids(
    rows: list["Detection"], owners: dict[str, Path], index: "CocoIndex", base: Path
) -> list["Detection"]:
    """Give a table's rows the ids under which COCO's tools know their images and categories."""
    from learnseg.io.windows import match_names

    ids = {image["file_name"]: key for key, image in index.images.items()}
    known = {image: ids[name] for name, image in match_names(ids, owners.values(), base).items()}

    def identified(row: "Detection") -> "Detection":
        if row.image not in owners:
            return index.with_category(row)
        if owners[row.image] not in known:
            return replace(row, problem=f"the annotation file does not list {row.image}")
        return index.with_image(index.with_category(row), known[owners[row.image]])

    return list(map(identified, rows))
