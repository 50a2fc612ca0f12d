import subprocess
import sys
from types import ModuleType

import pytest

import learnseg


def test_importing_the_package_loads_no_heavy_library():
    program = "import sys, learnseg; print({'numba', 'sklearn', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"set()"


def test_a_deferred_module_loads_when_it_is_used(tmp_path):
    (tmp_path / "costly.py").write_text("print('loaded'); answer = 42")
    # In a new process, because Qt, which other tests load, looks into every imported module.
    program = """
import sys
from learnseg.cli.imports import defer_import
sys.path.append(sys.argv[1])
defer_import("costly")
defer_import("not_installed")
import costly
print("not_installed" in sys.modules)
print(costly.answer, sys.modules["costly"].answer)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert printed.split() == ["False", "loaded", "42", "42"]


def test_every_name_loads_and_a_star_takes_no_subpackage():
    modules = {name for name in dir(learnseg) if isinstance(getattr(learnseg, name), ModuleType)}
    assert {"io", "boosting"} <= modules and "BEL" in learnseg.__all__
    assert set(learnseg.__all__) == set(dir(learnseg)) - modules
    with pytest.raises(AttributeError, match="Bell"):
        _ = learnseg.Bell
