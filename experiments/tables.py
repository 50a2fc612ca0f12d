"""Copy the records' tables into the docs that name them, or export them for a paper."""

import argparse
import re
from collections import defaultdict
from pathlib import Path

from experiments.measuring import ROOT
from learnseg.compare import Report, Run
from learnseg.compare.tables import Figures, format_table, write_table
from learnseg.io import read_record

PLACE = re.compile(r"(<!-- table ([\w/-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def tables(records):
    """Return each table's header and rows. PAPER/NAME.PART.json add up to the table PAPER/NAME."""
    merged, found = defaultdict(dict), {}
    for path in sorted(records.glob("*/*.json")):
        merged[f"{path.parent.name}/{path.name.split('.')[0]}"] |= read_record(path)["rows"]
    for name, rows in merged.items():
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        cells = [[label, *(cell(row.get(c)) for c in columns)] for label, row in rows.items()]
        found[name] = ["", *columns], cells
    return found


def cell(value):
    """Scores get three decimals, and other measurements about three digits."""
    if not isinstance(value, float) or 0.01 <= abs(value) <= 1 or value == 0:
        return value
    return Figures(f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.3g}'):g}")


def stale_pages():
    """Yield each page whose tables differ from the committed records, and its right text."""
    texts = {name: format_table(*table, "md") for name, table in tables(ROOT / "results").items()}
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        old = page.read_text("utf-8")
        # Without the blank lines, MkDocs takes the comments for rows.
        new = PLACE.sub(lambda m: f"{m[1]}\n{texts[m[2]]}\n{m[3]}", old)
        if new != old:
            yield page, new


def export(records, output):
    """Write every table, and each comparison's confidence intervals and plots."""
    for name, table in tables(records).items():
        write_table(output / name, *table, formats=("md", "csv", "tex"))
        if runs := sorted((records / name).glob("*.json")):
            Report(map(Run.load, runs)).save_figures(output / name)


def main(words=None):
    parser = argparse.ArgumentParser("python -m experiments.tables", description=__doc__)
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="export Markdown, CSV, LaTeX, PDF and PNG here"
    )
    parser.add_argument(
        "--records", type=Path, metavar="DIR", help="the records to export (default: results/)"
    )
    options = parser.parse_args(words)
    if options.records and not options.output:
        parser.error("--records needs --output: the docs show the committed records only")
    if options.records and not any(options.records.glob("*/*.json")):
        parser.error(f"{options.records} holds no records of experiments")
    if options.output:
        export(options.records or ROOT / "results", options.output)
        return
    for page, text in stale_pages():
        page.write_text(text, "utf-8", newline="\n")
        print("Updated", page.relative_to(ROOT))


if __name__ == "__main__":
    main()
