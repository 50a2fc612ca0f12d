import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


RUNNABLE = """
    backbones objcut pictorial-structures
    baselines boosting cache compare datasets features inference nicrf objects occlusion-paper
    occlusions reports seeds segmenting training video
"""


@pytest.mark.parametrize("page", ["README.md", *(f"docs/*/{n}.md" for n in RUNNABLE.split())])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(
        r"```python\n(.*?)```", next(ROOT.glob(page)).read_text("utf-8"), re.DOTALL
    )
    assert examples
    for example in examples:
        exec(example, {})


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_the_tables_are_those_of_the_records():
    script = [sys.executable, ROOT / "experiments" / "tables.py", "--quick"]
    assert subprocess.check_output(script, text=True) == "", "run experiments/tables.py"
