"""A comparison as HTML that needs no other file."""

import base64
import json
from collections.abc import Mapping
from typing import Any

import jinja2

from learnseg.compare.charts import Drawings
from learnseg.compare.gallery import VERDICTS, Card
from learnseg.compare.plots import colour
from learnseg.compare.summary import Summary
from learnseg.compare.tables import SIGNATURE, numeric_columns, one_line


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("learnseg.compare"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(data_url=_data_url, setting=_setting, one_line=one_line, colour=colour)
_TEMPLATES.globals.update(numeric_columns=numeric_columns, signature=SIGNATURE, verdicts=VERDICTS)


def table_fragment(summary: Summary) -> str:
    """The table and its notes alone, with no style sheet that could reach a notebook's own."""
    return _TEMPLATES.get_template("table.html").render(summary=summary)


def whole_page(
    summary: Summary,
    drawings: Drawings,
    galleries: Mapping[str, dict[str, list[Card]]],
) -> str:
    """The page, given each chart's SVG and each method's cards."""
    machines: list[dict[str, Any]] = []
    for standing in summary.standings:
        machine = {"Software": standing.run.versions, "Hardware": standing.run.hardware}
        if machine not in (known["facts"] for known in machines):
            machines.append({"facts": machine, "names": []})
        next(m for m in machines if m["facts"] == machine)["names"].append(standing.run.name)
    return _TEMPLATES.get_template("page.html").render(
        summary=summary, drawings=drawings, galleries=galleries, machines=machines
    )
