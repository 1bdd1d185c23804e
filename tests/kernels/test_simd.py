import os
import subprocess
import sys
from pathlib import Path


def test_sixteen_lanes_match_the_twins_too():
    """LLVM lowers AVX-512's width on any CPU, so the code for it can be checked anywhere."""
    arguments = [sys.executable, "-m", "pytest", "-q", Path(__file__).parent, "-k", "matches_its_twin and 102"]
    result = subprocess.run(
        arguments, env=os.environ | {"RAYSGNS_LANES": "16"}, capture_output=True, text=True, check=False
    )
    assert "7 passed" in result.stdout, result.stdout
