import re
import runpy
from pathlib import Path

import pytest

from learnseg import registry

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PACKAGES = sorted({path.parent.name for path in ROOT.glob("learnseg/*/__init__.py")} - {"cli"})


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
