"""Write api.md from the public names' signatures and docstrings."""

import inspect
from importlib import import_module
from pathlib import Path

import learnseg

INTRODUCTION = """# API reference

`docs/make_api.py` writes this page. `help(name)` gives each parameter and an example. Names marked
★ are also at the top level, as in `learnseg.BEL`.

- Images are `(H, W)` or `(H, W, C)` in RGB order. Points are (row, column), and windows are
  `(x0, y0, x1, y1)`, half-open.
- `detect`, `segment` and `analyze` take one item. `fit`, `predict` and `score` take a sequence.
- Estimators follow scikit-learn. The same seed gives the same result at any `n_jobs`.
"""


def repeatable(default):
    """A set prints in another order each time."""
    return tuple(sorted(default)) if isinstance(default, set | frozenset) else default


def call(name, function):
    signature = inspect.signature(function)
    bare = [
        one.replace(annotation=one.empty, default=repeatable(one.default))
        for one in signature.parameters.values()
        if one.name != "self"
    ]
    return f"`{name}{inspect.Signature(bare)}`"


def summary(thing):
    return " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split())


def entry(name, thing):
    star = " ★" * (name in learnseg.__all__)
    if not (inspect.isfunction(thing) or inspect.isclass(thing)):
        return [f"- `{name}`"]
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return [f"- `{name}`: {summary(thing)}"]
    lines = [f"- {call(name, thing)}{star}  ", f"  {summary(thing)}"]
    for member, method in inspect.getmembers(thing, inspect.isroutine):
        ours = (getattr(method, "__module__", None) or "").startswith("learnseg")
        if ours and not member.startswith("_"):
            lines.append(f"  - {call(member, method)} {summary(method)}".rstrip())
    return lines


def page():
    lines = [INTRODUCTION, "## learnseg\n", *entry("load", learnseg.load)]
    for name in learnseg._PACKAGES:
        package = import_module(f"learnseg.{name}")
        lines += [f"\n## learnseg.{name}\n", summary(package) + "\n"]
        for public in package.__all__:
            lines += entry(public, getattr(package, public))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
