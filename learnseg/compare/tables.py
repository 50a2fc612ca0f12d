"""A header and rows as plain text, Markdown, CSV or LaTeX, in which text stays text."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from learnseg.io import atomic_write
from learnseg.io.files import PathLike

Rows = Sequence[Sequence[Any]]

SIGNATURE = "Written by learnseg"

# An underscore inside a word means nothing to Markdown.
_MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_SYMBOLS = {
    **{special: "\\" + special for special in "#$%&_{}"},
    # After a row's end, these would be read as arguments of the line break.
    **{special: "{" + special + "}" for special in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "†": r"$^\dagger$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "Δ": r"$\Delta$",
    "–": "--",
    "\0": "{}",
}


class Figures(str):
    """Numbers that are already formatted: aligned as numbers are, and bold if `best`."""

    best: bool

    def __new__(cls, text: str, best: bool = False) -> "Figures":
        figures = super().__new__(cls, text)
        figures.best = best
        return figures


def write_table(
    stem: PathLike,
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    formats: Sequence[str] = ("md", "csv", "tex"),
    notes: Sequence[str] = (),
    digits: int = 3,
) -> list[Path]:
    """Write a table atomically, once in each format.

    Parameters
    ----------
    stem : path
        The files' path, to which ``.md``, ``.csv`` and so on are added.
    header, rows, notes, digits
        As for `format_table`.
    formats : sequence of {"md", "csv", "tex", "txt"}

    Returns
    -------
    list of Path
    """
    rows = list(rows)
    texts = {
        Path(f"{stem}.{form}"): format_table(header, rows, form, notes=notes, digits=digits)
        for form in formats
    }
    for path, text in texts.items():
        text += f"\n<!-- {SIGNATURE} -->\n" if path.suffix == ".md" else ""
        # Without the mark, Excel reads a CSV file in the machine's legacy code page.
        marked = path.suffix == ".csv" and not text.isascii()
        with atomic_write(path) as stream:
            stream.write(text.encode("utf-8-sig" if marked else "utf-8"))
    return list(texts)


def format_table(
    header: Sequence[str],
    rows: Rows,
    form: str = "txt",
    *,
    notes: Sequence[str] = (),
    digits: int = 3,
) -> str:
    """Lay a table out as text.

    Parameters
    ----------
    header : sequence of str
    rows : sequence of sequences
        Cells are text, numbers, or None or NaN for a gap.
    form : {"txt", "md", "csv", "tex"}
        LaTeX tables need the booktabs package.
    notes : sequence of str
        Lines to put under the table, except in CSV.
    digits : int
        Decimals of floats. CSV keeps six significant digits.

    Returns
    -------
    str

    Examples
    --------
    >>> print(format_table(["Method", "ODS"], [["a|b", 0.6114], ["c", None]], "md"), end="")
    | Method |   ODS |
    | :----- | ----: |
    | a\\|b   | 0.611 |
    | c      |       |
    """
    if form not in (*_LAYOUTS, "csv"):
        raise ValueError(f"unknown table format {form!r}; choose from {', '.join(_LAYOUTS)}, csv")
    for number, row in enumerate(rows, 1):
        if len(row) != len(header):
            raise ValueError(f"row {number} has {len(row)} cells and the header {len(header)}")
    if form == "csv":
        stream = io.StringIO()
        csv.writer(stream, lineterminator="\n").writerows(
            map(_csv_cell, row) for row in (header, *rows)
        )
        return stream.getvalue()
    cells = [[_cell(value, digits) for value in row] for row in (header, *rows)]
    lines = _LAYOUTS[form](cells, numeric_columns(cells[1:], len(header)), map(one_line, notes))
    return "".join(line.rstrip() + "\n" for line in lines)


def one_line(text: Any) -> str:
    """Text without line breaks, control codes or the stray bytes of a file's name."""
    return (
        re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", str(text))
        .encode(errors="replace")
        .decode()
    )


def numeric_columns(rows: Rows, count: int) -> list[bool]:
    """Whether each column holds `Figures`, and so is aligned to the right."""
    return [any(isinstance(row[column], Figures) for row in rows) for column in range(count)]


def _is_gap(value: Any) -> bool:
    return value is None or (isinstance(value, Real) and math.isnan(value))


def _cell(value: Any, digits: int) -> str:
    if _is_gap(value):
        return ""
    if isinstance(value, Real) and not isinstance(value, bool):
        return Figures(str(value) if isinstance(value, Integral) else f"{value:z.{digits}f}")
    return value if isinstance(value, Figures) else one_line(value)


def _csv_cell(value: Any) -> str:
    if _is_gap(value):
        return ""
    if isinstance(value, Real):
        return str(value) if isinstance(value, Integral) else f"{value:z.6g}"
    text = one_line(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _aligned(cells: Rows, numeric: list[bool], escape: Callable[[str], str], bold: str) -> Rows:
    texts = [
        [(bold if getattr(cell, "best", False) else "%s") % escape(cell) for cell in row]
        for row in cells
    ]
    widths = [max(3, *map(cell_len, column)) for column in zip(*texts, strict=True)]
    return [
        [
            " " * (width - cell_len(text)) + text
            if right
            else text + " " * (width - cell_len(text))
            for text, width, right in zip(row, widths, numeric, strict=True)
        ]
        for row in texts
    ]


def _plain(cells: Rows, numeric: list[bool], notes: Iterable[str]) -> list[str]:
    return [*map("  ".join, _aligned(cells, numeric, str, "%s")), *notes]


def _markdown(cells: Rows, numeric: list[bool], notes: Iterable[str]) -> list[str]:
    header, *rows = _aligned(cells, numeric, _escape_markdown, "**%s**")
    dashes = ["-" * (cell_len(title) - 1) for title in header]
    rule = [
        line + ":" if right else ":" + line for line, right in zip(dashes, numeric, strict=True)
    ]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    # At the start of a line, these would open a heading or a list.
    opener = re.compile(r"^(\d*)([#+.)-])")
    return lines + ["\n" + opener.sub(r"\1\\\2", _escape_markdown(n.strip())) for n in notes]


def _latex(cells: Rows, numeric: list[bool], notes: Iterable[str]) -> list[str]:
    aligned = _aligned(cells, numeric, _escape_latex, r"\textbf{%s}")
    # booktabs' rules take an argument in round brackets.
    header, *rows = [re.sub(r"^\(", "{(}", " & ".join(row)) + r" \\" for row in aligned]
    return [
        rf"% {SIGNATURE}. Needs \usepackage{{booktabs}}",
        r"\begin{tabular}{" + "".join("r" if right else "l" for right in numeric) + "}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"),
        *(rf"\par{{\footnotesize {_escape_latex(note)}\par}}" for note in notes),
    ]


def _escape_markdown(text: str) -> str:
    if isinstance(text, Figures):  # An interval's brackets are clearer without backslashes.
        return text
    return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    if isinstance(text, Figures):
        text = text.replace("-", "−")
    text = re.sub("-(?=-)", "-\0", unicodedata.normalize("NFC", text))  # Two hyphens make a dash.
    return "".join(map(_latex_character, text))


def _latex_character(character: str) -> str:
    if character in _LATEX_SYMBOLS:
        return _LATEX_SYMBOLS[character]
    base, *accents = list(unicodedata.normalize("NFD", character))
    if (
        character.isascii()
        or character in "ßæÆøØœŒłŁ°"
        or (base.isascii() and character < "\u0180" and "\u0328" not in accents)
    ):
        return character
    # pdfLaTeX stops at other characters, so it prints their numbers. XeLaTeX and LuaLaTeX set them.
    return rf"\ifdefined\Umathcode {character}\else{{[U+{ord(character):04X}]}}\fi{{}}"


_LAYOUTS = {"txt": _plain, "md": _markdown, "tex": _latex}
