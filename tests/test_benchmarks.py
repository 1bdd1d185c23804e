"""The benchmarks take too long to run here, but a name that they import must not vanish unnoticed."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sorted(ROOT.glob("benchmarks/**/[!_]*.py"))
]


@pytest.mark.parametrize("module", MODULES)
def test_a_benchmark_can_be_imported(module):
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in ("implicit", "matplotlib"):
            raise
        pytest.skip(f"{error.name} is in the extra `benchmark`")
