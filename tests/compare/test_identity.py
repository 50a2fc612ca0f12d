import os
import subprocess
import sys

import numpy as np
import pytest

from learnseg.compare.identity import digest, identify

SOURCE = """
import functools, numpy as np
SCALE, KINDS = 1, {"a", "b", "c"}
def helper(x): return x + 2
@functools.cache
def cached(): return 3
class Net:
    def __init__(self): self.weights, self.me = np.full(2, 4), self
    @property
    def bias(self): return 5
    def __call__(self, x): return [np.sin(v) * self.bias for v in x]
def make(held):
    net = Net()
    def method(x, power=6): return helper(net(x)) * SCALE + held + cached() + len(KINDS)
    return method
method = make(7)
"""


def digest_of(source):
    scope = {"__name__": "theirs"}
    exec(source, scope)
    return identify(scope["method"]).digest


@pytest.mark.parametrize("old", [*"1234567", "sin", '"c"'])
def test_every_change_to_code_or_state_shows(old):
    new = {"sin": "cos", '"c"': '"d"'}.get(old, "9")
    assert digest_of(SOURCE.replace(old, new)) != digest_of(SOURCE)


def test_comments_and_the_process_do_not_matter():
    program = (
        "from learnseg.compare.identity import identify; scope = {'__name__': 'theirs'};"
        f"exec({SOURCE!r}, scope); print(identify(scope['method']).digest)"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "5"}
    other = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert other.strip() == digest_of("# A comment.\n" + SOURCE)


def test_code_that_looks_names_up_is_opaque():
    assert identify(lambda image: globals()["model"](image)) is None


def test_the_digest_in_records_is_stable():
    assert digest([np.eye(2, dtype=np.uint8)], None, (1, 2))[:12] == "c9c98c52b1ec"
