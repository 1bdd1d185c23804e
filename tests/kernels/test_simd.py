import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("lanes", ["8", "16"])
def test_the_kernels_match_their_twins_at_each_width(lanes):
    """LLVM lowers either width on any processor, so the code for both can be checked anywhere."""

    def python(*arguments):
        environment = os.environ | {"RAYSGNS_LANES": lanes}
        return subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False
        )

    assert python("-c", "from raysgns.kernels.simd import LANES; print(LANES)").stdout.strip() == lanes
    result = python("-m", "pytest", "-q", Path(__file__).parent, "-k", "matches_its_twin")
    assert result.returncode == 0, result.stdout
