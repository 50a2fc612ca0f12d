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

from tabulate import tabulate

from learnseg.io import atomic_write
from learnseg.io.files import PathLike, as_spreadsheet_text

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
    "‡": r"$^\ddagger$",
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
    formats : sequence of {"md", "csv", "tex", "txt"}, default ("md", "csv", "tex")

    Returns
    -------
    list of Path

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     [path.name for path in write_table(f"{folder}/sweep", ["Trees", "ODS"], [[100, 0.5]])]
    ['sweep.md', 'sweep.csv', 'sweep.tex']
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
    form : {"txt", "md", "csv", "tex"}, default "txt"
        LaTeX tables need the booktabs package.
    notes : sequence of str
        Lines to put under the table, except in CSV.
    digits : int, default 3
        Decimals of floats. CSV keeps six significant digits.

    Returns
    -------
    str

    Examples
    --------
    >>> print(format_table(["Method", "ODS"], [["a|b", 0.6114], ["c", None]], "md"), end="")
    | Method   |   ODS |
    |:---------|------:|
    | a\\|b     | 0.611 |
    | c        |       |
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
    lines = _LAYOUTS[form](cells, map(one_line, notes))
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
    return as_spreadsheet_text(one_line(value))


def _lay_out(cells: Rows, style: str, escape: Callable[[str], str], bold: str) -> list[str]:
    """The lines of a header and rows in one of tabulate's styles, which must not escape again."""
    header, *rows = [
        [(bold if getattr(cell, "best", False) else "%s") % escape(cell) for cell in row]
        for row in cells
    ]
    sides = ["right" if right else "left" for right in numeric_columns(cells[1:], len(header))]
    return tabulate(
        rows, header, style, colalign=sides if rows else None, disable_numparse=True
    ).split("\n")


def _plain(cells: Rows, notes: Iterable[str]) -> list[str]:
    return [*_lay_out(cells, "plain", str, "%s"), *notes]


def _markdown(cells: Rows, notes: Iterable[str]) -> list[str]:
    lines = _lay_out(cells, "pipe", _escape_markdown, "**%s**")
    # At the start of a line, these would open a heading or a list.
    opener = re.compile(r"^(\d*)([#+.)-])")
    return lines + ["\n" + opener.sub(r"\1\\\2", _escape_markdown(n.strip())) for n in notes]


def _latex(cells: Rows, notes: Iterable[str]) -> list[str]:
    # tabulate's own booktabs style would escape our escapes.
    rules = iter([r"\toprule", r"\midrule", r"\bottomrule"])
    lines = _lay_out(cells, "latex_raw", _escape_latex, r"\textbf{%s}")
    return [
        rf"% {SIGNATURE}. Needs \usepackage{{booktabs}}",
        # These rules would take a round bracket after them for an argument.
        *(next(rules) if line == r"\hline" else re.sub(r"^\s*\(", "{(}", line) for line in lines),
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
