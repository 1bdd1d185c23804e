import subprocess
import sys

import pytest

PROGRAM = """
import sys
import numpy as np
import pyarrow as pa
from raysgns import startup

startup.start_lean()
assert pa.array(np.arange(3)).to_numpy().sum() == 3
assert "pandas" not in sys.modules

import pandas as pd
startup.show_pandas_to_arrow()
assert pa.types.is_dictionary(pa.array(pd.Series(["a", None], dtype="category")).type)
"""


def test_a_lean_process_imports_pandas_only_for_a_data_frame():
    pytest.importorskip("pandas")
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
