import inspect
import re
import runpy
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest

import learnseg
from learnseg import registry

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PACKAGES = sorted(
    {path.parent.name for path in ROOT.glob("learnseg/*/__init__.py")} - {"cli", "napari_plugin"}
)
CITED_BOOSTERS = ["AdaBoost", "Cascade", "GradientBoosting", "ProbabilisticBoostingTree"]
CITED_FUNCTIONS = [
    "discover_objects",
    "evaluate_boundaries",
    "evaluate_regions",
    "segment_from_seeds",
    "segment_regions",
]


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if EXAMPLE.search(text)])
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, methods = {"__name__": "example"}, set(registry.METHODS)
    try:
        for example in EXAMPLE.findall(PAGES[page]):
            exec(compile(example, page, "exec"), names)
    finally:
        for registered in set(registry.METHODS) - methods:
            del registry.METHODS[registered]


def test_links_lead_to_files():
    for page, text in PAGES.items():
        for link in re.findall(r"\]\(([\w./-]+)[#)]", text):
            assert ((ROOT / page).parent / link).exists(), f"{page} links to {link}"


def test_the_files_that_pages_name_exist():
    for page, text in PAGES.items():
        for path in re.findall(r"`((?:learnseg|docs|tests|experiments)/[\w./-]*)`", text):
            assert (ROOT / path).exists(), f"{page} names {path}"


def test_the_dotted_names_that_pages_give_exist():
    for text in PAGES.values():
        for name in re.findall(r"`(learnseg(?:\.\w+)+)[`(]", text):
            assert name == "learnseg.kernels" or resolve_name(name)  # That one is a logger.


def test_every_picture_is_shown():
    for picture in ROOT.glob("docs/pictures/*"):
        assert any(f"pictures/{picture.name})" in text for text in PAGES.values()), picture.name


def test_the_list_of_methods_is_the_registrys():
    page = runpy.run_path(str(ROOT / "docs" / "make_lists.py"))["page"]()
    assert page == PAGES["docs/methods/index.md"], "run docs/make_lists.py"


def test_the_readme_gives_the_terms_of_each_shipped_model():
    terms = PAGES["README.md"].split("## Limits and terms")[1].split("\n## ")[0]
    listed = re.findall(r"`([\w-]+)`", "".join(re.findall(r"^\|[^|]*", terms, re.MULTILINE)))
    assert sorted(listed) == sorted(name for name, one in registry.METHODS.items() if one.shipped)


@pytest.mark.parametrize("package", PACKAGES)
def test_each_package_is_in_the_reference(package):
    assert f"::: learnseg.{package}\n" in PAGES[f"docs/reference/{package}.md"]


def public_names(module):
    things = ((name, getattr(module, name)) for name in module.__all__)
    return {name: one for name, one in things if inspect.isclass(one) or inspect.isfunction(one)}


def lacking_sections(thing):
    """The sections that a public function's or class's docstring needs and does not have."""
    text = inspect.cleandoc(thing.__doc__ or "")
    found = set(re.findall(r"^(\w+)\n-+$", text, re.MULTILINE))
    needed = {"Examples"}
    if inspect.isfunction(thing):
        signature = inspect.signature(thing)
        needed |= {"Parameters"} if signature.parameters else set()
        if signature.return_annotation not in (None, "None") and "Yields" not in found:
            needed.add("Returns")
    elif issubclass(thing, Exception) or getattr(thing, "_is_protocol", False):
        return set()
    elif any(not name.startswith("_") for name in inspect.signature(thing).parameters):
        # A record's constructor takes its attributes, which need describing only once.
        is_record = is_dataclass(thing) or issubclass(thing, tuple)
        needed.add("Attributes" if is_record and "Attributes" in found else "Parameters")
    return needed - found


@pytest.mark.parametrize("package", ["learnseg", *(f"learnseg.{name}" for name in PACKAGES)])
def test_public_docstrings_have_parameters_returns_and_an_example(package):
    names = public_names(import_module(package))
    assert names
    lacking = {name: sorted(lacking_sections(thing)) for name, thing in names.items()}
    assert not {name: sections for name, sections in lacking.items() if sections}


def test_every_method_cites_its_source():
    makers = (one.untrained or one.fitted for one in registry.METHODS.values())
    estimators = {getattr(learnseg, maker.split(":")[1].split(".")[0]) for maker in makers if maker}
    # The mean mask is a trivial baseline, with no source.
    methods = (estimators - {learnseg.MeanMask}) | {
        *(getattr(learnseg.boosting, name) for name in CITED_BOOSTERS),
        *(getattr(learnseg, name) for name in CITED_FUNCTIONS),
    }
    assert not [one.__name__ for one in methods if not re.search(r"References\n *-+", one.__doc__)]
