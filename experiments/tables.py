"""Write results/tables/ from the records, and copy each table into the docs that name it."""

import re
from collections import defaultdict

from measuring import ROOT, arguments

from learnseg.compare.tables import Figures, format_table, write_table
from learnseg.io import read_record

RESULTS = ROOT / "results"
PLACE = re.compile(r"(<!-- table ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def tables():
    """Yield each table's name, header and rows. Records NAME.PART.json add up to the table NAME."""
    merged = defaultdict(dict)
    for path in sorted(RESULTS.glob("*.json")):
        merged[path.name.split(".")[0]] |= read_record(path)["rows"]
    for name, rows in merged.items():
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        cells = [[label, *(cell(row.get(c)) for c in columns)] for label, row in rows.items()]
        yield name, ["", *columns], cells


def cell(value):
    """Scores get three decimals, and other measurements about three digits."""
    if not isinstance(value, float) or 0.01 <= abs(value) <= 1 or value == 0:
        return value
    return Figures(f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.3g}'):g}")


def refreshed_pages():
    texts = {name: format_table(header, rows, "md") for name, header, rows in tables()}
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        yield page, PLACE.sub(lambda m: m[1] + texts[m[2]] + m[3], page.read_text("utf-8"))


if __name__ == "__main__":
    quick = arguments(__doc__).quick
    for name, header, rows in [] if quick else tables():
        write_table(RESULTS / "tables" / name, header, rows, formats=("md", "tex"))
    for page, text in refreshed_pages():
        if text != page.read_text("utf-8"):
            print(page.relative_to(ROOT))
            if not quick:
                page.write_text(text, "utf-8")
