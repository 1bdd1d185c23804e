"""The shape of the package. The import layers are in pyproject.toml."""

import graphlib
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import grimp
import pytest

import raysgns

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


def test_a_query_waits_for_none_of_the_trainer():
    model = Path(__file__).parent / "storage" / "models" / "format-2-documents"
    program = "import raysgns, sys; raysgns.load(sys.argv[1]).wv.most_similar('a'); print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", program, model], text=True).split())
    ours = {f"raysgns.{name}" for name in ("api", "data.memory", "driver", "evaluation", "lifecycle", "objectives")}
    assert imported & {*ours, "duckdb", "filelock", "numba", "pandas", "ray", "scipy", "yaml"} == set()


def test_every_public_name_is_there():
    assert set(raysgns.__all__) <= set(dir(raysgns))
    assert [getattr(raysgns, name).__name__ for name in raysgns.__all__] == raysgns.__all__
    assert not hasattr(raysgns, "Word2Vec")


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
