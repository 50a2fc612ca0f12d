"""Write the manual's list of methods and models from the registry."""

from pathlib import Path

from learnseg.registry import KINDS, METHODS, Method

PAGE = Path(__file__).parent / "methods" / "index.md"
MARK = "<!-- docs/make_lists.py writes the rest of this page from learnseg.registry. -->\n"


def row(method: Method) -> str:
    ready = "Shipped" if method.shipped else "Yes" if method.ready else ""
    return f"| `{method.name}` | {method.summary} | {ready} | {'Yes' * method.trainable} |\n"


def page() -> str:
    text = PAGE.read_text("utf-8").split(MARK)[0] + MARK
    for name, kind in KINDS.items():
        text += f"\n### {name.capitalize()}\n\n"
        text += f"Each of these {kind.does}, and runs with `learnseg {kind.command}`.\n\n"
        text += "| Name | What it is | Ready | Trainable |\n|---|---|---|---|\n"
        text += "".join(row(method) for method in METHODS.values() if method.kind == name)
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
