"""The table of old names, in a process of its own. The image's tests cover h5py and DGL."""

import json
import subprocess
import sys

import pytest

from mxtrain.script.inside.old_names.table import OLD_NAMES
from tests.script import old_calls

INSTALL = "from mxtrain.script.inside.old_names import install\n"
NAMES = [f"{module}:{name}" for module, names in OLD_NAMES.items() for name in names]


def run(program, folder=None):
    return subprocess.check_output([sys.executable, "-c", INSTALL + program], cwd=folder, text=True)


@pytest.mark.slow
def test_every_old_name_works_as_it_did():
    assert sorted(NAMES) == sorted(old_calls.CALLS)
    program = (
        f"install(); import runpy; runpy.run_path({old_calls.__file__!r}, run_name='__main__')"
    )
    faults = json.loads(run(program))
    assert {name: fault for name, fault in faults.items() if fault} == {}
    assert all(name in faults for name in NAMES if not name.startswith(("dgl", "h5py")))


def test_no_library_is_imported_for_it():
    program = """
import sys
before = set(sys.modules)
install()
print({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert run(program) == "set()\n"


def test_a_name_that_is_there_stays_and_a_second_call_changes_nothing():
    program = """
import collections, random
collections.Mapping = "mine"
install()
sample = random.sample
install()
print(collections.Mapping, random.sample is sample, collections.Sized.__name__)
"""
    assert run(program) == "mine True Sized\n"


def test_a_name_that_is_only_deprecated_does_not_warn():
    program = """
import numpy, scipy.sparse, warnings
install()
warnings.simplefilter("error")
print(numpy.float is float, scipy.sparse.csr.csr_matrix is scipy.sparse.csr_matrix)
"""
    assert run(program) == "True True\n"


@pytest.mark.parametrize("name", ["yaml", "pandas", "h5py"])
def test_a_scripts_own_module_may_have_a_librarys_name(tmp_path, name):
    (tmp_path / f"{name}.py").write_text("WHOSE = 'mine'")
    assert run(f"install(); import {name}; print({name}.WHOSE)", tmp_path) == "mine\n"


def test_imports_go_on_beside_a_finder_as_old_versions_of_six_add():
    program = """
import sys
install()
sys.meta_path.insert(1, type("Finder", (), {"find_module": lambda *_: None})())
import fractions
print(fractions.gcd(4, 6))
"""
    assert run(program) == "2\n"
