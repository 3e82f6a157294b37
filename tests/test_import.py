"""`import minigrad` is light, and the parts that face other tools arrive on first use."""

import subprocess
import sys

import pytest

import minigrad as mg

SCRIPT = """
import sys
before = set(sys.modules)
import minigrad as mg
assert "minigrad.testing" not in sys.modules
mg.testing.check_backend
loaded = [name for name in set(sys.modules) - before if hasattr(sys.modules[name], "__file__")]
print(*sorted({name.partition(".")[0] for name in loaded} - sys.stdlib_module_names))
"""


def test_numpy_is_the_only_library_imported_even_by_the_conformance_suite():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() == ["minigrad", "numpy"]


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'tensro'"):
        _ = mg.tensro


def test_files_tables_and_callbacks_are_imported_on_use_yet_listed():
    script = "import sys, minigrad; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"minigrad.storage", "minigrad.data.tables", "minigrad.training.callbacks"} & set(loaded)
    assert {"save", "load", "callbacks", "fit"} <= set(dir(mg)) & set(mg.__all__)
    assert "read_table" in dir(mg.data)
