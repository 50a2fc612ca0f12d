import csv
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from learnseg.compare.tables import Figures, format_table, one_line, write_table

NAMES = [
    "_a_b_",
    "$x^2$ & 50% #1",
    "<b>{~}\\",
    "[x](y)--z",
    "*a|b*",
    "(c)",
    '`d` "e"',
    "é Привет 日本",
]


def markdown_texts(text):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inlines for child in children} <= {"text"}
    return ["".join(child.content for child in children) for children in inlines]


@given(st.sampled_from(NAMES) | st.text("ab_*|\\`[]()<>&;#!~-1. \n日", min_size=1))
def test_markdown_shows_text_as_it_was_given(name):
    text = format_table(["name"], [[f"{name}."]], "md", notes=[f"{name}."])
    assert markdown_texts(text) == ["name", *[one_line(f"{name}.").strip()] * 2]


def test_numbers_gaps_and_bold():
    rows = [["a", np.float32(0.25), np.int64(3)], ["b", float("nan"), None], ["c", -1e-9, 10]]
    assert format_table(["name", "x", "n"], rows, digits=2).splitlines() == [
        "name       x    n",
        "a       0.25    3",
        "b",
        "c       0.00   10",
    ]
    assert format_table(["name"], [["007"], ["1e3"]]).split() == ["name", "007", "1e3"]
    for form in "txt", "md", "tex":
        assert "name" in format_table(["name", "x"], [], form)
    best = [[Figures("-0.5", best=True)]]
    assert "**-0.5**" in format_table(["x"], best, "md")
    assert r"\textbf{$-$0.5}" in format_table(["x"], best, "tex")


def test_csv_holds_no_formula_and_keeps_numbers(tmp_path):
    names = ["=1+1", " @SUM(A1)", "+a", "-b", "\t=c", 'a,"b"', "日本"]
    (path,) = write_table(
        tmp_path / "v1.2", ["=h", "x"], [[n, -0.5] for n in names], formats=["csv"]
    )
    assert path.name == "v1.2.csv"
    header, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
    assert header == ["'=h", "x"]
    assert [row[0] for row in rows[:5]] == ["'=1+1", "' @SUM(A1)", "'+a", "'-b", "' =c"]
    assert rows[5:] == [['a,"b"', "-0.5"], ["日本", "-0.5"]]


def test_latex_escapes():
    text = format_table(["name"], [["a_b & 5% $#"], ["[x]--y"]], "tex")
    assert r"a\_b \& 5\% \$\#" in text
    assert "{[}x{]}-{}-y" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(tmp_path):
    write_table(tmp_path / "table", ["Δ†", "x"], [[name, -1.0] for name in NAMES], notes=NAMES)
    (tmp_path / "main.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "main.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout


def test_a_bad_table_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match="row 2 has 1 cells"):
        write_table(tmp_path / "t", ["a", "b"], [[1, 2], [3]])
    with pytest.raises(ValueError, match="unknown table format 'xls'"):
        write_table(tmp_path / "t", ["a"], [[1]], formats=["md", "xls"])
    assert not list(tmp_path.iterdir())
