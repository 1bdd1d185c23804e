"""The shape of the package. The import layers are in pyproject.toml."""

import graphlib
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import grimp
import pytest

PACKAGE = Path(__file__).parents[1] / "raysgns"
SOURCES = sorted(PACKAGE.rglob("*.py"))
MOST_MODULES = 15


def test_no_modules_import_each_other_even_for_types_or_inside_functions():
    graph = grimp.build_graph("raysgns", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in sorted(graph.modules)}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_the_driver_does_not_wait_for_numba():
    """The driver's modules may name the kernels' types, so only importing them shows this."""
    modules = ", ".join(f"raysgns.driver.{path.stem}" for path in PACKAGE.glob("driver/[!_]*.py"))
    program = f"import sys, {modules}; print(sorted({{'numba', 'llvmlite'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_no_folder_has_too_many_modules():
    modules = Counter(str(path.parent.relative_to(PACKAGE)) for path in SOURCES)
    assert {folder: count for folder, count in modules.items() if count > MOST_MODULES} == {}


@pytest.mark.parametrize(
    ("home", "private"),
    [
        ("runtime/ray_internals.py", r"\bray\.(_[a-z]|autoscaler|core\.|experimental|util\.client)"),
        ("kernels/jit.py", r"\bnumba\.(_[a-z]|config|njit|jit)|from numba import .*jit"),
    ],
)
def test_private_calls_have_one_home(home, private):
    assert [path for path in SOURCES if re.search(private, path.read_text("utf-8"))] == [PACKAGE / home]
